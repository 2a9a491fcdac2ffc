"""Engines under the FP16 flag of TensorRT 8.6 and 10, where the builder picks each layer's precision by timing.

Left to the builder, an overflow comes and goes from one build to the next. Precision constraints take that chance out,
both in our experiments and in the user's builds.
"""

from dataclasses import replace
from typing import NamedTuple

from onnxtrt_debug import shell
from onnxtrt_debug.backends.oracle import ask
from onnxtrt_debug.graph import walk
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.parity.compare import precision_of
from onnxtrt_debug.parity.low_precision import with_float32
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.parity.overflows import origins_of, overflowing_tensors, touching
from onnxtrt_debug.search.plan import CutPlan
from onnxtrt_debug.text import some


class _Overflows(NamedTuple):
    nodes: list[int]  # these read or make values beyond float16
    origins: list[int]  # such values start at these


def with_overflows_lowered(oracle: ParityOracle, piece: Piece) -> ParityOracle:
    """The oracle, in which the nodes whose values float16 cannot hold do compute in float16."""
    if not oracle.subject.picks_precisions:
        return oracle
    return _lowered(oracle, _overflows_in(oracle, piece).nodes)


def note_on_flags(oracle: ParityOracle, segment: Piece, nodes: list[int], has_other_faults: bool = False) -> str | None:
    """The flags that hold these nodes in float32. None if there are none, or they should cure it and do not."""
    if not oracle.subject.picks_precisions:
        return None
    held = with_float32(oracle, nodes)
    precision = precision_of(segment.model, oracle.subject.precision)
    verdict = ask(replace(held, subject=held.subject.by_flags_alone(precision), doubts=[]), segment)
    flags = shell.join(list(dict.fromkeys([f"--{precision}", "--noTF32", *verdict.typing])))
    if verdict.passed:
        return f"It matches with these flags of trtexec: {flags}"
    if has_other_faults and verdict.failure == "mismatch":
        return f"The other faults prevent a check of these flags of trtexec: {flags}"
    return None


def notes_on_a_near_miss(oracle: ParityOracle, quick: ParityOracle | None, segment: Piece) -> list[str]:
    """For an engine that matches. There are none unless it does so only because the builder chose float32 somewhere."""
    if not oracle.subject.picks_precisions:
        return []
    overflows = _overflows_in(oracle.at_shapes_of(0), segment)
    if not overflows.nodes:
        return []
    if ask(_lowered((quick or oracle).at_shapes_of(0), overflows.nodes), segment).failure != "mismatch":
        return []
    origins = [walk.label(oracle.truth.graph.nodes[n]) for n in overflows.origins]
    where = f"Values beyond the range of float16 arise at {some(origins)}."
    flags = note_on_flags(oracle, segment, overflows.nodes)
    return [where, flags] if flags else [where]


def _overflows_in(oracle: ParityOracle, piece: Piece) -> _Overflows:
    graph = oracle.truth.graph
    plan = CutPlan(graph, oracle.truth.types)
    nodes = [n for n in piece.nodes if graph.ops[n] != "Constant"]
    too_large = overflowing_tensors(oracle, plan, piece, nodes)
    overflowing = touching(plan, nodes, too_large)
    return _Overflows(overflowing, origins_of(plan, too_large, overflowing, overflowing))


def _lowered(oracle: ParityOracle, nodes: list[int]) -> ParityOracle:
    if not nodes:
        return oracle
    tensors = frozenset(name for n in nodes for name in oracle.truth.graph.makes[n])
    return replace(oracle, subject=oracle.subject.in_float16(tensors), outcomes={})
