"""Products of quantized integers. They are scaled afterwards, so that the sums stay exact."""

import numpy as np
from onnx import TensorProto

from onnxtrt_debug.fixes.integers import bounds
from onnxtrt_debug.fixes.quantized import COST, dynamic_levels, integer_conv, integer_matmul
from onnxtrt_debug.fixes.rewrite import Tensor, rewrite
from onnxtrt_debug.fixes.site import Site


@rewrite("MatMulInteger", "ConvInteger", note=COST)
def integer_product(s: Site) -> Tensor:
    """Multiplies the integer values in float."""
    product = (integer_matmul if s.node.op == "MatMulInteger" else integer_conv)(s, *s.inputs(4))
    if not _sums_fit(s):
        s.caution("Its weights may let a sum pass 2^24, where float32 rounds it.")
    for cast in s.node.outputs[0].outputs:
        if cast.op == "Cast" and cast.attrs["to"] == TensorProto.FLOAT:
            s.replace(cast, product)
    return s.cast(product, np.int32)


def _sums_fit(s: Site) -> bool:
    """Whether the weights prove that no input takes a sum past 2**24."""
    x, w, *zeros = s.inputs(4)
    (low, high), weights = bounds(s.dtype(x)), s.value(w)
    x_zero, w_zero = (np.zeros(()) if zero is None else s.value(zero) for zero in zeros)
    if weights is None or w_zero is None:
        return False
    columns = weights.reshape(len(weights), -1).T if s.node.op == "ConvInteger" else weights
    sums = np.abs(columns - w_zero.astype(np.float32)).sum(-2 if columns.ndim > 1 else 0)
    reach = high - low if x_zero is None else max(high - int(x_zero.min()), int(x_zero.max()) - low)
    return bool(reach * float(sums.max(initial=0)) <= 2**24)


@rewrite("com.microsoft::MatMulIntegerToFloat", "com.microsoft::DynamicQuantizeMatMul", note=COST)
def fused_integer_product(s: Site) -> Tensor:
    """Multiplies the integer values in float, then scales them."""
    if s.node.op == "DynamicQuantizeMatMul":
        x, b, b_scale, b_zero, bias = s.inputs(5)
        a, a_scale, a_zero = dynamic_levels(s, x)
    else:
        a, b, a_scale, b_scale, a_zero, b_zero, bias = s.inputs(7)
    scale = s.Mul(s.cast(a_scale, np.float32), s.cast(b_scale, np.float32))
    result = s.cast(s.Mul(integer_matmul(s, a, b, a_zero, b_zero), scale), s.dtype(b_scale))
    return result if bias is None else s.Add(result, bias)
