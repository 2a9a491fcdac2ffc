"""Plugins, and what happens when TensorRT's process crashes or hangs."""

import ast
import io
import shutil
import subprocess
import sys
import threading
import time

import pytest

from onnxtrt_debug import InputError
from onnxtrt_debug.backends.worker import protocol
from onnxtrt_debug.backends.workers import Workers
from tests import kit

MODEL = "g (float[4] x) => (float[4] y) { a = Tanh(x)  b = my.Special(a)  c = Abs(b)  y = Neg(c) }"

PLUGIN = """
import os, time
import tensorrt_rtx as trt

class Creator(trt.IPluginCreatorV3One):
    def __init__(self):
        super().__init__()
        self.name, self.plugin_version, self.plugin_namespace = "Special", "1", ""
        self.field_names = trt.PluginFieldCollection([])
    def create_plugin(self, name, fields, phase):
        {action}

creator = Creator()
trt.get_plugin_registry().register_creator(creator, "")
"""


@pytest.fixture
def with_plugin(bisect, tmp_path):
    def run(action, at_start="", **options):
        (path := tmp_path / "plugin.py").write_text(PLUGIN.format(action=action) + at_start)
        return bisect(kit.model(MODEL, imports=', "my" : 1'), until="parse", plugins=[path], **options)

    return run


@pytest.mark.tensorrt
def test_the_parser_asks_the_users_plugin_for_its_op(with_plugin, tmp_path):
    report = with_plugin(f"open({str(tmp_path)!r} + '/asked-' + name, 'w')")
    assert (tmp_path / "asked-B").exists()
    assert "Plugin not found" not in report.findings[0].message  # this creator declines


@pytest.mark.tensorrt
@pytest.mark.parametrize(("action", "failure"), [("os.abort()", "crash"), ("time.sleep(600)", "hang")])
def test_a_crash_or_hang_of_the_parser_is_a_finding(with_plugin, out, action, failure):
    report = with_plugin(action, timeout=1.5)
    (finding,) = report.findings
    assert (finding.stage, finding.failure, kit.blamed(report), finding.reproducer_nodes) == (
        "parse",
        failure,
        {"b"},
        1,
    )
    assert "Parsing node: B [Special]" in (out / finding.log).read_text()
    assert [segment.target for segment in report.segments] == ["tensorrt", "none", "tensorrt"]


@pytest.mark.tensorrt
@pytest.mark.skipif(sys.platform != "linux", reason="workers fork only on Linux")
def test_only_the_first_crash_of_the_parser_at_a_node_costs_a_worker(with_plugin, tmp_path):
    starts, crashes = tmp_path / "starts", tmp_path / "crashes"
    action = f"os.write(os.open({str(crashes)!r}, APPEND), b'x'); os.abort()"
    start = f"APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND\nos.write(os.open({str(starts)!r}, APPEND), b'x')"
    report = with_plugin(action, at_start=start, jobs=1)
    assert (report.findings[0].failure, kit.blamed(report)) == ("crash", {"b"})
    assert len(starts.read_text()) == 2 < len(crashes.read_text())


@pytest.mark.tensorrt
@pytest.mark.skipif(sys.platform != "linux", reason="workers fork only on Linux")
def test_a_crash_that_only_a_forked_worker_has_is_no_finding(bisect, tmp_path):
    action = "name == 'B' and os.abort(); os.getpid() == WORKER or os.abort()"
    (path := tmp_path / "plugin.py").write_text(PLUGIN.format(action=action) + "WORKER = os.getpid()")
    text = "g (float[4] x) => (float[4] b, float[4] y) { a = Tanh(x)  b = my.Special(a)  y = my.Special(a) }"
    report = bisect(kit.model(text, imports=', "my" : 1'), until="parse", plugins=[path], jobs=1)
    found = {(finding.failure, node.output) for finding in report.findings for node in finding.nodes}
    assert found == {("crash", "b"), ("rejected", "y")}


@pytest.mark.tensorrt
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_native_library_is_loaded_and_a_bad_one_is_named(bisect, tmp_path):
    def library(name, body):
        source = (
            f"#include <stdio.h>\n#include <stdlib.h>\n__attribute__((constructor)) static void load(void) {{ {body} }}"
        )
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name], input=source.encode(), check=True)
        return tmp_path / name

    made = kit.model("g (float[4] x) => (float[4] y) { y = Tanh(x) }")
    bisect(made, until="parse", plugins=[library("good.so", f'fclose(fopen("{tmp_path}/loaded", "w"));')])
    assert (tmp_path / "loaded").exists()
    (tmp_path / "text.so").write_text("no library")
    for path, says in (
        (library("bad.so", "abort();"), "SIGABRT.*bad.so"),
        (tmp_path / "text.so", "Cannot load"),
        ("gone.so", "does not exist"),
    ):
        with pytest.raises(InputError, match=says):
            bisect(made, until="parse", plugins=[path])


def test_messages_keep_their_bytes_and_another_version_is_refused():
    protocol.send(stream := io.BytesIO(), {"op": "é\n"}, [b"\n\0", b""])
    message, blobs = protocol.receive(io.BytesIO(stream.getvalue()))
    assert (message["op"], blobs) == ("é\n", [b"\n\0", b""])
    with pytest.raises(EOFError):
        protocol.receive(io.BytesIO(stream.getvalue()[:-1]))
    with pytest.raises(protocol.CannotServe, match="protocol"):
        protocol.receive(io.BytesIO(b'{"protocol": 0, "blobs": []}\n'))


def test_the_worker_is_python_3_8_and_imports_nothing_of_the_package():
    for path in (kit.ROOT / "onnxtrt_debug/backends/worker").glob("*.py"):
        tree = ast.parse(path.read_text(), feature_version=(3, 8))
        modules = [a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names]
        modules += [n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and not n.level]
        assert not [module for module in modules if module.startswith(("onnx", "pickle"))], path


@pytest.mark.tensorrt
def test_a_run_that_ends_while_tensorrt_starts_leaves_no_thread(tmp_path):
    started = tmp_path / "started"
    (plugin := tmp_path / "stall.py").write_text(f"import time\nopen({str(started)!r}, 'w')\ntime.sleep(600)\n")
    before = set(threading.enumerate())
    with Workers(tmp_path, [plugin]) as workers:
        workers.warm_up()
        (thread,) = (one for one in set(threading.enumerate()) - before if not isinstance(one, threading.Timer))
        while thread.is_alive() and not started.exists():
            time.sleep(0.01)
    assert started.exists() and not thread.is_alive()
