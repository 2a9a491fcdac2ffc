"""--trtexec: the command that failed, pasted whole."""

import json
import shlex

import pytest

from onnxtrt_debug import InputError, Options, cli, triage_log
from onnxtrt_debug.backends.settings import Config, Settings
from onnxtrt_debug.trtexec_command import read_trtexec
from tests import kit

HEALTHY = "g (float[N,4] x) => (float[N,4] y) { y = Tanh(x) }"
TOP_K = "g (float[N,5000] x) => (float[N,4000] top, int64[N,4000] at) { top, at = TopK(x, k) }"


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("trtexec --onnx=m.onnx --fp16", "m.onnx"),
        ("--onnx m.onnx --fp16", "m.onnx"),
        ("$ sudo /usr/src/tensorrt/bin/trtexec --onnx='my m.onnx' \\\n  --fp16 2>&1 | tee --append log", "my m.onnx"),
        ("trtexec --onnx=my\\ m.onnx \\ --fp16>log --int8", "my m.onnx"),
        ("docker run --gpus all image trtexec --onnx=m.onnx --fp16; echo --int8", "m.onnx"),
        ("&&&& FAILED TensorRT.trtexec [TensorRT v8601] # ./trtexec --onnx=/a b/it's.onnx --fp16", "/a b/it's.onnx"),
        ('"C:\\Program Files\\trtexec.exe" --onnx="D:\\new m\\m.onnx" ^\r\n --fp16', "D:\\new m\\m.onnx"),
        ("PS> .\\trtexec.exe --onnx=\\\\host\\new\\m.onnx `\n --fp16 *> log", "\\\\host\\new\\m.onnx"),
        ("tensorrt_rtx\u00a0\u2013onnx=\u201cm.onnx\u201d \u2014fp16  # --int8 fails", "m.onnx"),
    ],
)
def test_a_command_is_read_however_it_was_pasted(text, model):
    command = read_trtexec(text)
    assert (command.model, command.options) == (model, {"precision": "fp16"})
    assert command.unapplied == command.quantized == command.harmless == []


@pytest.mark.parametrize(
    "settings",
    [
        Settings("fp16", no_tf32=True),
        Settings(
            "fp32", no_tf32=True, optimization_level=0, strongly_typed=True, version_compatible=True, sparsity="enable"
        ),
        Settings("bf16", tactic_sources="+CUBLAS,-CUDNN", hardware_compatibility="ampere+"),
        Settings(precision_constraints="obey", layer_precisions="*:fp16,'a:b':fp32", layer_output_types="/c:fp32+fp16"),
        Settings(memory_pools="workspace:512,tacticSharedMem:0.5"),
    ],
)
def test_the_commands_that_we_print_are_read_back(settings):
    profiles = [{"in:0": {"min": [1, 4], "opt": [size, 4], "max": [8, 4]}} for size in (2, 3)]
    printed = settings.command(False, "m.onnx", None, profiles, ["a.so", "b.so"])
    options = Options(trtexec=printed)
    found = Config(options).common
    assert (found, options.plugins) == (settings, ("a.so", "b.so"))
    assert [profile["opt_shapes"] for profile in found.profiles] == ["'in:0':2x4", "'in:0':3x4"]


def test_the_command_for_tensorrt_rtx_is_read_back():
    settings = Settings("fp32", no_tf32=True, compute_capability=("89", "120"))
    assert Config(Options(trtexec=settings.command(True, "m.onnx", None, [], []))).common == settings


def test_shapes_count_only_for_inputs_that_have_no_range_and_flags_win():
    text = "trtexec --minShapes=x:1x4 --optShapes=x:2x4 --maxShapes=x:8x4 --shapes=x:5x4,'m:0':3 --fp16 --workspace=64"
    options = Options(trtexec=text, precision="bf16", max_shapes="x:9x4")
    assert (options.opt_shapes, options.max_shapes) == ("x:2x4,m:0:3", "x:9x4")
    assert (options.precision, options.workspace) == ("bf16", "64")
    assert Options(trtexec=text, shapes="x:3x4").opt_shapes is None


def test_tf32_is_turned_off_beside_a_lower_precision():
    command = read_trtexec("trtexec --fp16 --noTF32")
    assert (command.options, command.unapplied) == ({"precision": "fp16", "no_tf32": True}, [])
    assert Options(trtexec="trtexec --noTF32", precision="fp16").no_tf32


