"""What the search hands back."""

from dataclasses import dataclass, field

from onnx import ModelProto

from onnxtrt_debug.backends.oracle import Verdict
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.search.identity import Identity


@dataclass
class Reproducer:
    piece: Piece
    model: ModelProto  # as it was judged
    verdict: Verdict
    minimal: bool = True


@dataclass
class Fault:
    """Nodes that fail alike."""

    identity: Identity
    cause: str
    message: str
    reproducer: Reproducer
    nodes: dict[int, list[str]] = field(default_factory=dict)  # each with the names of the inner nodes at fault
    context: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    cured_by_folding: bool = False
    cured_by_cut: bool = False
    flaky: bool = False

    def add_inner(self, n: int, names: list[str]) -> None:
        self.nodes[n] = list(dict.fromkeys([*self.nodes.get(n, ()), *names]))
