"""`--model`: from the names in a log to the nodes of a model."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxtrt_debug.errors import InputError

NO_KERNEL = "[E] [TRT] Error Code 10: Internal Error (Could not find any implementation for node {}.)\n"


@pytest.fixture
def model(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "weight"], ["a"], "/stem/Conv"),
        helper.make_node("Sigmoid", ["a"], ["b"], "/stem/Sigmoid"),
        helper.make_node("Mul", ["a", "b"], ["c"], "/stem/Mul"),
        helper.make_node("Neg", ["x"], ["aside"], "aside, odd + name"),
        helper.make_node("Constant", [], ["size"], "size", value_ints=[1, 32]),
        helper.make_node("Reshape", ["c", "size"], ["440"]),
        helper.make_node("Softmax", ["440"], ["y"], "soft"),
    ]
    value = helper.make_tensor_value_info
    outputs = [value("y", TensorProto.FLOAT, [1, 32]), value("aside", TensorProto.FLOAT, [1, 2, 4, 4])]
    weight = numpy_helper.from_array(np.ones((2, 2, 1, 1), np.float32), "weight")
    graph = helper.make_graph(nodes, "g", [value("x", TensorProto.FLOAT, [1, 2, 4, 4])], outputs, [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def found(answer):
    return {node.output: node.certain for node in answer.model.nodes}


@pytest.mark.parametrize(
    ("printed", "outputs"),
    [
        ("/stem/Conv + PWN(PWN(/stem/Sigmoid), /stem/Mul)", "a b c"),
        ("/stem/Conv || soft", "a y"),
        ("{ForeignNode[weight + (Unnamed Layer* 1) [Shuffle]...node_of_440]}", "a b c 440"),
        ("{ForeignNode[soft]}", "y"),
        ("soft_12", "y"),
        ("440", "440"),
        ("aside, odd + name", "aside"),
    ],
)
def test_layer_names(printed, outputs, model, read):
    assert found(read(NO_KERNEL.format(printed), model=model)) == dict.fromkeys(outputs.split(), True)


def test_an_unnamed_layer_is_certain_only_when_the_log_ties_it_to_a_node(model, read):
    error = NO_KERNEL.format("(Unnamed Layer* 9) [ElementWise]")
    assert found(read(error, model=model)) == {"c": False}
    tie = "[V] Parsing node: soft [Softmax]\n"
    tie += "[V] Registering layer: (Unnamed Layer* 9) [ElementWise] for ONNX node: soft\n"
    assert found(read(tie + error, model=model)) == {"y": True}


def test_a_numbered_node_must_have_the_printed_op(model, read):
    log = "While parsing node number 5 [{}]:\n[8] Assertion failed: inputs.at(1).is_weights()\n"
    assert found(read(log.format("Reshape"), model=model)) == {"440": True}
    other = read(log.format("TopK"), model=model)
    assert (found(other), other.model.unmatched) == ({}, ["node 5"])


def test_a_suspect_is_never_certain(model, read):
    log = "Verbose: Merging layers: /stem/Conv || soft\nInternal: Assertion failed: a == b\n"
    assert found(read(log, model=model)) == {"a": False, "y": False}


def test_the_subgraph_is_a_valid_model_that_keeps_its_constants(model, read, tmp_path):
    before = model.read_bytes()
    answer = read(NO_KERNEL.format("/stem/Mul + node_of_440"), model=model, subgraph=tmp_path / "out" / "s.onnx")
    piece = onnx.load(answer.model.subgraph)
    onnx.checker.check_model(piece, full_check=True)
    assert [node.op_type for node in piece.graph.node] == ["Mul", "Constant", "Reshape"]
    assert [value.name for value in (*piece.graph.input, *piece.graph.output)] == ["a", "b", "440"]
    assert model.read_bytes() == before


def test_the_subgraph_never_replaces_an_input(model, read):
    before = model.read_bytes()
    with pytest.raises(InputError, match="would change the input model"):
        read(NO_KERNEL.format("soft"), model=model, subgraph=model)
    with pytest.raises(InputError, match="would change the log"):
        read(NO_KERNEL.format("soft"), model=model, subgraph=model.with_name("build.log"))
    assert model.read_bytes() == before
