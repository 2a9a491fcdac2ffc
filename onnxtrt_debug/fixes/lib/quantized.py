"""Quantization as float arithmetic, step for step as onnxruntime does it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxtrt_debug.fixes.lib.integers import bounds, widened
from onnxtrt_debug.fixes.lib.rewrite import Node, Tensor, need
from onnxtrt_debug.fixes.lib.site import Site

COST = "The file keeps its 8-bit weights; the engine computes in float and may store them so."


def as_float(site: Site, tensor: Tensor) -> Tensor:
    return widened(site, tensor, np.float32)


def centred(
    site: Site, levels: Tensor, zero: Tensor | None, spread: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """The levels less their zero point, as float32. `spread` lines the zero point up with them."""
    values = as_float(site, levels)
    if zero is None or ((known := site.value(zero)) is not None and not known.astype(np.float32).any()):
        return values
    return site.Sub(values, spread(as_float(site, zero)) if spread else as_float(site, zero))


def levels_of(site: Site, scaled: Tensor, zero: Tensor | None, dtype: np.dtype[Any]) -> Tensor:
    """Rounds, shifts by a float32 zero point and saturates."""
    need("int" in dtype.name, f"it quantizes to {dtype.name}")
    shifted = scaled if zero is None else site.Add(site.Round(scaled), zero)
    return site.cast(site.Clip(site.Round(shifted), *bounds(dtype)), dtype)


def along(site: Site, parameter: Tensor, like: Tensor, axis: int, block: int = 0) -> Tensor:
    """A scale or zero point (per tensor, per axis or per block), made to broadcast."""
    if block:
        return site.Gather(parameter, site.Div(site.iota(site.sizes(like)[axis]), block), axis=axis)
    if site.dims(parameter) in ([], [1]):
        return site.reshape(parameter, []) if site.rank(parameter) else parameter
    rank = site.rank(like)
    return site.reshape(parameter, [-1] + [1] * (rank - 1 - axis % rank))


def per_row(site: Site, parameter: Tensor) -> Tensor:
    return site.reshape(parameter, [-1, 1]) if site.rank(parameter) == 1 and site.dims(parameter) != [1] else parameter


def dynamic_levels(site: Site, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The uint8 levels, the scale and the zero point of DynamicQuantizeLinear."""
    low, high = site.Min(site.ReduceMin(x, keepdims=0), 0), site.Max(site.ReduceMax(x, keepdims=0), 0)
    span = site.Sub(high, low)
    # The scale is 1 where the span is 0. A Where would say that more plainly, but it can crash TensorRT 8.6's builder.
    scale = site.Add(site.Div(span, 255), site.Sub(1, site.Ceil(site.Min(span, 0.5))))
    zero = site.Clip(site.Round(site.Neg(site.Div(low, scale))), 0, 255)
    return levels_of(site, site.Div(x, scale), zero, np.dtype(np.uint8)), scale, site.cast(zero, np.uint8)


def quantize(site: Site, node: Node) -> Tensor:
    x, scale, zero = site.inputs(3, node)

    def spread(parameter: Tensor) -> Tensor:
        return along(site, as_float(site, parameter), x, node.attrs.get("axis", 1), node.attrs.get("block_size", 0))

    scaled = site.Div(as_float(site, x), spread(scale))
    return levels_of(site, scaled, None if zero is None else spread(zero), site.dtype(node.outputs[0]))


def dequantize(site: Site, node: Node, levels: Tensor) -> Tensor:
    x, scale, zero = site.inputs(3, node)

    def spread(parameter: Tensor) -> Tensor:
        return along(site, parameter, x, node.attrs.get("axis", 1), node.attrs.get("block_size", 0))

    return site.cast(
        site.Mul(centred(site, levels, zero, spread), spread(as_float(site, scale))), site.dtype(node.outputs[0])
    )
