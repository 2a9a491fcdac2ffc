"""What would crash or hang ONNX's inference or onnxruntime, and with them our process, is made an error instead."""

from collections.abc import Iterable, Iterator, Set
from itertools import count

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from onnxtrt_debug.graph import ops, walk
from onnxtrt_debug.graph.index import Graph, constant_of

MAX_STEPS = 100_000  # of one Loop
MAX_PARTS = 1 << 16  # of one tensor, through Concats of Concats
STEP_GUARD = "onnxtrt-debug.steps"  # in the message of a run that took more

# The inputs, by position, whose first element is read before anything checks that there is one.
_SCALARS = {"Loop": (0, 1), "SequenceAt": (1,), "SequenceErase": (1,), "SequenceInsert": (2,)}

# The attributes that are used unchecked as an index, a divisor or a count, with their least and greatest value.
_POSITIVE = (1, 2**31 - 1)
_WINDOW = dict.fromkeys(("dilations", "group", "kernel_shape", "strides"), _POSITIVE)
_BOUNDS: dict[str, dict[str, tuple[int, int]]] = {
    "GatherND": {"batch_dims": (0, 64)},
    "Scan": {"num_scan_inputs": (1, 1 << 16)},
    "Split": {"num_outputs": (1, 1 << 16)},
    **{op: {"blocksize": (1, 1 << 15)} for op in ("DepthToSpace", "SpaceToDepth")},
    **dict.fromkeys(("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool"), _WINDOW),
}
_KEEP_VALUES = frozenset({"Add", "Cast", "Mul", "Squeeze", "Sub", "Unsqueeze"})  # inference follows them through these
HOLDERS = frozenset({"If", "Loop", "Scan", "SequenceMap"})  # the ops that have bodies


def out_of_bounds(node: NodeProto) -> str | None:
    """Says which of the node's own attributes has a value that no library may be given."""
    if (bounds := _BOUNDS.get(node.op_type)) is None or node.domain not in ("", "ai.onnx"):
        return None
    for attribute in node.attribute:
        if attribute.name in bounds and not attribute.ref_attr_name:
            low, high = bounds[attribute.name]
            for value in [attribute.i] if attribute.type == AttributeProto.INT else attribute.ints:
                if not low <= value <= high:
                    return f"{attribute.name} of {node.op_type} is {value}, and must be from {low} to {high:,}"
    return None


def unsafe_nodes(graph: Graph) -> set[int]:
    """The top-level nodes that have such an attribute, or hold a node that does."""
    return {
        n
        for n, op in enumerate(graph.ops)
        if (op in _BOUNDS and out_of_bounds(graph.nodes[n]))
        or ((op in HOLDERS or graph.functions) and any(map(out_of_bounds, graph.inner_nodes(graph.nodes[n]))))
    }


def values_multiply(nodes: Iterable[NodeProto]) -> bool:
    """Whether Concats of Concats would give inference more values to follow than it has memory for."""
    parts: dict[str, int] = {}
    for node in nodes:
        if (op := node.op_type) == "Concat":
            number = sum(parts.get(name, 1) for name in node.input)
            if number > MAX_PARTS:
                return True
            parts.update(dict.fromkeys(node.output, number))
        elif parts and op in _KEEP_VALUES and (known := [parts[name] for name in node.input if name in parts]):
            parts.update(dict.fromkeys(node.output, max(known)))
    return False


def defuse(model: ModelProto, op_types: Set[str]) -> str | None:
    """Adds guards to a model that has nodes of these types, or says why it must not be run at all."""
    if "Concat" in op_types and values_multiply(model.graph.node):
        return f"its Concats join more than {MAX_PARTS:,} parts into one tensor"
    if not op_types.isdisjoint(_SCALARS):
        numbers = count()
        for scope in (model.graph, *model.functions):
            _guard(scope, numbers)
    return _overflowing_division(model) if "Div" in op_types else None


def _guard(scope: GraphProto | FunctionProto, numbers: Iterator[int]) -> None:
    for at in reversed(range(len(scope.node))):
        node = scope.node[at]
        for body in walk.bodies(node):
            _guard(body, numbers)
            if ops.op_of(node) == "Loop" and body.input and body.output:
                body.node.extend(_as_scalar(body.output[0].name, next(numbers)))
                body.node.extend(_step_limit(body.input[0].name, f"{STEP_GUARD}.{next(numbers)}"))
        added = []
        for i in _SCALARS.get(ops.op_of(node), ()):
            if i < len(node.input) and node.input[i]:
                added += _as_scalar(node.input[i], next(numbers))
                node.input[i] = added[-1].output[0]
        for guard in reversed(added):
            scope.node.insert(at, guard)


def _as_scalar(tensor: str, number: int) -> list[NodeProto]:
    """Nodes that fail unless the tensor has one element."""
    name = f"onnxtrt-debug.scalar.{number}"
    return [_integers(f"{name}.shape", []), _node("Reshape", tensor, f"{name}.shape", name)]


def _step_limit(step: str, name: str) -> list[NodeProto]:
    """Nodes that fail at step MAX_STEPS, by an index out of range."""
    limit, rounds = f"{name}.limit", f"{name}.rounds"
    return [_integers(limit, [MAX_STEPS]), _node("Div", step, limit, rounds), _node("Gather", limit, rounds, name)]


def _node(op: str, first: str, second: str, output: str) -> NodeProto:
    return helper.make_node(op, [first, second], [output], output)


def _integers(name: str, values: list[int]) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values, np.int64)))


def _overflowing_division(model: ModelProto) -> str | None:
    """The lowest integer over -1 is a fault of the processor."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    makers = {name: node for node in model.graph.node if node.op_type == "Constant" for name in node.output}

    def holds(name: str, lowest: bool) -> bool:
        tensor = constant_of(makers[name]) if name in makers else stored.get(name)
        if tensor is None or tensor.data_type not in ops.INTEGERS or tensor.data_location == TensorProto.EXTERNAL:
            return False
        values = numpy_helper.to_array(tensor)
        return bool((values == (np.iinfo(values.dtype).min if lowest else -1)).any())

    for node in model.graph.node:
        if (
            node.op_type == "Div"
            and len(node.input) == 2
            and holds(node.input[0], True)
            and holds(node.input[1], False)
        ):
            return f"<{walk.label(node)}> divides the lowest integer by -1"
    return None
