import numpy as np
import onnx
import pytest

from onnxtrt_debug import InputError, fold
from tests import kit


@pytest.fixture
def folded(tmp_path):
    def run(made, **more):
        result = fold(kit.saved(made, tmp_path), tmp_path / "folded.onnx", **more)
        return result, onnx.load(result.output)

    return run


def names(graph):
    return [node.name for node in graph.node if node.op_type != "Constant"]


def test_constants_and_static_shapes_fold_and_the_rest_keeps_its_names(folded):
    text = """g (float[2,6] x, float[n] d) => (float[3,4] y, int64[1] size) {
        s = Shape(x)  half = Div(s, by)  target = Mul(half, swap)  y = Reshape(x, target)  size = Shape(d)
            dead = Neg(x) }"""
    result, made = folded(kit.model(text, by=[2, 3], swap=[3, 2]))
    assert names(made.graph) == ["Y", "SIZE"]
    assert [node.name for node in result.removed] == ["S", "HALF", "TARGET", "DEAD"]
    assert result.check.passed and result.check.samples > 1
    onnx.checker.check_model(made, full_check=True)


def test_quantizers_random_nodes_and_large_results_stay(folded):
    text = """g (float[4] x) => (float[4] y, float[300,300] big) {
        w = DequantizeLinear(q, scale)  r = RandomUniform<shape=[4]>()  a = Mul(x, w)  y = Add(a, r)
            big = Expand(scale, wide) }"""
    made = kit.model(text, q=np.arange(4, dtype=np.int8), scale=np.float32(0.5), wide=[300, 300])
    assert names(folded(made, size_cap=300_000)[1].graph) == ["W", "R", "A", "Y", "BIG"]
    assert names(folded(made)[1].graph) == ["W", "R", "A", "Y"]


def test_bodies_and_functions_fold_too(folded):
    text = """g (float[2] x, bool c) => (float[2] y) {
        i = If(c) <then_branch = t () => (float[2] p) { k2 = Mul(k, k)
            p = Add(x, k2) }, else_branch = e () => (float[2] q) { q = Neg(x) }>
        y = my.F(i) }
        <domain: "my", opset_import: ["" : 18]> F (a) => (b) { one = Constant<value_float=1.0>()
            e = Exp(one)  b = Mul(a, e) }"""
    result, made = folded(kit.model(text, imports=', "my" : 1', k=np.float32(3)))
    assert names(made.graph.node[0].attribute[0].g) == ["P"]
    assert names(made.functions[0]) == ["B"]
    assert result.check.passed


def test_every_problem_is_reported_by_node_and_stops_nothing(folded):
    text = """g (float[2] x) => (int64[3] y) { y = Add(b, k2)  a = Relu<bogus=1>(x)  b = Abs(a, a)  k2 = Neg(k) }"""
    made = kit.model(text, k=np.float32(1))
    made.graph.node[3].name = "A"
    made.graph.output.add().CopyFrom(onnx.helper.make_tensor_value_info("k2", onnx.TensorProto.INT64, []))
    result, written = folded(made)
    warnings = {advice.id: [detail.node for detail in advice.details] for advice in result.warnings}
    assert warnings.pop("invalid-onnx") == ["A", "B"]
    assert warnings == {
        "unsorted-nodes": [],
        "duplicate-names": ["A"],
        "declared-type-wrong": ["A"],
        "onnxruntime-refuses": [],
    }
    assert result.check is None
    assert [node.op_type for node in written.graph.node] == ["Relu", "Abs", "Add"]


def test_the_input_is_never_overwritten(tmp_path):
    path = kit.saved(kit.model("g (float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path)
    (tmp_path / "link.onnx").symlink_to(path)
    for output in (path, tmp_path / "link.onnx"):
        with pytest.raises(InputError, match="would change the input"):
            fold(path, output)
