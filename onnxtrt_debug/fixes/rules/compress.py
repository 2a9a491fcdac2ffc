"""Compress with a constant condition."""

import numpy as np

from onnxtrt_debug.fixes.rewrite import Tensor, rewrite
from onnxtrt_debug.fixes.site import Site


@rewrite("Compress")
def compress_as_gather(s: Site) -> Tensor:
    """Gathers the positions that a constant condition selects."""
    x, condition = s.inputs(2)
    x = x if "axis" in s.attrs else s.reshape(x, [-1])
    return s.Gather(x, np.flatnonzero(s.known(condition)), axis=s.attrs.get("axis", 0))
