"""Reduces a failing region to a 1-minimal group of nodes."""

from collections.abc import Collection
from dataclasses import dataclass, field

from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.search import reduce
from onnxtrt_debug.search.identity import Identity, mentioned
from onnxtrt_debug.search.reproduce import Trial, nearest


def named_in(graph: Graph, message: str, among: Collection[int]) -> list[int]:
    """The nodes that a message names: by their own name first, then by an inner node's or a tensor's."""
    names = mentioned(graph, message)
    owners: dict[str, int] = {}
    for n in among if names else ():
        for node in graph.inner_nodes(graph.nodes[n]):
            owners.update(dict.fromkeys((node.name, *node.output), n))
        owners.update(dict.fromkeys(graph.makes[n], n))
    direct = [n for name in names for n in among if graph.nodes[n].name == name]
    return list(dict.fromkeys(direct + [owners[name] for name in names if name in owners]))


@dataclass
class Isolator:
    """Remembers which prefix was clear of the last failure, so that the next search for it starts after that."""

    opaque: bool
    _cleared: set[int] = field(default_factory=set)
    _cleared_of: Identity | None = None

    def group(self, trial: Trial, region: list[int]) -> list[int] | None:
        """None if the trial's piece fails, but no set of the region's nodes does."""
        graph, width = trial.cutter.graph, trial.oracle.jobs
        piece, verdict = trial.best
        named = [] if self.opaque else named_in(graph, verdict.message, piece.nodes)[:3]
        for n in named:
            if trial.faithful([[n]])[0]:
                return _within(trial, [n])
        if not self.opaque:
            if piece.model is graph.model and not trial.faithful([region])[0]:
                return None
            region = _neighbourhood(trial, named, region) or reduce.failing_window(region, trial.faithful, width)
        passes, fails = 0, len(region)
        while self._cleared_of == trial.wanted and passes < fails - 1 and region[passes] in self._cleared:
            passes += 1
        hints = [region.index(n) + step for n in named[:1] if n in region for step in (1, 0)]
        size = reduce.boundary(lambda size: region[:size], passes, fails, trial.faithful, width, hints)
        self._cleared, self._cleared_of = set(region[: size - 1]), trial.wanted
        last = region[size - 1]
        group = reduce.partners([last], nearest(graph, [last], self._cleared), trial.faithful, width)
        if not trial.faithful([group])[0]:
            return None
        return _within(trial, reduce.one_minimal(group, trial.faithful, keep=last if self.opaque else None))


def _neighbourhood(trial: Trial, named: list[int], region: list[int]) -> list[int] | None:
    """The nodes around the one that TensorRT names, if those fail by themselves."""
    start = [n for n in named if n in region][:1]
    around = start + nearest(trial.cutter.graph, start, set(region))
    sizes = (size for size in (8, 32, 128, 512) if start and size < len(region) // 2)
    return next((sorted(around[:size]) for size in sizes if trial.faithful([around[:size]])[0]), None)


def _within(trial: Trial, group: list[int]) -> list[int]:
    """The group, unless what it takes along fails by itself."""
    graph = trial.cutter.graph
    carried = sorted(n for n in trial.cutter.closure(group).difference(group) if graph.ops[n] != "Constant")
    if not carried or not trial.faithful([carried])[0]:
        return group
    size = reduce.boundary(lambda size: carried[:size], 0, len(carried), trial.faithful)
    last = carried[size - 1]
    return reduce.one_minimal(reduce.partners([last], carried[: size - 1][::-1], trial.faithful), trial.faithful)
