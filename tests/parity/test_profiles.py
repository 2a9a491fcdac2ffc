from pathlib import Path

import numpy as np
import pytest

from onnxtrt_debug.graph.cut import whole_model
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.types.ranges import Ranges
from onnxtrt_debug.parity.profiles import profiles_for
from tests import kit


def ends(low, usual, high):
    return {"min": [low], "opt": [usual], "max": [high]}


SMALL, LARGE = ends(1, 2, 8), ends(9, 12, 32)


@pytest.mark.parametrize(
    ("sizes", "given", "wanted"),
    [
        ([4, 16], [], [ends(4, 4, 16)]),
        ([4], [SMALL], [SMALL]),
        ([4, 16], [SMALL], [SMALL, ends(4, 4, 16)]),
        ([4, 16], [SMALL, LARGE], [SMALL, LARGE]),
        ([16], [SMALL, LARGE], [LARGE]),
    ],
)
@pytest.mark.parametrize("by_value", [False, True])
def test_each_sample_runs_in_a_given_profile_where_one_holds_it(sizes, given, wanted, by_value):
    if by_value:
        made = kit.model("g (int64[1] x) => (float[?] y) { y = ConstantOfShape(x) }")
        samples = [{"x": np.array([size])} for size in sizes]
    else:
        made = kit.model("g (float[N] x) => (float[N] y) { y = Tanh(x) }")
        samples = [{"x": np.ones(size, np.float32)} for size in sizes]
    piece = whole_model(Graph(made, Path()))
    profiles = profiles_for(piece, samples, [{"x": Ranges(each, each)} for each in given])
    if by_value:  # an integer input may be no shape tensor, so its values rule no profile out
        assert [profile["x"].values for profile in profiles] == given + [each for each in wanted if each not in given]
    else:
        assert [profile["x"].shape for profile in profiles] == wanted
