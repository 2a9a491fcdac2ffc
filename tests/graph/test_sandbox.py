"""A crash or hang of onnxruntime or of ONNX's inference ends one request, and nothing else."""

import gc
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from onnxtrt_debug import UnavailableError
from onnxtrt_debug.graph import hazards
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.samples import Sampler
from onnxtrt_debug.graph.sandbox import Hung, sandbox, time_limit
from onnxtrt_debug.graph.types import infer
from onnxtrt_debug.graph.values import CannotRun
from onnxtrt_debug.reference.observe import run_model
from onnxtrt_debug.reference.session import Session
from tests import kit

DIVIDE = "g (int64 a, int64 b) => (int64 y) { y = Div(a, b) }"
ENDLESS = """g (float x) => (float y) <int64 n = {9000000000000}, bool go = {1}> {
    y = Loop(n, go, x) <body = b (int64 i, bool on, float v) => (bool more, float u) {
        more = Identity(on)  u = Add(v, x) }> }"""
# The lowest integer over -1 is a fault of x86 processors, and here only running the model shows it.
COMPUTED = """g (float[2] x) => (float[?] y) <int64 low = {-9223372036854775807}, int64 one = {1}> {
    lowest = Sub(low, one)  minus = Neg(one)  q = Div(lowest, minus)  f = Cast<to=1>(q)  r = Relu(x)  y = Add(r, f) }"""


DIES_WHEN_READY = "import os, pickle; os.write(1, pickle.dumps(True)); os.abort()"


def feeds(a, b):
    return {"a": np.array(a), "b": np.array(b)}


def test_every_session_goes_on_after_its_process_is_lost(tmp_path):
    first, second = (Session(kit.model(DIVIDE), tmp_path) for _ in range(2))
    (child := sandbox.start()).kill()
    child.wait()
    assert (first.run(feeds(6, 3)), second.run(feeds(8, 2))) == ({"y": 2}, {"y": 4})


@pytest.mark.tensorrt  # so, on x86
def test_a_crash_of_onnxruntime_is_a_warning(bisect):
    report = bisect(kit.model(COMPUTED), until="plan", fallback_op="Relu")
    (warning,) = (w for w in report.warnings if w.id == "onnxruntime-refuses")
    assert "crashed" in warning.message
    assert report.segments


def test_a_hang_is_an_error_and_is_not_waited_for_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(hazards, "MAX_STEPS", 2**60)
    session = Session(kit.model(ENDLESS), tmp_path)
    with time_limit(60) as limit:
        limit.seconds = 0.5
        for _ in range(2):
            with pytest.raises(CannotRun, match=r"no answer in 0\.5 s"):
                session.run({"x": np.array(1, np.float32)})
    assert not sandbox.sessions


def test_inference_that_is_lost_leaves_types_unknown(tmp_path, monkeypatch):
    graph = Graph(kit.model("g (float[2] x) => (float[2] y) { r = Relu(x)  y = Neg(r) }"), tmp_path)
    sandbox.stop()
    with monkeypatch.context() as patch:
        (program := tmp_path / "crash.py").write_text(DIES_WHEN_READY)
        patch.setattr("onnxtrt_debug.graph.sandbox._PROGRAM", str(program))
        assert "r" not in infer.infer(graph)
    assert infer.spell(infer.infer(graph)["r"]) == "float[2]"


def test_a_dropped_session_is_freed(tmp_path):
    gc.collect()
    before = set(sandbox.sessions)
    session = Session(kit.model(DIVIDE), tmp_path)
    assert sandbox.sessions > before
    del session
    assert sandbox.sessions == before


def test_two_calls_in_one_program_keep_their_own_time_limits():
    both_are_set, hang_is_over = threading.Barrier(2), threading.Event()
    seen = {}

    def patient():
        with time_limit(100) as limit:
            both_are_set.wait()
            hang_is_over.wait()
            seen["result"] = sandbox.call(time.sleep, 0.3)
            seen["seconds"] = limit.seconds

    thread = threading.Thread(target=patient)
    with time_limit(60) as limit:
        limit.seconds = 0.1
        thread.start()
        both_are_set.wait()
        try:
            with pytest.raises(Hung):
                sandbox.call(time.sleep, 30)
        finally:
            hang_is_over.set()
            thread.join()
    assert seen == {"result": None, "seconds": 100}


def test_an_allocation_that_fails_is_the_machines_fault():
    with pytest.raises(UnavailableError, match=r"too little memory for onnxruntime \(MemoryError\)"):
        sandbox.call(bytearray, 2**60)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_child_that_the_system_kills_is_the_machines_fault():
    with pytest.raises(UnavailableError, match=r"too little memory.*killed"):
        sandbox.call(signal.raise_signal, signal.SIGKILL)


@pytest.mark.parametrize(
    ("last_words", "says"),
    [
        ("ImportError: libonnxruntime.so: failed to map segment from shared object", "too little memory"),
        ("terminate called after throwing an instance of 'std::bad_alloc'", "too little memory"),
        ("ModuleNotFoundError: No module named 'onnxruntime'", "cannot be imported: ModuleNotFoundError"),
    ],
)
def test_a_child_that_cannot_start_says_why(tmp_path, monkeypatch, last_words, says):
    sandbox.stop()
    (program := tmp_path / "fail.py").write_text(f"raise SystemExit({last_words!r})")
    monkeypatch.setattr("onnxtrt_debug.graph.sandbox._PROGRAM", str(program))
    with pytest.raises(UnavailableError, match=says):
        Session(kit.model(DIVIDE), tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_run_that_observes_shapes_does_not_keep_every_tensor():
    chain = " ".join(f"t{i} = Neg(t{i - 1})" for i in range(1, 65))
    graph = Graph(kit.model(f"g (float[2048,1024] t0) => (float[2048,1024] t64) {{ {chain} }}"), Path())
    (old := sandbox.start()).kill()
    old.wait()
    runs = run_model(Sampler(graph, infer.infer(graph), {}, None), infer.infer(graph), set(), sizes_vary=False)
    assert runs.by_size["opt"].shapes["t32"] == [2048, 1024]
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{sandbox.start().pid}/status").read_text())
    assert int(peak[1]) < 384 << 10  # all the tensors together take 512 MiB
