"""The dry run, which needs no TensorRT."""

import numpy as np
import onnx
import pytest

from onnxtrt_debug import InputError
from onnxtrt_debug.pipeline.stages import partition_check
from tests import kit

CHAIN = "g (float[n,4] x) => (float[n,4] y) { a = Tanh(x)  b = Neg(a)  c = Abs(b)  d = Neg(c)  e = Exp(d)  y = Sin(e) }"


def layout(report):
    return [(segment.target[0], segment.nodes) for segment in report.segments]


def resnet50():
    """ResNet-50's topology and PyTorch's names for it, with one channel."""
    nodes = []

    def op(path, *inputs):
        nodes.append(onnx.helper.make_node(path.rpartition("/")[2], inputs, [f"{path}_output_0"], path))
        return nodes[-1].output[0]

    x = op("/relu/Relu", op("/conv1/Conv", "x", "w"))
    for layer, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            scope, y = f"/layer{layer}/layer{layer}.{block}", x
            for i in (1, 2):
                y = op(f"{scope}/relu_{i}/Relu", op(f"{scope}/conv{i}/Conv", y, "w"))
            shortcut = x if block else op(f"{scope}/downsample/Conv", x, "w")
            x = op(f"{scope}/relu_3/Relu", op(f"{scope}/Add", op(f"{scope}/conv3/Conv", y, "w"), shortcut))
    made = kit.model(
        "g (float[1,1,4,4] x) => (float[1,1,1,1] y) { y = GlobalAveragePool(x) }",
        w=np.full((1, 1, 1, 1), 0.5, np.float32),
    )
    made.graph.node[0].input[0] = x
    for position, node in enumerate(nodes):
        made.graph.node.insert(position, node)
    return made


def test_resnet50_without_add_gives_17_segments_named_after_their_scopes(bisect):
    report = bisect(resnet50(), until="plan", fallback_op="Add")
    names = [segment.name for segment in report.segments if segment.target == "tensorrt"]
    assert len(names) == 17
    assert (names[1], report.segments[3].name) == ("03-layer1.1", "04-layer1.1.add")
    assert report.partition.passed and report.exit_code == 0 and report.backend is None


def test_small_segments_join_their_neighbours_outside(bisect):
    assert layout(bisect(kit.model(CHAIN), until="plan", fallback_op="N?g")) == [
        ("t", 1),
        ("o", 1),
        ("t", 1),
        ("o", 1),
        ("t", 2),
    ]
    assert layout(bisect(kit.model(CHAIN), until="plan", fallback_op="Neg", min_segment_size=2)) == [("o", 4), ("t", 2)]


def test_a_side_branch_waits_so_that_one_engine_does(bisect):
    made = kit.model("g (float[4] x) => (float[4] y) { side = Tanh(x)  n = Neg(x)  y = Add(side, n) }")
    assert layout(bisect(made, until="plan", fallback_node="N")) == [("o", 1), ("t", 2)]


def test_a_cut_never_divides_a_quantizer_pair(bisect):
    text = (
        "g (float[4] x) => (float[4] y) { a = Tanh(x)  q = QuantizeLinear(a, s, z) "
        " d = DequantizeLinear(q, s, z)  y = Abs(d) }"
    )
    report = bisect(kit.model(text, s=np.float32(0.1), z=np.int8(0)), until="plan", fallback_node="D")
    assert layout(report) == [("t", 1), ("o", 2), ("t", 1)]


def test_outputs_that_are_inputs_or_constants_come_through(bisect, out, tmp_path):
    made = kit.model(
        "g (float[4] x) => (float[4] x, float k, float k2, float[4] y) { k2 = Neg(k)  a = Abs(x)  y = Mul(a, k2) }",
        k=np.float32(2),
    )
    kit.assert_chain_equals(
        tmp_path / "model.onnx", out, bisect(made, until="plan", fallback_op="Abs"), {"x": kit.normal(4)}
    )


def test_shapes_at_cuts_can_be_skipped_or_given(bisect, out):
    report = bisect(kit.model(CHAIN), until="plan", fallback_node="C", shape_propagation=False, cut_shapes="c:-1x4")
    inputs = [onnx.load(out / segment.path).graph.input[0].type.tensor_type for segment in report.segments[1:]]
    assert [kind.HasField("shape") for kind in inputs] == [False, True]
    assert report.partition.passed


def test_a_wrong_shape_by_hand_is_caught(bisect):
    with pytest.raises(InputError, match="contradicts"):
        bisect(kit.model(CHAIN), until="plan", fallback_node="C", cut_shapes="c:-1x5")
    report = bisect(kit.model(CHAIN), until="plan", fallback_node="C", cut_shapes="c:3x4")
    assert report.exit_code == 3 and "partition-differs" in {advice.id for advice in report.warnings}


@pytest.mark.parametrize(("cut_shapes", "samples"), [(None, 2), ("c:-1x4", 3)])
def test_a_long_run_at_the_largest_shapes_is_repeated_only_for_shapes_by_hand(bisect, monkeypatch, cut_shapes, samples):
    monkeypatch.setattr(partition_check, "_MOST_ELEMENTS", 100)
    made = kit.model("g (float[n,4] x) => (float[m,4] y) { s = Squeeze(x)  c = Abs(s)  y = Sin(c) }")
    shapes = {"min_shapes": "x:2x4", "opt_shapes": "x:3x4", "max_shapes": "x:99x4"}
    report = bisect(made, until="plan", fallback_node="C", cut_shapes=cut_shapes, **shapes)
    assert (report.partition.passed, report.partition.samples) == (True, samples)


def test_globs_that_match_nothing(bisect):
    with pytest.raises(InputError, match="matches no node"):
        bisect(kit.model(CHAIN), until="plan", fallback_node="/head/*")
    assert "fallback-unused" in {
        advice.id for advice in bisect(kit.model(CHAIN), until="plan", fallback_op="Gelu").warnings
    }


@pytest.mark.tensorrt
def test_the_same_flags_work_with_tensorrt_and_forced_nodes_are_not_blamed(bisect):
    made = kit.model("g (float[4,4] x) => (float y) { a = Tanh(x)  b = Abs(a)  d = Det(b)  y = Exp(d) }")
    report = bisect(made, until="build", fallback_op="Det", min_segment_size=2)
    assert layout(report) == [("t", 2), ("o", 2)]
    assert report.exit_code == 0 and report.segments[0].engine
