"""From opset 18 a reduction's axes are an input. TensorRT 8.6 reads that input only for ReduceSum."""

import numpy as np

from onnxtrt_debug.fixes.lib.rewrite import Blame, Tensor, need, rewrite
from onnxtrt_debug.fixes.lib.site import Site

_ATTRIBUTES = ("keepdims", "noop_with_empty_axes")
_CAUSES = ("wrong-shape", "wrong-values")


def _has_an_axes_input(blame: Blame) -> bool:
    return any(node.op_type.startswith("Reduce") and len(node.input) > 1 for node in blame.nodes)


@rewrite(
    "ReduceMean",
    "ReduceL1",
    "ReduceL2",
    "ReduceSumSquare",
    inputs=2,
    attributes=_ATTRIBUTES,
    causes=_CAUSES,
    suggest_if=_has_an_axes_input,
    order=1,
)
def reduce_by_sum(site: Site) -> Tensor:
    """Uses ReduceSum, whose axes TensorRT 8.6 does not ignore."""
    data, op = site.node.inputs[0], site.node.op
    axes = _axes_of_floats(site)
    terms = site.precise(data)
    if op == "ReduceL1":
        terms = site.Abs(terms)
    elif op in ("ReduceL2", "ReduceSumSquare"):
        terms = site.Mul(terms, terms)
    result = site.ReduceSum(terms, axes, keepdims=site.attrs.get("keepdims", 1))
    if op == "ReduceL2":
        result = site.Sqrt(result)
    elif op == "ReduceMean":
        sizes = site.sizes(data)
        number = site.reshape(site.shape([site.product([sizes[axis] for axis in axes])]), [])
        result = site.Div(result, site.Max(site.cast(number, site.dtype(terms)), 1))
    return site.cast(result, site.dtype(data))


@rewrite(
    "ReduceMax", "ReduceMin", inputs=2, attributes=_ATTRIBUTES, causes=_CAUSES, suggest_if=_has_an_axes_input, order=1
)
def reduce_by_top_k(site: Site) -> Tensor:
    """Uses TopK, because TensorRT 8.6 ignores the axes of ReduceMax and ReduceMin."""
    result, axes = site.node.inputs[0], _axes_of_floats(site)
    if not all(site.dims(result)[axis] for axis in axes):
        site.caution("No axis that it reduces is empty.")
    for axis in axes:
        result, _ = site.TopK(result, np.ones(1, np.int64), axis=axis, largest=site.node.op == "ReduceMax", outputs=2)
    return result if site.attrs.get("keepdims", 1) else site.Squeeze(result, axes)


def _axes_of_floats(site: Site) -> list[int]:
    data, given = site.inputs(2)
    need(given is not None)
    need(site.dtype(data).kind == "f", "it rewrites only reductions of floats")
    axes = site.axes(site.node, site.rank(data))
    need(axes)
    return axes
