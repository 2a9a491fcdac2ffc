"""Known ways for a model to crash or exhaust ONNX's inference or onnxruntime, made quick errors that name the node."""

from collections.abc import Iterable, Iterator, Set
from itertools import count

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper

from onnxtrt_debug.graph import ops, walk
from onnxtrt_debug.graph.index import Graph

MAX_STEPS = 100_000  # of a Loop, times those of the Loops around it
MAX_PARTS = 1 << 16  # of one tensor, through Concats of Concats
STEP_GUARD = "onnxtrt-debug.steps"  # in the message of a run that took more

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
    for node in walk.nested(nodes):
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
    if "Loop" in op_types:
        numbers = count()
        for scope in (model.graph, *model.functions):
            _limit_steps(scope, numbers)
    return None


def _limit_steps(scope: GraphProto | FunctionProto, numbers: Iterator[int], outer: str | None = None) -> None:
    """Gives each Loop's body nodes that fail past MAX_STEPS, by an index out of range."""
    for node in scope.node:
        for body in walk.bodies(node):
            if ops.op_of(node) != "Loop" or not body.input:
                _limit_steps(body, numbers, outer)
                continue
            name = f"{STEP_GUARD}.{next(numbers)}"
            one, limit, own, total, rounds = (f"{name}.{part}" for part in ("one", "limit", "own", "total", "rounds"))
            _limit_steps(body, numbers, total)
            guard = [
                _integers(one, [1]),
                _integers(limit, [MAX_STEPS + 1]),
                _node("Add", body.input[0].name, one, own),
                _node("Mul", own, outer or one, total),
                _node("Div", total, limit, rounds),
                _node("Gather", limit, rounds, name),
            ]
            for added in reversed(guard):
                body.node.insert(0, added)


def _node(op: str, first: str, second: str, output: str) -> NodeProto:
    return helper.make_node(op, [first, second], [output], output)


def _integers(name: str, values: list[int]) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values, np.int64)))
