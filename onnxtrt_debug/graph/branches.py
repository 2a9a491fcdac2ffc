"""Makes a model smaller by dropping results of an If or a Loop, with all that only they need."""

from collections.abc import Collection, Iterable
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, helper

from onnxtrt_debug.graph import walk


def with_results(model: ModelProto, output: str, kept: Collection[int]) -> ModelProto | None:
    """The node that makes `output` keeps only its results at these positions. None if a node reads another of them."""
    smaller = ModelProto()
    smaller.CopyFrom(model)
    graph = smaller.graph
    node = next(node for node in graph.node if output in node.output)
    dropped = {name for position, name in enumerate(node.output) if position not in kept}
    if any(not dropped.isdisjoint(walk.reads(other)) for other in graph.node):
        return None
    positions = [position for position in range(len(node.output)) if position not in kept]
    _delete(node.output, positions)
    for body in walk.bodies(node):
        if node.op_type == "Loop":
            _stop_carrying(node, body, positions)
        else:
            _delete(body.output, positions)
        _drop_unused(body)
    _delete(graph.output, (position for position, value in enumerate(graph.output) if value.name in dropped))
    read = _drop_unused(graph)
    _delete(graph.input, (position for position, value in enumerate(graph.input) if value.name not in read))
    return smaller if graph.output else None


def with_one_output(branch: GraphProto, position: int) -> GraphProto:
    """A copy of an If's branch that computes only this output."""
    smaller = GraphProto()
    smaller.CopyFrom(branch)
    _delete(smaller.output, (other for other in range(len(branch.output)) if other != position))
    _drop_unused(smaller)
    return smaller


def _stop_carrying(loop: NodeProto, body: GraphProto, results: Collection[int]) -> None:
    """Drops these results of a Loop. Where one is a state, the body reads that state's first value at every step."""
    inputs = [2 + result for result in results if 2 + result < len(loop.input)]  # after the count and the condition
    for position in inputs:
        body.node.insert(0, helper.make_node("Identity", [loop.input[position]], [body.input[position].name]))
    _delete(loop.input, inputs)
    _delete(body.input, inputs)
    _delete(body.output, (1 + result for result in results))  # after the condition


def _drop_unused(graph: GraphProto) -> set[str]:
    """Drops the nodes and weights that no output needs, and returns the names that are still read."""
    needed = {value.name for value in graph.output}
    unused = []
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if needed.isdisjoint(node.output):
            unused.append(position)
        else:
            needed.update(walk.reads(node))
    _delete(graph.node, unused)
    _delete(graph.initializer, (i for i, tensor in enumerate(graph.initializer) if tensor.name not in needed))
    _delete(graph.value_info, (i for i, value in enumerate(graph.value_info) if value.name not in needed))
    return needed


def _delete(items: Any, positions: Iterable[int]) -> None:
    for position in sorted(positions, reverse=True):
        del items[position]
