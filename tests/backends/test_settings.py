import shlex
import shutil
import subprocess

import pytest

from onnxtrt_debug import InputError, Options
from onnxtrt_debug.backends.settings import Config, Settings

TOML = """# Größen
precision = "fp16"
workspace = "1G"

[segments."02-*"]
precision = "fp32"
optimization-level = 5
"""


def config(tmp_path, data, **flags):
    (tmp_path / "options.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return Config(Options(config=tmp_path / "options.toml", **flags))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_segments_table_beats_the_flags_which_beat_the_files_top(tmp_path, encoding, newline):
    found = config(tmp_path, TOML.replace("\n", newline).encode(encoding), workspace="512", precision="bf16")
    assert found.settings("01-stem") == Settings("bf16", 512 << 20)
    assert found.settings("02-head") == Settings("fp32", 512 << 20, 5)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("precison = 'fp16'", "no option 'precison'"),
        ("precision = 'int8'", "must be one of"),
        ("optimization_level = 9", "from 0 to 5"),
        ("optimization_level = true", "type int"),
        ("workspace = 'lots'", "workspace size"),
        ("[segments.01-backbone.stage1]\nprecision = 'fp16'", "needs quotes"),
        ("[[profiles]]\nprecision = 'fp16'", "no option 'precision'"),
        ("precision = ", "not valid TOML.*line 1|not valid TOML.*end of"),
    ],
)
def test_refusals(tmp_path, text, says):
    with pytest.raises(InputError, match=says):
        config(tmp_path, text)


def test_the_trtexec_command_quotes_names_and_spells_every_option():
    profile = {"in put:0": {"min": [1], "opt": [2], "max": [3]}}
    command = Settings("fp16", 1 << 30, 4).command(False, "a b.onnx", "e.engine", [profile, profile], ["p.so"])
    shapes = ["--minShapes='in put:0':1", "--optShapes='in put:0':2", "--maxShapes='in put:0':3"]
    assert shlex.split(command) == [
        *(
            "trtexec",
            "--onnx=a b.onnx",
            "--saveEngine=e.engine",
            "--profile=0",
            *shapes,
            "--profile=1",
            *shapes,
            "--fp16",
        ),
        *("--memPoolSize=workspace:1024", "--builderOptimizationLevel=4", "--staticPlugins=p.so", "--skipInference"),
    ]


def test_the_trtexec_of_tensorrt_8_gets_one_profile_and_a_remark():
    profiles = [{"x": {"min": [size], "opt": [size], "max": [size]}} for size in (1, 2)]
    command = Settings("fp16").command(False, "m.onnx", None, profiles, [], ["--fp16"], "8.6.1")
    shapes = ["--minShapes=x:1", "--optShapes=x:1", "--maxShapes=x:1"]
    assert shlex.split(command, comments=True) == ["trtexec", "--onnx=m.onnx", *shapes, "--fp16", "--skipInference"]
    assert "without 1 more profile" in command


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("symbol", "flag"), [("getCreators", "dynamic"), ("getPluginCreators", "dynamic"), ("initPlugins", "static")]
)
def test_a_plugin_library_gets_the_flag_that_loads_it(tmp_path, symbol, flag):
    library = tmp_path / "plugin.so"
    source = f"void *{symbol}(int *count) {{ *count = 0; return 0; }}"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    assert f"--{flag}Plugins={library}" in shlex.split(Settings().command(False, "m.onnx", None, [], [str(library)]))


@pytest.mark.parametrize(
    ("given", "precision", "without_tf32"),
    [({}, "fp32", True), ({"precision": "fp16"}, "fp16", True), ({"precision": "tf32"}, "tf32", False)],
)
def test_no_tf32_alone_is_fp32_and_yields_to_a_precision_of_tf32(given, precision, without_tf32):
    settings = Settings().updated({"no_tf32": True}, "the file").updated(given, "the flags")
    assert (settings.precision, settings.without_tf32) == (precision, without_tf32)
