"""Random graphs with planted faults: exactly those are blamed, and the chained segments equal the original."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtrt_debug import Options, bisect
from tests import kit

# Each block maps two [n,4,4] tensors to one. {o} is its result, and {t} starts the names of its other tensors.
HEALTHY = [
    "{o} = Tanh({a})",
    "{t}s = Add({a}, {b})  {o} = Sigmoid({t}s)",
    "{o} = MatMul({a}, w)",
    "{t}s = Shape({b})  {t}f = Flatten({a})  {o} = Reshape({t}f, {t}s)",
    "{t}q = QuantizeLinear({a}, scale, u0)  {t}t = Transpose<perm=[0,2,1]>({t}q) "
    " {o} = DequantizeLinear({t}t, scale, u0)",
    "{t}m = Greater({a}, {b})  {o} = Where({t}m, {a}, {b})",
    "{o} = If(yes) <then_branch = t () => (float[n,4,4] {t}p) {{ {t}p = Neg({a}) }}, "
    "else_branch = e () => (float[n,4,4] {t}q) {{ {t}d = Det({b})  {t}u = Unsqueeze({t}d, last2) "
    " {t}q = Mul({a}, {t}u) }}>",
    "{t}s = Shape({a})  {t}r = Gather({t}s, one)  {t}g = Range(zero, {t}r, one)  {t}c = Cast<to=1>({t}g) "
    " {o} = Add({b}, {t}c)",
]
# With the tensors of the nodes at fault.
FAULTY = [
    ("{t}x = Det({a})  {t}u = Unsqueeze({t}x, last2)  {t}t = Tanh({t}u)  {o} = Mul({b}, {t}t)", "x"),
    ("{t}m = Greater({a}, {b})  {t}x = Cast<to=2>({t}m)  {t}f = Cast<to=1>({t}x)  {o} = Mul({a}, {t}f)", "x"),
    ("{t}k = Reshape(one, flat)  {t}x = ReduceMean({a}, {t}k)  {o} = Sub({b}, {t}x)", "x"),
    ("{t}x = QuantizeLinear({a}, scale, i3)  {t}y = DequantizeLinear({t}x, scale, i3)  {o} = Add({t}y, {b})", "xy"),
    ("{t}x = SequenceConstruct({a}, {b})  {t}y = SequenceAt({t}x, one)  {o} = Tanh({t}y)", "xy"),
    (
        "{t}m = Greater({a}, scale)  {t}x = NonZero({t}m)  {t}c = Cast<to=1>({t}x) "
        " {t}r = ReduceSum({t}c, last2)  {o} = Min({b}, {t}r)".replace("last2", "both"),
        "x",
    ),
]
WEIGHTS = {
    "w": kit.normal(4, 4) / 2,
    "scale": np.float32(0.05),
    "u0": np.uint8(0),
    "i3": np.int8(3),
    "yes": True,
    "zero": 0,
    "one": 1,
    "flat": [-1],
    "last2": [1, 2],
    "both": [0, 1],
}
BLOCKS = st.tuples(st.sampled_from([(text, "") for text in HEALTHY] + FAULTY), st.integers(0, 3), st.integers(0, 99))


def planted(blocks, shuffle=None):
    tensors, lines, culprits = ["x"], [], set()
    for i, ((text, faulty), near, far) in enumerate(blocks):
        lines.append(
            text.format(o=f"o{i}", t=f"t{i}", a=tensors[-1 - near % len(tensors)], b=tensors[far % len(tensors)])
        )
        tensors.append(f"o{i}")
        culprits |= {f"t{i}{letter}" for letter in faulty}
    made = kit.model(
        f"g (float[n,4,4] x) => (float[n,4,4] y) {{ {' '.join(lines)}  y = Sum({', '.join(tensors)}) }}", **WEIGHTS
    )
    if shuffle:
        nodes = list(made.graph.node)
        shuffle.shuffle(nodes)
        del made.graph.node[:]
        made.graph.node.extend(nodes)
    return made, culprits


def check(made, culprits, **options):
    with tempfile.TemporaryDirectory() as name:
        path, out = kit.saved(made, name), Path(name) / "out"
        report = bisect(path, out, Options(min_shapes="x:1x4x4", opt_shapes="x:2x4x4", max_shapes="x:3x4x4", **options))
        assert kit.blamed(report) == culprits
        assert report.complete
        for batch in (1, 5):
            kit.assert_chain_equals(path, out, report, {"x": kit.normal(batch, 4, 4)})
        if options["until"] != "plan":
            kit.assert_claims_hold(out, report)
            assert sum(segment.target == "tensorrt" for segment in report.segments) <= len(culprits) + 1
        return report


@pytest.mark.tensorrt
@settings(max_examples=25)
@given(st.lists(BLOCKS, min_size=3, max_size=14), st.none() | st.randoms(use_true_random=False))
def test_exactly_the_planted_nodes_are_blamed(blocks, shuffle):
    check(*planted(blocks, shuffle), until="parse")


@pytest.mark.tensorrt
@settings(max_examples=6)
@given(st.lists(BLOCKS, min_size=4, max_size=8))
def test_the_builder_adds_no_blame_and_every_segment_gets_an_engine(blocks):
    report = check(*planted(blocks), until="build")
    assert all(segment.engine for segment in report.segments if segment.target == "tensorrt")


@settings(max_examples=40)
@given(st.lists(BLOCKS, min_size=2, max_size=12), st.data())
def test_any_nodes_can_be_forced_out(blocks, data):
    made, _ = planted(blocks)
    forced = data.draw(st.lists(st.sampled_from([node.name for node in made.graph.node]), max_size=6))
    check(made, set(), until="plan", fallback_node=forced, min_segment_size=data.draw(st.integers(1, 4)))
