"""The check for engines that depend on uninitialized memory. `test_on_gpu.py` has it with real engines."""

import platform
from pathlib import Path

import pytest

from onnxtrt_debug.backends.engines import Engines, RunFailed
from onnxtrt_debug.backends.oracle import Complaint, Verdict
from onnxtrt_debug.backends.workers import Workers
from onnxtrt_debug.causes import catalogue
from onnxtrt_debug.errors import UnavailableError
from onnxtrt_debug.parity.uninitialized import GARBAGE, UNINITIALIZED, ZEROS, MemoryCheck
from tests import kit

pytestmark = [pytest.mark.tensorrt, pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")]

BRANCHES = """g (float[4] x, bool c) => (float[4] y) {
    y = If<then_branch = t () => (float[4] a) { a = Tanh(x) },
           else_branch = e () => (float[4] b) { b = Abs(x) }>(c) }"""
FAILS = Verdict("run", "rejected", [Complaint("No kernel.")])

READS_NEW_MEMORY = """
import ctypes
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
open({path!r}, "wb").write(ctypes.string_at(malloc(4096), 4096))
"""


@pytest.fixture
def workers(tmp_path):
    with Workers(tmp_path) as started:
        if started.features.name != "tensorrt_rtx":
            pytest.skip("needs TensorRT-RTX")
        yield started


def check_of(workers, text, outcomes):
    """`outcomes` lists how the runs end with each filling. A run that is not listed fails the test."""

    class PlantedEngines(Engines):
        def failure_with_filled_heap(self, engine, feeds, malloc_perturb):
            outcome = outcomes[malloc_perturb].pop(0)
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

    return MemoryCheck(PlantedEngines(workers), Path("model.engine"), kit.model(text))


def test_a_failure_on_garbage_that_zeros_cure_names_the_cause(workers):
    with pytest.raises(RunFailed) as raised:
        check_of(workers, BRANCHES, {GARBAGE: [FAILS, FAILS], ZEROS: [None]}).before_run({})
    assert (raised.value.verdict.cause, raised.value.verdict.message) == (UNINITIALIZED, "No kernel.")


@pytest.mark.parametrize(
    "outcomes",
    [
        pytest.param({GARBAGE: [None]}, id="healthy"),
        pytest.param({GARBAGE: [FAILS], ZEROS: [FAILS]}, id="fails on zeros too"),
        pytest.param({GARBAGE: [FAILS, None], ZEROS: [None]}, id="fails once"),
        pytest.param({GARBAGE: [UnavailableError("The GPU is full.")]}, id="no room"),
    ],
)
def test_any_other_engine_is_left_to_the_run_and_checked_once(workers, outcomes):
    check = check_of(workers, BRANCHES, outcomes)
    check.before_run({})
    check.before_run({})
    assert not any(outcomes.values())


def test_only_the_first_failure_of_a_kind_gets_the_controls(workers):
    for outcomes in ({GARBAGE: [FAILS, FAILS], ZEROS: [None]}, {GARBAGE: [FAILS]}):
        with pytest.raises(RunFailed):
            check_of(workers, BRANCHES, outcomes).before_run({})
    other = Verdict("run", "rejected", [Complaint("Bad address.")])
    check_of(workers, BRANCHES, {GARBAGE: [other], ZEROS: [other]}).before_run({})


def test_an_engine_without_control_flow_is_not_checked(workers):
    outcomes = {GARBAGE: [FAILS]}
    check_of(workers, "g (float[4] x) => (float[4] y) { y = Tanh(x) }", outcomes).before_run({})
    assert outcomes == {GARBAGE: [FAILS]}


@pytest.mark.parametrize(("malloc_perturb", "byte"), [(GARBAGE, 0xAA), (ZEROS, 0)])
def test_a_workers_new_memory_is_filled_as_the_remedy_says(tmp_path, malloc_perturb, byte):
    seen = tmp_path / "memory"
    (plugin := tmp_path / "reader.py").write_text(READS_NEW_MEMORY.format(path=str(seen)))
    with Workers(tmp_path, [plugin]) as workers, workers.borrowed(malloc_perturb=malloc_perturb):
        assert set(seen.read_bytes()) == {byte}
    assert f"MALLOC_PERTURB_={malloc_perturb} " in catalogue()[UNINITIALIZED].remedy
