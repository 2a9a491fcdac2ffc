"""Logs of the real TensorRT give the cause and the node that `bisect` finds."""

import subprocess
import sys

import numpy as np
import pytest

from onnxtrt_debug import triage_log
from tests import kit

pytestmark = pytest.mark.tensorrt

# A user's script: TensorRT's own logger, and none of our code.
SCRIPT = """
import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.VERBOSE)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
if parser.parse_from_file(sys.argv[1]):
    builder.build_serialized_network(network, builder.create_builder_config())
"""
FAULTY = {
    "unsupported-op": kit.model("g (float[3,3] x) => (float y) { a = Relu(x) y = Det(a) }"),
    "unsupported-attribute": kit.model(
        'g (float[1,1,8,8] x) => (float[1,1,4,4] y) { a = Relu(x) y = Resize<antialias=1, mode="linear">(a, "", s) }',
        s=np.float32([1, 1, 0.5, 0.5]),
    ),
    "qdq-invalid": kit.model(
        "g (float[4] x) => (float[4] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
        s=np.float32(0.1),
        z=np.int8(3),
    ),
    "input-not-initializer": kit.model("g (float[2,3] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }"),
    "limit-exceeded": kit.model(
        "g (float[5000] x) => (float[4096] y, int64[4096] i) { a = Relu(x) y, i = TopK(a, k) }", k=np.int64([4096])
    ),
    "segfault": kit.model("g (float16[1,2,8,16] x) => (float16[1,2,8,16] y) { y = Attention(x, x, x) }", opset=23),
}


def own_log(path):
    log = path.with_suffix(".log")
    with log.open("wb") as file:
        done = subprocess.run([sys.executable, "-c", SCRIPT, path], stdout=file, stderr=subprocess.STDOUT, timeout=120)
    if done.returncode == -11:  # what a shell would add
        log.write_bytes(log.read_bytes() + b"Segmentation fault\n")
    return log


@pytest.mark.parametrize("cause", FAULTY)
def test_triage_agrees_with_bisect(cause, bisect, out, tmp_path):
    report = bisect(FAULTY[cause], until="build")
    finding, model = report.findings[0], tmp_path / "model.onnx"
    assert finding.cause == cause
    for log in (own_log(model), out / finding.log):
        answer = triage_log(log, model=model)
        assert (answer.outcome, answer.phase, answer.cause) == ("failed", finding.stage, cause)
        named = {node.output for node in answer.model.nodes if node.certain}
        assert named <= kit.blamed(report)
        assert named or cause == "segfault"


def test_the_suspect_subgraph_fails_as_the_model_does(tmp_path):
    model = kit.saved(FAULTY["limit-exceeded"], tmp_path)
    done = kit.command("triage", own_log(model), "--model", model, cwd=tmp_path)
    assert (done.returncode, "Y (TopK)" in done.stdout) == (1, True)
    again = triage_log(own_log(tmp_path / "model-suspect.onnx"))
    assert (again.cause, again.facts.nodes_parsed) == ("limit-exceeded", 1)


def test_a_healthy_build_passes(tmp_path):
    healthy = kit.model("g (float[4] x) => (float[4] y) { a = Relu(x) y = Neg(a) }")
    answer = triage_log(own_log(kit.saved(healthy, tmp_path)))
    assert (answer.outcome, answer.facts.nodes_parsed) == ("passed", 2)
    assert [span.phase for span in answer.facts.timeline] == ["parse", "build"]
