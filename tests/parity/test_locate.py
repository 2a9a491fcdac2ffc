"""The locating logic, with onnxruntime running a model that has planted errors in place of an engine."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.samples import Sampler
from onnxtrt_debug.graph.types.infer import infer
from onnxtrt_debug.graph.types.table import TensorTypes
from onnxtrt_debug.parity import low_precision
from onnxtrt_debug.parity.locate import locate
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.parity.true_values import TrueValues
from onnxtrt_debug.reference.observe import run_model
from onnxtrt_debug.search.partition import partition
from onnxtrt_debug.search.plan import CutPlan
from tests import kit
from tests.parity.planted import Planted, quantized, rounded


def examine(made, subject, saved=None):
    graph = Graph(made, Path())
    types = TensorTypes(graph, infer(graph), Sampler(graph, infer(graph), {}, saved), run_model=run_model)
    oracle = ParityOracle(TrueValues(graph, types, types.sampler.samples(2)), subject)
    (part,) = partition(CutPlan(graph, types)).parts
    outcome, faults, kept = oracle.outcome(part.piece), {}, None
    if not outcome.verdict.passed:
        kept = locate(oracle, part.piece, outcome.verdict, lambda fault, by: faults.update({fault.token: fault}))
    named = {graph.nodes[n].name: fault.cause for fault in faults.values() for n in fault.nodes}
    return outcome, named, kept and [graph.nodes[n].name for n in kept]


def residual(length):
    lines = (
        f"t{i} = {'Sin' if i % 3 else 'Add'}(t{i - 1}{'' if i % 3 else f', t{i - 3}'})" for i in range(1, length + 1)
    )
    return kit.model(f"g (float[4,8] t0) => (float[4,8] t{length}) {{ {' '.join(lines)} }}")


@settings(max_examples=12)
@given(st.sets(st.integers(1, 18), max_size=4))
def test_every_wrong_node_is_named_and_no_other(wrong):
    _, named, _ = examine(residual(18), Planted({f"T{i}": lambda value: value + 0.5 for i in wrong}))
    assert named == {f"T{i}": "wrong-values" for i in wrong}


def test_nodes_that_are_wrong_by_themselves_need_no_binary_search():
    built = []
    errors = {name: lambda value: value + 0.5 for name in ("T7", "T29", "T43")}
    chain = " ".join(f"t{i} = Neg(t{i - 1})" for i in range(1, 61))
    made = kit.model(f"g (float[4,8] t0) => (float[4,8] t60) {{ {chain} }}")
    _, named, _ = examine(made, Planted(errors, refuses=built.append))
    assert named == dict.fromkeys(errors, "wrong-values")
    assert len([model for model in built if len(model.graph.node) > 8]) == 6  # four rounds, and the screen's two


def test_the_peaks_of_fewer_samples_are_their_own():
    graph = Graph(kit.model("g (float[1] x) => (float[1] y) { a = Neg(x)  y = Add(a, a) }"), Path())
    types = TensorTypes(graph, infer(graph), Sampler(graph, infer(graph), {}), run_model=run_model)
    truth = TrueValues(graph, types, [{"x": np.float32([value])} for value in (1, 5)])
    assert (truth.peaks(["a"]), truth.peaks(["x", "a", "y"])) == ({"a": 5}, {"x": 5, "a": 5, "y": 10})
    assert truth.only(0).peaks(["a"]) == {"a": 1}


def test_a_wrong_shape():
    made = kit.model("g (float[4,8] x) => (float y) { a = Exp(x)  b = Abs(a)  y = ReduceSum<keepdims=0>(b) }")
    assert examine(made, Planted({"A": lambda value: value[:3]}))[1] == {"A": "wrong-shape"}


def test_a_quantizers_flipped_step_is_no_fault():
    outcome, _, _ = examine(quantized(), Planted({"A": rounded}))
    assert outcome.verdict.passed and outcome.parity.outputs[0].status == "rounding"


@pytest.mark.parametrize(("node", "error"), [("A", 1.05), ("Y", 1.008)])
def test_a_real_error_beside_a_quantizer_is_one_even_if_smaller_than_a_step(node, error):
    assert examine(quantized(), Planted({node: lambda value: value * np.float32(error)}))[1] == {node: "wrong-values"}


def test_a_tie_in_argmax_is_no_fault_but_a_wrong_choice_is():
    made = kit.model("g (float[2,3] x) => (int64[2,1] y) { a = Relu(x)  y = ArgMax<axis=1>(a) }")
    saved = [{"x": np.array([[-1, -2, -3], [1, 5, 2]], np.float32)}]
    assert examine(made, Planted({"Y": lambda value: np.array([[2], [1]])}), saved)[0].verdict.passed
    saved = [{"x": np.array([[3, 2, 1], [1, 5, 2]], np.float32)}]
    assert examine(made, Planted({"Y": lambda value: np.array([[2], [1]])}), saved)[1] == {"Y": "wrong-values"}


NORM = """g (float[4,64] x) => (float[4,64] y) {
    huge = Mul(x, giant)  harmless = Tanh(huge)
    big = Mul(x, k)  square = Mul(big, big)  mean = ReduceMean(square, axes)  root = Sqrt(mean)  unit = Div(big, root)
    y = Add(unit, harmless) }"""


def norm():
    return kit.model(NORM, giant=np.float32(6e4), k=np.float32(600), axes=[1])


def test_the_overflow_that_matters_is_named_with_the_fewest_nodes_to_keep_in_float32():
    _, named, kept = examine(norm(), Planted(precision="fp16"))
    assert (named, kept) == ({"SQUARE": "fp16-overflow"}, ["SQUARE", "MEAN", "ROOT"])


def test_a_node_that_the_builder_keeps_in_float32_by_chance_is_held_too():
    class Lucky(Planted):
        def in_float32(self, tensors):
            return super().in_float32(tensors | {"mean", "root"} if "square" in tensors else tensors)

    _, named, kept = examine(norm(), Lucky(precision="fp16"))
    assert (named, kept) == ({"SQUARE": "fp16-overflow"}, ["SQUARE", "MEAN", "ROOT"])


def test_a_fault_in_any_precision_is_told_from_an_overflow():
    _, named, kept = examine(norm(), Planted({"HARMLESS": np.abs}, precision="fp16"))
    assert (named, kept) == ({"HARMLESS": "wrong-values", "SQUARE": "fp16-overflow"}, None)


@pytest.mark.parametrize("wrong", [{}, {"MEAN": np.transpose}])
def test_an_overflow_is_named_where_it_starts_also_if_it_passes_through_a_wrong_node(wrong):
    text = """g (float[4,64] x) => (float[4,64] y) {
        big = Mul(x, k)  half = Cast<to=10>(big)  square = Mul(half, half)  mean = ReduceMean(square, axes)
        root = Sqrt(mean)  full = Cast<to=1>(root)  y = Max(full, x) }"""
    made = kit.model(text.replace("4,64", "64,64"), k=np.float32(600), axes=[1])
    expected = {"SQUARE": "fp16-overflow", **dict.fromkeys(wrong, "wrong-shape")}
    assert examine(made, Planted(wrong))[1] == expected


def test_a_fault_that_only_the_rounding_tests_outputs_bring_is_no_finding():
    class WrongWithManyOutputs(Planted):
        def start(self, piece, samples):
            errors = {"A": np.negative} if len(piece.outputs) > 1 else self.errors
            return Planted(errors).start(piece, samples)

    outcome, named, _ = examine(quantized(), WrongWithManyOutputs({"A": rounded}))
    assert (outcome.parity.outputs[0].status, named) == ("rounding", {})


def test_a_harmless_overflow_is_not_blamed_when_time_ends_the_search(monkeypatch):
    monkeypatch.setattr(low_precision, "_SECONDS_TO_SHRINK", 0)
    text = """g (float[64] x) => (float[64] y) {
        huge = Mul(x, giant)  t = Tanh(huge)  u = Tanh(x)  up = Add(u, k)  down = Sub(up, k)  y = Mul(down, t) }"""
    outcome, named, kept = examine(
        kit.model(text, giant=np.float32(6e4), k=np.float32(2000)), Planted(precision="fp16")
    )
    assert not outcome.verdict.passed and named == {} and "HUGE" not in kept and "UP" in kept


def test_one_more_engine_tells_rounding_on_all_samples():
    built = []
    outcome, _, _ = examine(quantized(), Planted({"A": rounded}, refuses=built.append))
    assert (outcome.parity.samples > 1, outcome.parity.outputs[0].status, len(built)) == (True, "rounding", 2)


def test_cancellation_in_fp16_is_a_loss_of_precision():
    made = kit.model(
        "g (float[64] x) => (float[64] y) { t = Tanh(x)  up = Add(t, k)  down = Sub(up, k)  y = Neg(down) }",
        k=np.float32(2000),
    )
    _, named, kept = examine(made, Planted(precision="fp16"))
    assert (named, kept) == ({"UP": "precision-loss", "DOWN": "precision-loss"}, ["UP", "DOWN"])


def test_a_small_error_is_not_hidden_by_a_quantizer_that_reads_an_input():
    text = "g (float[64,64] x) => (float[64,64] y) { q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z) "
    made = kit.model(text + " y = Neg(d) }", s=np.float32(0.05), z=np.int8(0))
    assert examine(made, Planted({"Y": lambda value: value * np.float32(1.008)}))[1] == {"Y": "wrong-values"}


@pytest.mark.parametrize("opset", [7, 8])
def test_rounding_is_told_in_the_oldest_opsets(opset):
    text = "g (float[64,64] x) => (float[64,64] y) { a = Mul(x, k)  y = Floor(a) }"
    outcome, named, _ = examine(kit.model(text, opset, k=np.float32(20)), Planted({"A": rounded}))
    assert (outcome.parity.outputs[0].status, named) == ("rounding", {})


def test_an_unrelated_step_does_not_turn_amplified_rounding_into_a_fault():
    text = """g (float[16,16] x) => (float[16,16] y, bool[16,16] m) {
        a = MatMul(x, w)  big = Mul(a, k)  y = Sin(big)  n = Neg(x)  m = Greater(n, k) }"""
    outcome, named, _ = examine(kit.model(text, w=kit.normal(16, 16), k=np.float32(20)), Planted({"A": rounded}))
    assert ([found.status for found in outcome.parity.outputs], named) == (["rounding", "match"], {})
