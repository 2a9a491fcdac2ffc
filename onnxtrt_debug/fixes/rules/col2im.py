"""Col2Im, which sums patches back into an image."""

import math

import numpy as np

from onnxtrt_debug.fixes.rewrite import Tensor, need, rewrite
from onnxtrt_debug.fixes.site import Site
from onnxtrt_debug.fixes.spelling import is_tensor


@rewrite("Col2Im")
def col2im(s: Site) -> Tensor:
    """Lays patches side by side by reshaping, or sums overlapping ones by a ConvTranspose."""
    x, image, block = s.inputs(3)
    kernel = s.known(block).tolist()
    n, area = len(kernel), math.prod(kernel)
    strides, dilations = (s.attrs.get(name) or [1] * n for name in ("strides", "dilations"))
    pads = s.attrs.get("pads") or [0] * 2 * n
    known = s.value(image)
    image = image if known is None else s.constant(known)
    spare = np.add(pads[:n], pads[n:]) - np.multiply(dilations, np.subtract(kernel, 1)) - 1
    if known is None:
        grid = [s.Gather(s.Add(s.Div(s.Add(image, spare), strides), 1), [i]) for i in range(n)]
    else:
        grid = ((known + spare) // strides + 1).tolist()
    batch, depth, _ = s.sizes(x)
    channels = s.Div(depth, area) if is_tensor(depth) else depth // area
    if strides == kernel and set(dilations) == {1} and n <= 3:
        perm = [0, 1, *(axis for i in range(n) for axis in (2 + n + i, 2 + i))]
        tiles = s.Transpose(s.reshape(x, [batch, channels, *kernel, *grid]), perm=perm)
        whole = s.reshape(tiles, [batch, channels, *(s.product(pair) for pair in zip(grid, kernel, strict=True))])
    else:
        need(n <= 3, "it has more than three image axes")
        picks = np.eye(area, dtype=s.dtype(x)).reshape(area, 1, *kernel)
        patches = s.reshape(x, [s.product([batch, channels]), area, *grid])
        summed = s.ConvTranspose(patches, picks, strides=strides, dilations=dilations)
        whole = s.reshape(summed, [batch, channels, *s.sizes(summed)[2:]])
    if known is not None and not any(pads) and s.dims(whole)[2:] == known.tolist():
        return whole
    whole = s.Pad(whole, [0] * (n + 4) + strides)  # the last patch may end short of the edge
    return s.Slice(whole, pads[:n], s.Add(image, pads[:n]), list(range(2, 2 + n)))
