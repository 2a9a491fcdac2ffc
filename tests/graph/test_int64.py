from pathlib import Path

from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.int64 import clamped_constants
from tests import kit

TEXT = """g (int64[8] x, bool c) => (int64[?] y, int64[8] z) {
    end = Unsqueeze(forever, zero)  a = Slice(x, zero, end)  y = Add(a, fits)
    z = If(c) <then_branch = t () => (int64[8] p) { k = Constant<value_int = -5000000000>()  p = Mul(x, k) },
               else_branch = e () => (int64[8] q) { cut = Slice(x, zero, both)  q = Mod(cut, both) }> }"""


def test_each_constant_beyond_int32_is_judged_by_its_uses():
    made = kit.model(TEXT, forever=2**63 - 1, zero=[0], fits=2**31 - 1, both=[2**31])
    notices = {notice.text.split("'")[1]: notice for notice in clamped_constants(Graph(made, Path()))}
    assert {name: (n.node, n.harmless) for name, n in notices.items()} == {
        "forever": ("A", True),
        "k": ("P", False),
        "both": ("Q", False),
    }
    assert "to the end" in notices["forever"].text
    assert "-5000000000" in notices["k"].text
