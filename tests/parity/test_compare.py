import json
from dataclasses import asdict

import numpy as np
import pytest

from onnxtrt_debug.parity.compare import TOLERANCES, difference

NAN, INF = float("nan"), float("inf")


def compared(got, want, precision="tf32"):
    found = difference("y", np.array(got), np.array(want), TOLERANCES[precision])
    json.dumps(asdict(found), allow_nan=False)
    return found


@pytest.mark.parametrize(
    ("got", "want", "status"),
    [
        ([1.001, 0.001], [1.0, 0.0], "match"),
        ([1.1, 0.0], [1.0, 0.0], "mismatch"),
        ([NAN, INF, 1.0], [NAN, INF, 1.0], "match"),
        ([1.0, 1.0], [NAN, 1.0], "mismatch"),
        ([1.0], [INF], "mismatch"),
        ([-INF], [INF], "mismatch"),
        ([1e308], [-1e308], "mismatch"),
        ([-1e9, -1e9, 1.0, 5.0], [-1e9, -1e9, 1.0, 2.0], "mismatch"),  # a mask does not hide the rest
        ([2**60 + 1], [2**60], "mismatch"),
        ([True], [False], "mismatch"),
        ([], [], "match"),
        ([[1.0]], [1.0], "mismatch"),
    ],
)
def test_status(got, want, status):
    assert compared(got, want).status == status


def test_figures():
    found = compared([3.0, 0.0, NAN, INF], [3.0, 4.0, 1.0, 1.0])
    assert (found.max_abs, found.max_rel, found.cosine, found.nan, found.inf) == (4.0, 1.0, pytest.approx(0.6), 1, 1)


def test_the_tolerance_follows_the_precision():
    assert [compared([1.01], [1.0], precision).status for precision in ("fp32", "fp16")] == ["mismatch", "match"]
