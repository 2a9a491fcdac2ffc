"""Finds the nodes that must stay in float32 for a float16 or bfloat16 engine to match the reference."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxtrt_debug import shell
from onnxtrt_debug.backends.oracle import Verdict, ask
from onnxtrt_debug.graph import ops, walk
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.types import infer
from onnxtrt_debug.parity.compare import precision_of
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.search import reduce
from onnxtrt_debug.search.fault import Fault, Reproducer
from onnxtrt_debug.search.identity import identity
from onnxtrt_debug.search.plan import CutPlan
from onnxtrt_debug.text import some

LARGEST_HALF = float(np.finfo(np.float16).max)

_SENSITIVE_OPS = ("Softmax", "Normalization", "Reduce", "Pow", "Sqrt", "Div", "Exp", "Log", "CumSum", "Reciprocal")
_SECONDS_TO_SHRINK = 30  # after this long, the nodes that only lose precision are narrowed no further


class PrecisionFaults(NamedTuple):
    faults: list[Fault]
    float32_nodes: list[int]  # with these in float32, the piece matches


class _Kept(NamedTuple):
    nodes: list[int]
    is_minimal: bool


class _Overflows(NamedTuple):
    nodes: list[int]  # these read or make values beyond float16
    origins: list[int]  # such values start at these


def with_float32(oracle: ParityOracle, nodes: list[int]) -> ParityOracle:
    """The same oracle, with these nodes computed in float32."""
    tensors = frozenset(name for n in nodes for name in oracle.truth.graph.makes[n])
    return replace(oracle, subject=oracle.subject.in_float32(tensors), outcomes={})


def precision_faults(
    oracle: ParityOracle, plan: CutPlan, piece: Piece, nodes: list[int], verdict: Verdict
) -> PrecisionFaults:
    """`piece` holds the `nodes`, is right in float32, and differs in the lower precision with that `verdict`."""
    graph = plan.graph
    too_large = _overflowing_tensors(oracle, plan, piece, [*nodes, *plan.outside])
    overflowing = _touching(plan, nodes, too_large)
    kept, is_minimal = _fewest_in_float32(oracle, piece, nodes, overflowing)
    safer = sorted({*kept, *_along_overflows(plan, too_large, kept, overflowing)})
    held = with_float32(oracle, safer)
    if safer == kept or ask(held, piece).passed:
        kept = safer
    else:
        held = with_float32(oracle, kept)

    def fault(cause: str, culprits: list[int]) -> Fault:
        reproducer = _reproducer(oracle, plan, piece, [culprits[:1], culprits, kept] if is_minimal else [culprits[:1]])
        blamed = dict.fromkeys(culprits, ())
        return Fault(identity(graph, verdict), cause, reproducer.verdict.message, reproducer, blamed)

    faults = []
    origins = _origins(plan, too_large, [n for n in kept if n in overflowing], overflowing)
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
    for note in _notes_on_flags(held, piece):
        faults = [each.with_note(note) for each in faults]
    return PrecisionFaults(faults, kept)


def with_overflows_lowered(oracle: ParityOracle, piece: Piece) -> ParityOracle:
    """The oracle, in which the nodes whose values float16 cannot hold do compute in float16.

    Under the FP16 flag the builder picks each layer's precision by timing. Left to it, an overflow comes and goes.
    """
    if not oracle.subject.picks_precisions:
        return oracle
    return _lowered(oracle, _overflows_in(oracle, piece).nodes)


def notes_on_a_near_miss(oracle: ParityOracle, quick: ParityOracle | None, piece: Piece) -> list[str]:
    """For an engine that matches. There are none unless it does so only because the builder chose float32 somewhere."""
    if not oracle.subject.picks_precisions:
        return []
    overflows = _overflows_in(oracle.at_shapes_of(0), piece)
    if not overflows.nodes:
        return []
    if ask(_lowered((quick or oracle).at_shapes_of(0), overflows.nodes), piece).failure != "mismatch":
        return []
    held = with_float32(oracle, overflows.nodes)
    if not ask(held, piece).passed:
        return []
    origins = [walk.label(oracle.truth.graph.nodes[n]) for n in overflows.origins]
    return [f"Values beyond the range of float16 arise at {some(origins)}.", *_notes_on_flags(held, piece)]


def _overflows_in(oracle: ParityOracle, piece: Piece) -> _Overflows:
    graph = oracle.truth.graph
    plan = CutPlan(graph, oracle.truth.types)
    nodes = [n for n in piece.nodes if graph.ops[n] != "Constant"]
    too_large = _overflowing_tensors(oracle, plan, piece, nodes)
    overflowing = _touching(plan, nodes, too_large)
    return _Overflows(overflowing, _origins(plan, too_large, overflowing, overflowing))


def _lowered(oracle: ParityOracle, nodes: list[int]) -> ParityOracle:
    if not nodes:
        return oracle
    tensors = frozenset(name for n in nodes for name in oracle.truth.graph.makes[n])
    return replace(oracle, subject=oracle.subject.in_float16(tensors), outcomes={})


def _touching(plan: CutPlan, nodes: list[int], tensors: Collection[str]) -> list[int]:
    """The nodes that read or make one of the tensors."""
    return [n for n in nodes if any(name in tensors for name in (*plan.graph.reads[n], *plan.graph.makes[n]))]


def _along_overflows(plan: CutPlan, too_large: Collection[str], needed: list[int], overflowing: list[int]) -> set[int]:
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


def _origins(plan: CutPlan, too_large: Collection[str], needed: list[int], overflowing: list[int]) -> list[int]:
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


def _notes_on_flags(held: ParityOracle, piece: Piece) -> list[str]:
    """The flags that hold in float32 what this oracle does, where the model itself needs no change for that."""
    if held.judged(piece) is not piece.model:
        return []
    flags = ["--fp16" if held.subject.precision == "fp16" else "--bf16", "--noTF32", *ask(held, piece).typing]
    return [f"It matches with these flags of trtexec: {shell.join(flags)}"]


def _overflowing_tensors(oracle: ParityOracle, plan: CutPlan, piece: Piece, nodes: list[int]) -> dict[str, float]:
    """The tensors of these nodes that float16 cannot hold, each with its largest magnitude."""
    if precision_of(piece.model, oracle.subject.precision) != "fp16":
        return {}
    graph = plan.graph
    tensors = dict.fromkeys(name for n in nodes for name in (*graph.reads[n], *graph.makes[n]))
    floats = [name for name in tensors if infer.elem(plan.types.known(name)) in ops.FLOATS]
    return {name: peak for name, peak in oracle.truth.peaks(floats).items() if peak > LARGEST_HALF}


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
            tried[key] = ask(with_float32(oracle, subset), piece).passed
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
