"""Trilu, which some TensorRT versions build and then compute wrongly."""

import numpy as np

from onnxtrt_debug.fixes.rewrite import Tensor, rewrite
from onnxtrt_debug.fixes.site import Site


@rewrite("Trilu")
def trilu_as_mask(s: Site) -> Tensor:
    """Keeps a triangle by comparing row and column numbers."""
    x, k = s.inputs(2)
    rows, columns = s.sizes(x)[-2:]
    diagonal = s.Unsqueeze(s.Add(s.iota(rows), 0 if k is None else k), [1])
    outside = s.op("Less" if s.attrs.get("upper", 1) else "Greater", s.iota(columns), diagonal)
    return s.And(x, s.Not(outside)) if s.dtype(x) == np.bool_ else s.Where(outside, 0, x)
