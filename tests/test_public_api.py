import subprocess
import sys

import onnxtrt_debug

PUBLIC = {
    "Chain",
    "Error",
    "Finding",
    "InputError",
    "Options",
    "Report",
    "Segment",
    "Site",
    "Triage",
    "UnavailableError",
    "bisect",
    "build",
    "doctor",
    "fix",
    "fold",
    "pack",
    "rewrite",
    "triage_log",
    "verify",
}


def test_the_public_names_are_exactly_these_and_each_is_documented():
    assert set(onnxtrt_debug.__all__) == PUBLIC
    for name in PUBLIC:
        assert getattr(onnxtrt_debug, name).__doc__


def test_the_command_line_loads_no_heavy_library_before_a_command_runs():
    code = "import sys, onnxtrt_debug.cli; print(*{'numpy', 'onnx', 'onnxruntime', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
