"""Reduces a failing region to a 1-minimal group of nodes."""

from collections.abc import Callable, Collection

from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.search import reduce
from onnxtrt_debug.search.identity import Identity, mentioned
from onnxtrt_debug.search.trial import Trial, nearest

_NEIGHBOURHOOD_SIZES = (8, 32, 128, 512)

Likely = Callable[[Trial, list[int]], list[int]]  # those nodes of a failing region that may fail by themselves


def named_in(graph: Graph, message: str, among: Collection[int]) -> list[int]:
    """The nodes that a message names: by their own name first, then by an inner node's or a tensor's."""
    names = mentioned(graph, message)
    if not names:
        return []
    owners: dict[str, int] = {}
    for n in among:
        for node in graph.inner_nodes(graph.nodes[n]):
            owners.update(dict.fromkeys((node.name, *node.output), n))
        owners.update(dict.fromkeys(graph.makes[n], n))
    direct = [n for name in names for n in among if graph.nodes[n].name == name]
    return list(dict.fromkeys(direct + [owners[name] for name in names if name in owners]))


class Isolator:
    """Remembers which prefix was clear of the last failure, so that the next search for it starts after that."""

    def __init__(self, is_black_box: bool, likely: Likely) -> None:
        self._is_black_box = is_black_box  # then messages name no nodes, and a small piece costs as much as a large one
        self._likely = likely
        self._cleared: set[int] = set()
        self._cleared_of: Identity | None = None

    def group(self, trial: Trial, region: list[int]) -> list[int] | None:
        """None if the trial's piece fails, but no set of the region's nodes does."""
        if self._is_black_box:
            return self._by_prefixes(trial, region, [])
        graph = trial.cutter.graph
        piece, verdict = trial.smallest
        named = named_in(graph, verdict.message, piece.nodes)[:3]
        if alone := _first_that_fails_alone(trial, named):
            return alone
        if alone := _first_that_fails_alone(trial, self._likely(trial, region)):
            return alone
        narrowed = _failing_neighbourhood(trial, named, region)
        if narrowed is None:
            narrowed = reduce.narrowed(region, trial.each_fails, trial.oracle.jobs, named)
        if alone := _first_that_fails_alone(trial, self._likely(trial, narrowed)):  # the region may have been too large
            return alone
        may_pass = piece.model is graph.model or verdict.unconfirmed
        if may_pass and len(narrowed) == len(region) and not trial.fails(region):
            return None
        return self._by_prefixes(trial, narrowed, named)

    def _by_prefixes(self, trial: Trial, region: list[int], named: list[int]) -> list[int] | None:
        """The last node that the failure needs ends the shortest failing prefix. The others lie before it."""
        graph, jobs = trial.cutter.graph, trial.oracle.jobs
        passes = 0
        if self._cleared_of == trial.wanted:
            while passes < len(region) - 1 and region[passes] in self._cleared:
                passes += 1
        hints = []
        if named and named[0] in region:
            hints = [region.index(named[0]) + 1, region.index(named[0])]
        size = reduce.boundary(lambda size: region[:size], passes, len(region), trial.each_fails, jobs, hints)
        self._cleared, self._cleared_of = set(region[: size - 1]), trial.wanted
        last = region[size - 1]

        def nearest_first(found: list[int], rest: list[int]) -> list[int]:
            return nearest(graph, found, set(rest))

        group = reduce.partners([last], nearest(graph, [last], self._cleared), trial.each_fails, jobs, nearest_first)
        if not trial.fails(group):
            return None
        group = reduce.one_minimal(group, trial.each_fails, last if self._is_black_box else None, jobs)
        return _or_what_it_takes_along(trial, group)


def _first_that_fails_alone(trial: Trial, nodes: list[int]) -> list[int] | None:
    for n in nodes:
        if trial.fails([n]):
            return _or_what_it_takes_along(trial, [n])
    return None


def _failing_neighbourhood(trial: Trial, named: list[int], region: list[int]) -> list[int] | None:
    """The nodes around the one that TensorRT names, if those fail by themselves."""
    start = [n for n in named if n in region][:1]
    if not start:
        return None
    around = start + nearest(trial.cutter.graph, start, set(region))
    for size in _NEIGHBOURHOOD_SIZES:
        if size < len(region) // 2 and trial.fails(around[:size]):
            return sorted(around[:size])
    return None


def _or_what_it_takes_along(trial: Trial, group: list[int]) -> list[int]:
    """The group, unless the nodes that it takes along fail by themselves; then the fewest of those."""
    graph = trial.cutter.graph
    along = sorted(n for n in trial.cutter.closure(group).difference(group) if graph.ops[n] != "Constant")
    if not along or not trial.fails(along):
        return group
    size = reduce.boundary(lambda size: along[:size], 0, len(along), trial.each_fails)
    last, earlier = along[size - 1], along[: size - 1]
    return reduce.one_minimal(reduce.partners([last], earlier[::-1], trial.each_fails), trial.each_fails)
