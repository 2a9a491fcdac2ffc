"""Finds the nodes that must stay in float32 for a float16 or bfloat16 engine to match the reference."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from onnxtrt_debug.backends.oracle import Verdict, ask
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.parity.overflows import along_overflows, origins_of, overflowing_tensors, touching
from onnxtrt_debug.search import reduce
from onnxtrt_debug.search.fault import Fault, Reproducer
from onnxtrt_debug.search.identity import identity
from onnxtrt_debug.search.plan import CutPlan

_SENSITIVE_OPS = ("Softmax", "Normalization", "Reduce", "Pow", "Sqrt", "Div", "Exp", "Log", "CumSum", "Reciprocal")
_SECONDS_TO_SHRINK = 30  # after this long, the nodes that only lose precision are narrowed no further


class PrecisionFaults(NamedTuple):
    faults: list[Fault]
    float32_nodes: list[int]  # with these in float32, the piece matches
    in_the_segment: list[int]  # the same for its segment, where overflows also pass through other culprits


class _Kept(NamedTuple):
    nodes: list[int]
    is_minimal: bool


class _DoesNotRun(Exception):
    """An experiment gave no results, and so it says nothing about which nodes need float32."""


def with_float32(oracle: ParityOracle, nodes: list[int]) -> ParityOracle:
    """The same oracle, with these nodes computed in float32."""
    tensors = frozenset(name for n in nodes for name in oracle.truth.graph.makes[n])
    return replace(oracle, subject=oracle.subject.in_float32(tensors), outcomes={})


def precision_faults(
    oracle: ParityOracle, plan: CutPlan, piece: Piece, nodes: list[int], verdict: Verdict
) -> PrecisionFaults:
    """`piece` holds the `nodes`, is right in float32, and differs in the lower precision with that `verdict`."""
    graph = plan.graph
    too_large = overflowing_tensors(oracle, plan, piece, [*nodes, *plan.outside])
    overflowing = touching(plan, nodes, too_large)
    try:
        kept, is_minimal = _fewest_in_float32(oracle, piece, nodes, overflowing)
    except _DoesNotRun as error:
        oracle.doubts.append(f"the search stopped, as it does not build or run with nodes held in float32: {error}")
        return PrecisionFaults([], [], [])
    safer = sorted({*kept, *along_overflows(plan, too_large, kept, overflowing)})
    if safer != kept and ask(with_float32(oracle, safer), piece).passed:
        kept = safer

    def fault(cause: str, culprits: list[int]) -> Fault:
        reproducer = _reproducer(oracle, plan, piece, [culprits[:1], culprits, kept] if is_minimal else [culprits[:1]])
        blamed = dict.fromkeys(culprits, ())
        return Fault(identity(graph, verdict), cause, reproducer.verdict.message, reproducer, blamed)

    faults = []
    origins = origins_of(plan, too_large, [n for n in kept if n in overflowing], overflowing)
    if origins:
        peak = max(too_large.get(name, 0) for n in origins for name in (*graph.reads[n], *graph.makes[n]))
        context = frozenset(kept).intersection(overflowing).difference(origins)
        overflow = replace(fault("fp16-overflow", origins), context=context)
        faults.append(overflow.with_note(f"In float32 the values reach {peak:.3g}."))
    inexact = [n for n in kept if n not in overflowing and graph.ops[n] != "Cast"]
    if not origins and not inexact:
        inexact = kept
    if inexact:
        loss = fault("precision-loss", inexact)
        if not is_minimal:
            if origins:
                loss = replace(loss, message="With the overflow cured, the results are still beyond the tolerance.")
            loss = replace(loss, nodes={}).with_note(
                f"{_SECONDS_TO_SHRINK} s did not narrow the loss to a few nodes, so none is blamed."
            )
        faults.append(loss)
    with_culprits = touching(plan, [*nodes, *plan.outside], too_large)
    in_the_segment = sorted({*kept, *along_overflows(plan, too_large, kept, with_culprits)})
    return PrecisionFaults(faults, kept, in_the_segment)


def _reproducer(oracle: ParityOracle, plan: CutPlan, whole: Piece, candidates: list[list[int]]) -> Reproducer:
    """The first of the sets of nodes that differs by itself, or else the whole piece."""
    cutter = plan.cutter()
    pieces = (cutter.piece(nodes) for nodes in candidates)
    piece = next((each for each in pieces if ask(oracle, each).failure == "mismatch"), whole)
    return Reproducer(piece, oracle.judged(piece), ask(oracle, piece), minimal=plan.graph.working(piece.nodes) == 1)


def _fewest_in_float32(oracle: ParityOracle, piece: Piece, nodes: list[int], overflowing: list[int]) -> _Kept:
    """A small set of nodes that restores parity. The overflows are settled first, as time may not last for the rest."""
    graph = oracle.truth.graph
    deadline = time.monotonic() + _SECONDS_TO_SHRINK
    tried: dict[frozenset[int], bool] = {frozenset(): False, frozenset(nodes): True}

    def cures(subset: list[int]) -> bool:
        key = frozenset(subset)
        if key not in tried:
            verdict = ask(with_float32(oracle, subset), piece)
            if verdict.failure not in (None, "mismatch"):
                raise _DoesNotRun(verdict.message)
            tried[key] = verdict.passed
        return tried[key]

    def has_time() -> bool:
        return time.monotonic() < deadline

    def fewest(candidates: list[int], beside: list[int], may_go_on: Callable[[], bool]) -> list[int]:
        def each_cures(subsets: list[list[int]]) -> list[bool]:
            return [may_go_on() and cures([*beside, *subset]) for subset in subsets]

        if not candidates or cures(beside):
            return []
        enough = reduce.boundary(lambda size: candidates[:size], 0, len(candidates), each_cures)
        return reduce.by_chunks(candidates[:enough], each_cures, may_go_on)

    others = [] if cures(overflowing) else [n for n in nodes if n not in overflowing]
    others.sort(key=lambda n: not any(word in graph.ops[n] for word in _SENSITIVE_OPS))
    needed = fewest(overflowing, others, lambda: True)
    if not others:
        return _Kept(sorted(needed), is_minimal=True)
    inexact = fewest(others, needed, has_time) if has_time() else others
    return _Kept(sorted([*needed, *inexact]), has_time())
