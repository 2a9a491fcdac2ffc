"""Follows a parse fault into the bodies and functions of its node, where the parser shows only the first."""

from collections.abc import Iterator
from dataclasses import replace

from onnxtrt_debug.graph import infer, walk
from onnxtrt_debug.graph.bodies import opened
from onnxtrt_debug.graph.edges import Edges
from onnxtrt_debug.graph.fold import Folder
from onnxtrt_debug.graph.samples import Sampler
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.search.fault import Fault
from onnxtrt_debug.search.parse import INTRINSIC, ParseSearch

# A body cut out of its node has new inputs and outputs, which causes none of these.
_OWN = INTRINSIC | {"unsupported-dtype", "limit-exceeded"}


def look_inside(search: ParseSearch) -> None:
    """Adds every inner node at fault to the search's faults, and makes their reproducers that small."""
    graph = search.original
    refined: set[int] = set()
    for n in sorted(search.blamed):
        if not graph.inner_nodes(graph.nodes[n]):
            continue
        cured = n in search.cured
        for found, names in _inner_faults(search, n):
            fault = search.faults.get((found.identity, cured))
            if fault is None or n not in fault.nodes:
                if found.cause not in _OWN or cured:
                    continue
                fault = search.faults.setdefault(
                    (found.identity, cured), replace(found, nodes={}, context=set(), cured_by_folding=False)
                )
            inner = fault.nodes.setdefault(n, [])
            inner += [name for name in names if name not in inner]
            if id(fault) not in refined:
                refined.add(id(fault))
                fault.reproducer, fault.context = found.reproducer, set()
            search.tell(fault)


def _inner_faults(search: ParseSearch, n: int) -> Iterator[tuple[Fault, list[str]]]:
    graph, edges = search.original, search.edges
    carried = Cutter(graph, edges).closure([n]) - {n}
    own = {walk.label(node) for node in graph.inner_nodes(graph.nodes[n])}
    for body in opened(graph, n, carried, edges.input_type, _live_branch(search, n)):
        types = infer.infer(body)
        inside = ParseSearch(
            body, Edges(body, types, Sampler(body, types, {}), may_run=False), search.oracle, (), lambda fault: None
        )
        inside.run()
        look_inside(inside)
        for fault in inside.faults.values():
            names = [
                name for m, inner in fault.nodes.items() for name in inner or [walk.label(body.nodes[m])] if name in own
            ]
            edge_only = "importInput" in fault.message and not any(name in graph.inputs for name in graph.reads[n])
            if names and not edge_only:
                yield fault, names


def _live_branch(search: ParseSearch, n: int) -> str | None:
    """The one branch that TensorRT imports, where an If's condition is a constant."""
    graph = search.original
    if graph.ops[n] != "If" or not graph.nodes[n].input:
        return None
    condition = graph.nodes[n].input[0]
    folded = graph.edited({}, Folder(graph, search.edges.static).values([condition]))
    value = folded.value(condition)
    return None if value is None else "then_branch" if value.any() else "else_branch"
