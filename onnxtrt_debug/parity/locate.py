"""Finds every node that makes an engine differ from the reference.

An engine in float16 or bfloat16 is first searched with every node held in float32, which shows the nodes that are
wrong in any precision. If the rest still differs after that, `low_precision.py` finds what the precision spoils.
"""

from collections.abc import Callable
from typing import NamedTuple

from onnxtrt_debug.backends.oracle import Verdict, ask
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.types.typed_piece import typed_cut
from onnxtrt_debug.graph.values import CannotRun
from onnxtrt_debug.parity.compare import precision_of
from onnxtrt_debug.parity.low_precision import precision_faults, with_float32
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.parity.overflows import LARGEST_HALF
from onnxtrt_debug.parity.precision_flag import note_on_flags, with_overflows_lowered
from onnxtrt_debug.parity.screen import NodeScreen
from onnxtrt_debug.search.blind.method import BlindMethod
from onnxtrt_debug.search.fault import Fault
from onnxtrt_debug.search.loop import search
from onnxtrt_debug.search.plan import CutPlan

TellWithOracle = Callable[[Fault, ParityOracle], None]  # a fault, and the oracle that showed it


class QuickResult(NamedTuple):
    float32_nodes: list[int] | None  # as `locate` returns them


def locate_quickly(
    oracle: ParityOracle, quick: ParityOracle | None, segment: Piece, verdict: Verdict, tell: TellWithOracle
) -> list[int] | None:
    """As `locate`, by the `quick` oracle if that is enough."""
    result = locate_by_quick_oracle(oracle, quick, segment, verdict, tell)
    return locate(oracle, segment, verdict, tell) if result is None else result.float32_nodes


def locate_by_quick_oracle(
    oracle: ParityOracle, quick: ParityOracle | None, segment: Piece, verdict: Verdict, tell: TellWithOracle
) -> QuickResult | None:
    """None, and nothing is told, unless the failure shows there and `oracle` fails each reproducer too."""
    found: list[tuple[Fault, ParityOracle]] = []
    try:
        if quick is None:
            return None
        hint = ask(with_overflows_lowered(quick, segment), segment)
        if hint.failure != verdict.failure:
            return None
        float32_nodes = locate(quick, segment, hint, lambda fault, shown_by: found.append((fault, shown_by)))
        of_the_run = [fault for fault, _ in found if fault.identity.stage == "run"]
        pieces = [fault.reproducer.piece for fault in of_the_run]
        if not pieces or any(ask(with_overflows_lowered(oracle, piece), piece).passed for piece in pieces):
            return None
    except CannotRun:  # the search at the user's level meets this too, and reports it
        return None
    for fault, shown_by in found:
        tell(fault, shown_by)
    oracle.doubts += quick.doubts
    return QuickResult(float32_nodes)


def locate(oracle: ParityOracle, segment: Piece, verdict: Verdict, tell: TellWithOracle) -> list[int] | None:
    """Tells of the faults in a segment that failed. Returns the nodes to keep in float32, if that alone cures it."""
    graph, types = oracle.truth.graph, oracle.truth.types
    nodes = [n for n in segment.nodes if graph.ops[n] != "Constant"]
    precision = precision_of(segment.model, oracle.subject.precision)
    is_low = precision in ("fp16", "bf16") and verdict.failure == "mismatch"
    exact = with_float32(oracle, nodes) if is_low else oracle
    plan = CutPlan(graph, types, dict.fromkeys(graph.random, "random"))
    method = BlindMethod(exact, among=nodes, likely=NodeScreen(exact).likely_culprits)
    state = search(plan, method, lambda fault: tell(fault, exact))
    rest = [n for n in nodes if n not in state.gone]
    if not is_low or state.is_stuck or not rest:
        return None

    # What remains is right in float32, so the precision is to blame if it is still wrong.
    piece = segment if rest == nodes else _without_unread_overflows(oracle, state.cutter().piece(rest), segment)
    oracle = with_overflows_lowered(oracle, piece)
    verdict = ask(oracle, piece)
    if verdict.failure != "mismatch":
        return None
    faults, float32_nodes, in_the_segment = precision_faults(oracle, state.plan, piece, rest, verdict)
    if not faults:
        return None
    flags = note_on_flags(oracle, segment, in_the_segment, has_other_faults=bool(state.faults))
    for fault in faults:
        tell(fault.with_note(flags) if flags else fault, oracle)
    return None if state.faults else float32_nodes


def _without_unread_overflows(oracle: ParityOracle, piece: Piece, segment: Piece) -> Piece:
    """Drops the outputs that only the culprits read and that overflow: nothing tells whether that would matter."""
    truth = oracle.truth
    peaks = truth.peaks([name for name in piece.outputs if name not in segment.outputs])
    outputs = [name for name in piece.outputs if peaks.get(name, 0) <= LARGEST_HALF]
    return typed_cut(truth.graph, truth.types, piece.nodes, outputs or piece.outputs)
