"""Small models written as text, and direct ways to check the product's claims."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / "models"


def model(text, opset=18, imports="", **weights):
    """A model from ONNX's text syntax. A node with no name gets its first output's, in capitals."""
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{imports}]>\n{text}')
    made.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    pending = [*made.graph.node, *(node for function in made.functions for node in function.node)]
    while pending:
        node = pending.pop()
        node.name = node.name or node.output[0].upper()
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]
    return made


def saved(made, folder, name="model.onnx"):
    (path := Path(folder) / name).write_bytes(made.SerializeToString())
    return path


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def blamed(report):
    """The first outputs of the nodes at fault."""
    return {node.output for finding in report.findings for node in finding.nodes}


def run_files(paths, feeds):
    """Runs ONNX files in a row in onnxruntime, and returns every tensor that passed between them."""
    tensors = dict(feeds)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for path in paths:
        session = onnxruntime.InferenceSession(str(path), options)
        results = session.run(None, {value.name: tensors[value.name] for value in session.get_inputs()})
        tensors.update(zip((value.name for value in session.get_outputs()), results, strict=True))
    return tensors


def assert_chain_equals(path, folder, report, feeds):
    want = run_files([path], feeds)
    got = run_files([Path(folder) / segment.path for segment in report.segments], feeds)
    for value in onnx.load(path, load_external_data=False).graph.output:
        np.testing.assert_allclose(got[value.name], want[value.name], rtol=1e-5, atol=1e-6)


_DIRECT = """
import json, sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
builder = trt.Builder(logger)
for path, profile, build in json.loads(sys.argv[1]):
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    verdict = "ok" if parser.parse_from_file(path) else "parse"
    if verdict == "ok" and build:
        config, ranges = builder.create_builder_config(), builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            if ends := profile.get(tensor.name):
                setter = ranges.set_shape_input if tensor.is_shape_tensor else ranges.set_shape
                setter(tensor.name, ends["min"], ends["opt"], ends["max"])
        if profile:
            config.add_optimization_profile(ranges)
        verdict = "ok" if builder.build_serialized_network(network, config) else "build"
    print("verdict", verdict, flush=True)
"""


def tensorrt_says(*cases):
    """For each (path, profile, build), TensorRT's own verdict with none of our code: ok, parse, build or crash."""
    listed = json.dumps([[str(path), profile, build] for path, profile, build in cases])
    output = subprocess.run([sys.executable, "-c", _DIRECT, listed], capture_output=True, text=True).stdout
    verdicts = [line.split()[1] for line in output.splitlines() if line.startswith("verdict ")]
    return (
        verdicts if len(verdicts) == len(cases) else [*verdicts, "crash", *tensorrt_says(*cases[len(verdicts) + 1 :])]
    )


def assert_claims_hold(folder, report):
    """Each reproducer fails as its finding says, and each TensorRT segment parses, and builds if it has an engine."""
    findings = [finding for finding in report.findings if finding.failure != "hang"]
    inside = [segment for segment in report.segments if segment.target == "tensorrt"]
    cases = [(Path(folder) / f.reproducer, f.profile, f.stage == "build") for f in findings]
    cases += [(Path(folder) / s.path, s.profile, s.engine is not None) for s in inside]
    expected = ["crash" if f.failure == "crash" else f.stage for f in findings] + ["ok"] * len(inside)
    assert tensorrt_says(*cases) == expected


def command(*arguments, **more):
    """Runs the command line. It never shows a traceback."""
    words = [sys.executable, "-m", "onnxtrt_debug", *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, **more)
    assert "Traceback" not in done.stderr, done.stderr
    return done
