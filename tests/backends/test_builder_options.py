"""The builder options that are spelt as in trtexec: each reaches the real builder, or is refused by name."""

import importlib
import shlex

import pytest

from onnxtrt_debug import InputError, Options, UnavailableError
from onnxtrt_debug.backends.features import Features
from onnxtrt_debug.backends.settings import Config, Interface, Settings
from onnxtrt_debug.backends.worker.config import new_config, set_formats
from onnxtrt_debug.backends.worker.library import Library
from onnxtrt_debug.backends.worker.log import Log
from onnxtrt_debug.backends.worker.precision import _matching
from tests import kit


def convolution():
    text = "g (float[1,8,4,4] x) => (float[1,8,4,4] y) { c = Conv(x, w)  y = Relu(c) }"
    return kit.model(text, w=kit.normal(8, 8, 1, 1))


@pytest.fixture(scope="module")
def library():
    pytest.importorskip("tensorrt_rtx")
    return Library("tensorrt_rtx", [], Log())


def request(library, **options):
    settings = Config(Options(**options)).common
    return settings.request(Features(**library.describe()), Interface(["x"], ["y"]))


def parsed(library):
    network = library.new_network(strong=True)
    parser = library.trt.OnnxParser(network, library.logger)
    assert parser.parse(convolution().SerializeToString())
    return network, parser


def test_each_option_can_be_read_back_from_the_builder(library):
    trt = importlib.import_module("tensorrt_rtx")
    pasted = (
        "trtexec --sparsity=enable --vc --builderOptimizationLevel=1 --memPoolSize=workspace:2G,tacticSharedMem:48K "
        "--tacticSources=-CUDNN,-JIT_CONVOLUTIONS,+EDGE_MASK_CONVOLUTIONS"
    )
    config = new_config(library, request(library, trtexec=pasted))
    assert config.get_flag(trt.BuilderFlag.SPARSE_WEIGHTS) and config.get_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
    assert config.builder_optimization_level == 1
    assert config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE) == 2 << 30
    assert config.get_memory_pool_limit(trt.MemoryPoolType.TACTIC_SHARED_MEMORY) == 48 << 10
    assert config.get_tactic_sources() == 1 << int(trt.TacticSource.EDGE_MASK_CONVOLUTIONS)


def test_formats_are_set_on_the_networks_tensors(library):
    network, _parser = parsed(library)
    settings = request(library, input_formats="fp32:hwc+chw", output_formats="chw32")
    flags = set_formats(library, network, settings, strong=True)
    layouts = library.trt.TensorFormat
    assert network.get_input(0).allowed_formats == 1 << int(layouts.HWC) | 1 << int(layouts.LINEAR)
    assert network.get_output(0).allowed_formats == 1 << int(layouts.CHW32)
    assert flags == ["--inputIOFormats=fp32:hwc+chw", "--outputIOFormats=fp32:chw32"]


def test_a_layers_name_wins_over_a_pattern(library):
    network, _parser = parsed(library)
    found = _matching(network, request(library, layer_precisions="C:fp32,*:fp16")["layer_precisions"])
    assert (found["C"], found["Y"]) == (["FLOAT"], ["HALF"])


@pytest.mark.tensorrt
def test_the_options_stand_in_the_report_and_in_the_engines_command(bisect):
    options = {"sparsity": "enable", "tactic_sources": "-CUDNN", "input_formats": "fp32:hwc"}
    report = bisect(convolution(), until="build", **options)
    assert (report.exit_code, report.options) == (0, options)
    flags = {"--sparsity=enable", "--tacticSources=-CUDNN", "--inputIOFormats=fp32:hwc"}
    assert flags <= set(shlex.split(report.segments[0].build.command))


@pytest.mark.tensorrt
@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({"tactic_sources": "+CUDNN"}, UnavailableError, "no TacticSource.CUDNN"),
        ({"tactic_sources": "CUDNN"}, InputError, r"needs a \+ or a -"),
        ({"layer_precisions": "*:fp16"}, UnavailableError, "Leave out the layer precisions"),
        ({"hardware_compatibility": "ampere+"}, UnavailableError, "ignores --hardware-compatibility"),
        ({"memory_pools": "dlaSRAM:1"}, UnavailableError, "refuses the limit of DLA_MANAGED_SRAM"),
        ({"input_formats": "fp16:chw"}, UnavailableError, "'x' is fp32 in the model"),
        ({"input_formats": "fp32:hwc8"}, InputError, "no such format for that type"),
        ({"input_formats": "chw,chw"}, InputError, "lists 2, and the model has 1 input"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_named_and_blames_no_node(bisect, options, error, says):
    with pytest.raises(error, match=says):
        bisect(convolution(), until="build", **options)


@pytest.mark.parametrize(
    ("version", "typing", "printed", "remark"),
    [
        ("10.13.0", ["--fp4", "--fp8"], ["--fp8"], "FP4"),
        ("10.0.1", ["--int4"], [], "INT4"),
        ("10.1.0", ["--int4"], ["--int4"], None),
        ("10.13.0", ["--fp8", "--int8"], ["--int8"], "FP8"),
    ],
)
def test_no_flag_is_printed_that_trtexec_refuses(version, typing, printed, remark):
    command = Settings().command(False, "m.onnx", None, [], [], typing, version)
    assert shlex.split(command, comments=True) == ["trtexec", "--onnx=m.onnx", *printed, "--skipInference"]
    assert f"the builder's {remark} flag" in command if remark else "#" not in command


def test_the_trtexec_of_a_jetson_with_8_5_gets_its_own_spellings():
    command = Settings().command(False, "m.onnx", None, [], ["p.so"], version="8.5.2.2")
    assert shlex.split(command) == ["trtexec", "--onnx=m.onnx", "--plugins=p.so", "--buildOnly"]


def test_errors_about_the_timing_cache_do_not_hide_why_a_build_failed():
    import tensorrt_rtx as trt

    log = Log()
    said = [
        "1: [myelinCache.h::deserializeFromBuffer::52] Error Code 1: Myelin (Myelin error from unknown graph)",
        "4: The timing cache will not be used!",
        "1: [codeGenerator.cpp::compileGraph::894] Error Code 1: Myelin (Myelin error from unknown graph)",
    ]
    for message in said:
        log.logger(trt).log(trt.ILogger.Severity.ERROR, message)
    assert log.errors == said[2:]
