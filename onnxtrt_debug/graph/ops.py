"""Facts about ONNX ops and types that several parts rely on."""

from onnx import NodeProto, TensorProto

MAX_RANK = 8  # TensorRT's Dims::MAX_DIMS

FLOATS = frozenset({TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE})
INTEGERS = frozenset({TensorProto.INT32, TensorProto.INT64})
EDGE_TYPES = FLOATS | INTEGERS | {TensorProto.BOOL}  # what any layer can read from an engine's input

RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
QUANTIZERS = frozenset({"QuantizeLinear", "DequantizeLinear"})
SHAPE_READERS = frozenset({"Shape", "Size"})

# Ops whose output size depends on the values of their data.
DATA_DEPENDENT = frozenset({"NonZero", "NonMaxSuppression", "Unique", "Compress"})

# Ops that TensorRT never evaluates on the host, so a chain of shape arithmetic ends at them.
DEVICE_ONLY = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN"})

# Ops that pass on the values of their first input, rearranged.
MOVERS = frozenset(
    {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)

_REDUCERS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

# The inputs, by position, whose values decide the shape of a node's output.
_SHAPE_OPERANDS: dict[str, tuple[int, ...]] = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "MaxUnpool": (2,),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
    **{f"Reduce{kind}": (1,) for kind in _REDUCERS},
}

# More inputs whose values, and not only whose types, the parser looks at.
_VALUE_OPERANDS: dict[str, tuple[int, ...]] = {
    "CumSum": (1,),
    "DequantizeLinear": (1, 2),
    "Dropout": (1, 2),
    "If": (0,),
    "Loop": (0, 1),
    "NonMaxSuppression": (2, 3, 4),
    "QuantizeLinear": (1, 2),
    "Trilu": (1,),
}


def op_of(node: NodeProto) -> str:
    """The op's name, qualified where it is not one of ONNX's own."""
    return str(node.op_type) if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}"


def shape_operands(node: NodeProto) -> list[str]:
    return _at(node, _SHAPE_OPERANDS.get(node.op_type, ()))


def value_operands(node: NodeProto) -> list[str]:
    return shape_operands(node) + _at(node, _VALUE_OPERANDS.get(node.op_type, ()))


def _at(node: NodeProto, positions: tuple[int, ...]) -> list[str]:
    return [node.input[i] for i in positions if i < len(node.input) and node.input[i]]