def test_what_cannot_be_honoured_is_kept_by_name():
    command = read_trtexec("CUDA_MODULE_LOADING=X trtexec --fp16 --bf16 --sparsity=force --device=1 --fp61 --verbose")
    words = ["CUDA_MODULE_LOADING=X", "--bf16", "--sparsity=force", "--device=1", "--fp61"]
    assert ([each.word for each in command.unapplied], command.harmless) == (words, ["--verbose"])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "takes a whole command"),
        ("polygraphy run m.onnx --trt", "takes a whole command"),
        ("trtexec --loadEngine=m.plan", "MODEL, as the trtexec command has no --onnx"),
        ("trtexec --onnx=", "--onnx has no value"),
        ("trtexec --onnx=m.onnx --builderOptimizationLevel=high", "from 0 to 5"),
        ("trtexec --onnx=m.onnx --minShapes=a:1 --minShapes=b:1", "twice in one profile"),
        ("trtexec --onnx=m.onnx --memPoolSize=lots:1", "no memory pool 'lots'"),
    ],
)
def test_a_command_that_cannot_be_read_is_refused(text, says):
    with pytest.raises(InputError, match=says):
        cli.run(["bisect", "--trtexec", text])


@pytest.mark.tensorrt
def test_triage_prints_a_command_that_repeats_the_failure(tmp_path):
    kit.saved(kit.model(TOP_K, k=[4000]), tmp_path, "my model.onnx")
    shapes = "--minShapes=x:1x5000 --optShapes=x:2x5000 --maxShapes=x:3x5000"
    banner = f"TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=my model.onnx {shapes} --workspace=64 --verbose"
    error = "[E] Error[4]: ITopKLayer TOP: K exceeds the maximum value allowed (3840).\n[E] Building engine failed"
    (tmp_path / "build.log").write_text(f"&&&& RUNNING {banner}\n{error}\n&&&& FAILED {banner}\n")
    lines = kit.command("triage", "build.log", cwd=tmp_path).stdout.splitlines()
    (printed,) = [line for line in lines if line.startswith("  onnxtrt-debug bisect")]

    done = kit.command(*shlex.split(printed)[1:], "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert [finding["cause"] for finding in report["findings"]] == ["limit-exceeded"]
    assert report["model"]["profile"] == {"x": {"min": [1, 5000], "opt": [2, 5000], "max": [3, 5000]}}
    assert report["options"] == {"workspace": 64 << 20}
    assert "trtexec-left-out" in [warning["id"] for warning in report["warnings"]]


def test_triage_prints_no_command_for_a_run_that_passed_or_had_no_model(tmp_path):
    for ending in ("PASSED TensorRT.trtexec # trtexec --onnx=m.onnx", "RUNNING TensorRT.trtexec # trtexec --uff=m"):
        (tmp_path / "build.log").write_text(f"&&&& {ending}\n")
        assert triage_log(tmp_path / "build.log").bisect_command is None


@pytest.mark.tensorrt
@pytest.mark.parametrize("flag", ["--useDLACore=0", "--int8"])
def test_no_all_clear_without_a_flag_that_may_be_the_cause(bisect, flag):
    report = bisect(kit.model(HEALTHY), trtexec=f"trtexec --shapes=x:1x4 {flag}", until="build")
    (warning,) = report.warnings
    assert (report.exit_code, report.findings, warning.id) == (3, [], "trtexec-not-applied")
    assert warning.details[0].text.startswith(flag)


@pytest.mark.tensorrt
def test_int8_is_honoured_for_a_quantized_model(bisect):
    text = """g (float[4] x) => (float[4] y) { s = Constant<value = float {0.5}>()  z = Constant<value = int8 {0}>()
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    assert bisect(kit.model(text), trtexec="trtexec --int8 --saveEngine=e.plan", until="build").exit_code == 0


@pytest.mark.tensorrt
def test_fix_takes_the_command_too_and_a_model_beside_it_wins(tmp_path):
    path = kit.saved(kit.model(HEALTHY), tmp_path)
    done = kit.command("fix", path, "-o", tmp_path / "new.onnx", "--trtexec", "trtexec --onnx=gone.onnx --refit")
    assert done.returncode == 3 and "builds as one engine" in done.stdout and "--refit" in done.stdout
