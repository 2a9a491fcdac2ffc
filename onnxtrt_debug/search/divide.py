"""Finds a cut between nodes that fail only together, so that all of them can stay in TensorRT."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from onnxtrt_debug.backends.oracle import ask_all
from onnxtrt_debug.search.identity import fails_as
from onnxtrt_debug.search.partition import Split
from onnxtrt_debug.search.reproduce import Trial, nearest

_MOST_CUTS_TRIED = 12

Pairs = set[tuple[int, int]]  # of each, the second node comes in a later segment than the first


def curing_cut(
    split: Split, skipped: Collection[int], trial: Trial, group: list[int], sources: list[int], culprit: int
) -> Pairs | None:
    """A cut after which each side of the failing nodes passes. `sources` are those of their data-dependent sizes."""
    nodes = trial.cutter.closure(group)
    for pairs in _cuts(split, group, set(trial.best[0].nodes), sources, culprit):
        if pairs <= split.apart:
            continue
        divided = replace(split, apart=split.apart | pairs)
        cutter, levels = divided.cutter(skipped), divided.levels(())
        sides: dict[int, set[int]] = {}
        for n in {*group, *(nodes & cutter.barred), *(second for _, second in pairs if second in nodes)}:
            sides.setdefault(levels[n], set()).add(n)
        verdicts = ask_all(trial.oracle, [cutter.piece(side) for side in sides.values()]) if len(sides) > 1 else []
        # A cut at a source serves every reader at once, so it is worth making even if another fault remains.
        at_source = next(iter(pairs))[0] in sources
        if verdicts and all(v.passed or (at_source and not fails_as(split.graph, v, trial.wanted)) for v in verdicts):
            return pairs
    return None


def _cuts(split: Split, group: list[int], members: set[int], sources: list[int], culprit: int) -> Iterator[Pairs]:
    """Cuts worth a try: after the source of a data-dependent size, then from the culprit outwards."""
    graph, edges = split.graph, split.edges
    computed = members - split.cutter().constant if len(group) > 1 else set(group)
    firsts = [*sources, *nearest(graph, [culprit], computed), culprit]
    for first in list(dict.fromkeys(firsts))[:_MOST_CUTS_TRIED]:
        if not all(map(edges.can_cross, graph.makes[first])):
            continue
        readers = {r for name in graph.makes[first] for r in graph.readers.get(name, ())}
        seconds = readers if first in sources else readers & members or {n for n in group if n > first}
        if seconds & members:
            yield {(first, second) for second in seconds}
