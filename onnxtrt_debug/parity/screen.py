"""Points the search at the nodes that are wrong by themselves, with two engines for all of them.

Each engine holds every second node along a path. So a node there reads true values, and its result is an output.
"""

from onnxtrt_debug.backends.engines import OutsideProfile, RunFailed
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.values import CannotRun
from onnxtrt_debug.parity.compare import differences
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.search.trial import Trial

_FEWEST_NODES = 8  # a binary search among fewer is as quick
_MOST_NODES = 128  # the true values of all their tensors are in memory at once
_MOST_HINTS = 4


class NodeScreen:
    """Its answers are hints: they are not checked for rounding. It looks at each node once."""

    def __init__(self, oracle: ParityOracle) -> None:
        self._oracle = oracle
        self._seen: set[int] = set()
        self._wrong: set[int] = set()

    def likely_culprits(self, trial: Trial, region: list[int]) -> list[int]:
        failing, verdict = trial.smallest
        new = [n for n in region if n not in self._seen]
        if verdict.failure == "mismatch" and _FEWEST_NODES <= len(new) <= _MOST_NODES:
            self._seen.update(new)
            position = self._oracle.outcome(failing).position
            for nodes in filter(None, _by_depth(trial.cutter.graph, new)):
                self._wrong.update(self._differing_nodes(trial.cutter.piece(nodes), position))
        return [n for n in region if n in self._wrong][:_MOST_HINTS]

    def _differing_nodes(self, piece: Piece, position: int) -> list[int]:
        """The makers of the outputs that differ on the sample at this position."""
        truth = self._oracle.truth
        try:
            sample = truth.only(position).of([*piece.inputs, *piece.outputs])[0]
            run, _ = self._oracle.subject.start(piece, [sample])
            got = run(sample)
        except (CannotRun, RunFailed, OutsideProfile):
            return []
        outputs = [name for name in piece.outputs if name in got]
        found = differences(got, sample, outputs, self._oracle.tolerance(piece))
        return [truth.graph.producer[each.output] for each in found if each.status == "mismatch"]


def _by_depth(graph: Graph, nodes: list[int]) -> tuple[list[int], list[int]]:
    """The nodes at an even depth among `nodes`, and those at an odd one."""
    depth: dict[int, int] = {}
    for n in sorted(nodes):
        makers = (graph.producer[name] for name in graph.reads[n] if name in graph.producer)
        depth[n] = max((depth[maker] + 1 for maker in makers if maker in depth), default=0)
    return [n for n in depth if depth[n] % 2 == 0], [n for n in depth if depth[n] % 2 == 1]
