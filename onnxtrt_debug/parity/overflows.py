"""The tensors whose true values float16 cannot hold: where they start, and which nodes they pass through."""

from collections.abc import Collection

import numpy as np

from onnxtrt_debug.graph import ops
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.types import infer
from onnxtrt_debug.parity.compare import precision_of
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.search.plan import CutPlan

LARGEST_HALF = float(np.finfo(np.float16).max)


def overflowing_tensors(oracle: ParityOracle, plan: CutPlan, piece: Piece, nodes: list[int]) -> dict[str, float]:
    """The tensors of these nodes that float16 cannot hold, each with its largest magnitude."""
    if precision_of(piece.model, oracle.subject.precision) != "fp16":
        return {}
    graph = plan.graph
    tensors = dict.fromkeys(name for n in nodes for name in (*graph.reads[n], *graph.makes[n]))
    floats = [name for name in tensors if infer.elem(plan.types.known(name)) in ops.FLOATS]
    return {name: peak for name, peak in oracle.truth.peaks(floats).items() if peak > LARGEST_HALF}


def touching(plan: CutPlan, nodes: list[int], tensors: Collection[str]) -> list[int]:
    """The nodes that read or make one of the tensors."""
    return [n for n in nodes if any(name in tensors for name in (*plan.graph.reads[n], *plan.graph.makes[n]))]


def along_overflows(plan: CutPlan, too_large: Collection[str], needed: list[int], overflowing: list[int]) -> set[int]:
    """The nodes that tensors beyond float16 link to the `needed` ones.

    One of them may pass unheld, because the builder fused it with a held one. The next build need not do so.
    """
    graph = plan.graph
    linked: set[int] = set()
    pending = list(needed)
    while pending:
        n = pending.pop()
        if n in overflowing and n not in linked:
            linked.add(n)
            for name in (*graph.reads[n], *graph.makes[n]):
                if name in too_large and name in graph.producer:
                    pending += [graph.producer[name], *graph.readers.get(name, ())]
    return linked


def origins_of(plan: CutPlan, too_large: Collection[str], needed: list[int], overflowing: list[int]) -> list[int]:
    """The nodes at which the overflows in `needed` start. One may pass through culprits that are cut out."""
    graph = plan.graph

    def makers(n: int) -> set[int]:
        return {graph.producer[name] for name in graph.reads[n] if name in too_large and name in graph.producer}

    on_a_path = set(needed)
    pending = [maker for n in needed for maker in makers(n) if maker in plan.outside]
    while pending:
        n = pending.pop()
        if n not in on_a_path:
            on_a_path.add(n)
            pending += [maker for maker in makers(n) if maker in plan.outside or maker in overflowing]
    starts = [n for n in sorted(on_a_path) if makers(n).isdisjoint(on_a_path)]
    return [n for n in starts if n not in plan.outside] or needed
