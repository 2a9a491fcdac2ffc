"""Shrinks a failing piece to a reproducer."""

from collections import deque
from collections.abc import Collection, Iterable

from onnxtrt_debug.backends.oracle import Oracle, OutOfTime, Verdict, ask_all
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.search import reduce
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.search.fault import Reproducer
from onnxtrt_debug.search.identity import Identity, fails_as

_MOST_CONSTANT_NODES = 4
_NEAR = 64  # nodes; a failure seldom needs any farther away, and a probe of them is quick


class Trial:
    """Tests sets of nodes for one failure, and remembers the smallest that showed it."""

    def __init__(self, oracle: Oracle, cutter: Cutter, wanted: Identity, piece: Piece, verdict: Verdict) -> None:
        self.oracle, self.cutter, self.wanted = oracle, cutter, wanted
        self.best = (piece, verdict)
        self._known: dict[tuple[frozenset[int], bool], tuple[Piece, Verdict] | None] = {}

    def faithful(self, subsets: list[list[int]]) -> list[bool]:
        return self._test(subsets, carry=True)

    def bare(self, subsets: list[list[int]]) -> list[bool]:
        """With nothing taken along but constants."""
        return self._test([list(self._with_constants(subset)) for subset in subsets], carry=False)

    def _with_constants(self, nodes: list[int]) -> set[int]:
        """A computed constant stays one, since an input in its place is another model; unless that takes many nodes."""
        cutter, graph = self.cutter, self.cutter.graph
        members = cutter.closure(nodes, lambda name: graph.producer[name] in cutter.constant)
        if graph.working(members.difference(nodes)) <= _MOST_CONSTANT_NODES:
            return members
        return cutter.closure(nodes, lambda name: graph.literal(name) is not None)

    def _test(self, subsets: list[list[int]], carry: bool) -> list[bool]:
        keys = [(frozenset(subset), carry) for subset in subsets]
        new = [key for key in keys if key not in self._known]
        pieces = [self.cutter.piece(set(nodes), carry) for nodes, _ in new]
        for key, piece, verdict in zip(new, pieces, ask_all(self.oracle, pieces), strict=True):
            self._known[key] = (piece, verdict) if fails_as(self.cutter.graph, verdict, self.wanted) else None
        for key in keys:
            if (failed := self._known[key]) and len(failed[0].nodes) <= len(self.best[0].nodes):
                self.best = failed
        return [self._known[key] is not None for key in keys]

    def reproducer(self, minimal: bool = True) -> Reproducer:
        return Reproducer(self.best[0], self.oracle.judged(self.best[0]), self.best[1], minimal)

    def shrunk(self, needed: list[int], *wider: Iterable[int]) -> Reproducer:
        """A 1-minimal reproducer that holds `needed`, from the first of the wider sets that fails the same way."""
        graph = self.cutter.graph
        try:
            for extra in ((), *wider):
                rest = nearest(graph, needed, {n for n in extra if graph.ops[n] != "Constant"})
                if len(rest) > 4 * _NEAR and self.bare([needed + rest[:_NEAR]])[0]:
                    rest = rest[:_NEAR]
                if self.bare([needed + rest])[0]:
                    kept = reduce.partners(needed, rest, self.bare, self.oracle.jobs)
                    kept = reduce.one_minimal(kept, self.bare, keep=needed[0])
                    self.best = self._known[frozenset(self._with_constants(kept)), False] or self.best
                    break
        except OutOfTime:
            return self.reproducer(minimal=False)
        return self.reproducer()


def nearest(graph: Graph, start: Collection[int], among: Collection[int]) -> list[int]:
    """The nodes of `among`, by their distance from `start` along tensors; those with no path there come last."""
    seen, order, queue = set(start), [], deque(start)
    tensors: set[str] = set()
    while queue:
        n = queue.popleft()
        for name in (*graph.reads[n], *graph.makes[n]):
            if name in tensors or graph.is_stored(name):
                continue
            tensors.add(name)
            for other in (graph.producer.get(name, n), *graph.readers.get(name, ())):
                if other not in seen and other in among:
                    seen.add(other)
                    order.append(other)
                    queue.append(other)
    return order + sorted((n for n in among if n not in seen), reverse=True)
