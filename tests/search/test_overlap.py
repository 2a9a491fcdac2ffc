"""What runs ahead of the search, for speed, must not change its answer."""

import numpy as np
import onnx
import pytest

import onnxtrt_debug
from onnxtrt_debug.backends.tensorrt import LARGE_PIECE
from tests import kit

pytestmark = pytest.mark.tensorrt

LENGTH = 3 * LARGE_PIECE


def chain(odd, imports=""):
    steps = " ".join(f"t{i + 1} = {odd.get(i, 'Tanh({0})').format(f't{i}')}" for i in range(LENGTH))
    return kit.model(f"g (float[4,4] t0) => (float[4,4] t{LENGTH}) {{ {steps} }}", imports=imports)


def test_one_worker_and_two_give_the_same_segments(bisect, out):
    made = chain(dict.fromkeys((50, 300, 550), 'ScatterElements<reduction="add">({0}, i, {0})'))
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((4, 4), np.int64), "i"))
    results = []
    for jobs in (1, 2):
        report = bisect(made, until="parse", jobs=jobs)
        assert kit.blamed(report) == {"t51", "t301", "t551"}
        results.append({segment.name: (out / segment.path).read_bytes() for segment in report.segments})
    assert results[0] == results[1]
    kit.assert_claims_hold(out, report)


def test_a_batched_log_is_whole_and_in_order(bisect, out):
    (segment,) = bisect(chain({}), until="parse").segments
    lines = (out / segment.log).read_text().splitlines()
    parsed = [line.split("Parsing node: ")[1] for line in lines if "Parsing node: " in line]
    assert parsed == [f"T{i + 1} [Tanh]" for i in range(LENGTH)]


@pytest.mark.parametrize("name", ["plain.onnx", "a..b é.onnx"])
@pytest.mark.parametrize("linked", [False, True])
def test_the_first_parse_blames_nothing_for_where_the_weights_lie(tmp_path, out, name, linked):
    made = kit.model("g (float[1,1100] x) => (float[1,1100] y) { y = MatMul(x, w) }", w=kit.normal(1100, 1100))
    path = kit.saved(made, tmp_path, "blob" if linked else name)
    if linked:
        (folder := tmp_path / "snapshot").mkdir()
        (path := folder / name).symlink_to("../blob")
    report = onnxtrt_debug.bisect(path, out, onnxtrt_debug.Options(until="parse"))
    assert report.exit_code == 0 and (out / "segments/weights.bin").exists()
    kit.assert_claims_hold(out, report)
