import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FAILED = "In node 5 with name: d\u00e9t\x1bP\x9b[red] and operator: Det (checkDet): UNSUPPORTED_NODE: false\n"
PASSED = "&&&& PASSED TensorRT.trtexec # trtexec\n"


def run(*arguments, stdin=b"", python=(), **environment):
    command = [sys.executable, *python, "-m", "onnxtrt_debug", "triage", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, cwd=ROOT, env=os.environ | environment, timeout=60)


def test_json_has_a_line_for_each_log_and_standard_input_may_be_compressed(saved):
    done = run(saved(PASSED), "-", "--json", stdin=gzip.compress(FAILED.encode()))
    passed, failed = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    assert (passed["schema"], passed["outcome"], passed["cause"], passed["warnings"]) == (1, "passed", None, [])
    assert (failed["phase"], failed["cause"], failed["op"]) == ("parse", "unsupported-op", "Det")
    assert failed["evidence"] == [{"line": 1, "text": FAILED.strip()}]


def test_only_a_pass_exits_0(saved):
    assert [run(saved(log)).returncode for log in (PASSED, "nothing to see\n")] == [0, 3]


def test_text_is_harmless_in_any_terminal_and_loads_no_heavy_library(saved):
    done = run(saved(FAILED), python=("-X", "importtime"), PYTHONIOENCODING="ascii")
    assert b"FAILED in parse: unsupported-op" in done.stdout
    assert rb"d\xe9t\x1bP\x9b[red] (Det)" in done.stdout
    imported = {line.rpartition(b"|")[2].strip() for line in done.stderr.splitlines()}
    assert b"re2" in imported
    assert not imported & {b"onnx", b"numpy", b"onnxruntime", b"tensorrt_rtx"}


def test_an_unreadable_log_does_not_stop_the_others(saved, tmp_path):
    done = run(tmp_path / "absent.log", saved(PASSED))
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"absent.log" in done.stderr
    assert b"PASSED" in done.stdout
