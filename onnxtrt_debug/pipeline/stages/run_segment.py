"""Compares one segment's engine with the reference, and finds the nodes behind a difference."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxtrt_debug.backends.settings import Settings
from onnxtrt_debug.graph.precision import LOW
from onnxtrt_debug.graph.values import CannotRun, Values
from onnxtrt_debug.parity.clamping import with_clamping_as_cause
from onnxtrt_debug.parity.compare import precision_of
from onnxtrt_debug.parity.locate import TellWithOracle, locate_by_quick_oracle, locate_quickly
from onnxtrt_debug.parity.oracle import ParityOracle, PieceComparison
from onnxtrt_debug.parity.precision_flag import notes_on_a_near_miss
from onnxtrt_debug.parity.subject import Run
from onnxtrt_debug.parity.tf32 import (
    errs_like_our_own_engine,
    find_faults_beyond_tf32,
    first_that_runs,
    without_tf32_rounding,
)
from onnxtrt_debug.pipeline.output.findings import Findings
from onnxtrt_debug.pipeline.output.recorder import Recorder
from onnxtrt_debug.pipeline.stages.engines import PlannedSegment
from onnxtrt_debug.results.report import Notice, Report, Segment
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.search.fault import Fault, Reproducer
from onnxtrt_debug.search.identity import cause_of, identity
from onnxtrt_debug.search.partition import Part


class Variants(NamedTuple):
    """The oracle with other builder settings, for the search. Each has the same tolerance."""

    without_tf32: ParityOracle | None = None  # set if the engine may compute in TF32
    quick: ParityOracle | None = None  # set if optimization level 0 builds much faster; it is without TF32 too
    tf32_control: ParityOracle | None = None  # `without_tf32`, with the very profiles of the segment's engine


_NO_VARIANTS = Variants()
_TO_REPRODUCE_AN_OVERFLOW = (
    "A build can leave the node in float32 by chance. The reproducer overflows every time with "
    "--layer-precisions '*:fp16' --precision-constraints prefer."
)


def compare_segment(
    planned: PlannedSegment,
    oracle: ParityOracle,
    recorder: Recorder,
    findings: Findings,
    run: Run,
    latency: Callable[[], float | None],
    variants: Variants = _NO_VARIANTS,
) -> list[int] | None:
    """Reports how `run` does. Returns the nodes to keep in float32 for it to match; None if that is not enough."""
    part, segment, _ = planned
    try:
        samples = oracle.truth.of([*part.piece.inputs, *part.piece.outputs])
        outcome = oracle.compare(part.piece, run, samples)
        segment.parity = outcome.parity
        note_outside_profile(recorder.report, segment, outcome.outside)
        if outcome.verdict.failure in (None, "mismatch"):
            segment.parity.latency_ms = latency()
        if outcome.is_rounding_unconfirmed:
            message = "The difference is no larger than rounding explains. 'verify' also looks for faults below that."
            recorder.report.warn("rounding-by-noise", message, Notice(segment.name))
        if outcome.verdict.passed:
            _note_blank_outputs(recorder.report, planned, samples)
            outcome = _without_random_nodes(oracle, part) or outcome
            segment.parity.passed &= outcome.parity.passed
        if outcome.verdict.passed:
            _note_near_miss(recorder.report, planned, oracle, variants.quick)
            return []
        recorder.say(f"looking for what is wrong in {segment.name}")
        tell, quick = _teller(planned, oracle, recorder.report, findings), variants.quick
        if variants.without_tf32 is not None and outcome.verdict.failure == "mismatch":
            exact = replace(variants.without_tf32, doubts=oracle.doubts)
            if locate_by_quick_oracle(exact, quick, part.piece, outcome.verdict, tell) is not None:
                return None  # its culprits are wrong without TF32, so the whole segment need not be built that way
            quick = None
            exact_outcome = first_that_runs(
                replace(variants.tf32_control or exact, doubts=oracle.doubts), part, samples
            )
            if exact_outcome.verdict.failure not in (None, "mismatch"):
                find_faults_beyond_tf32(part, oracle, exact, outcome, exact_outcome, tell)
                return None
            if exact_outcome.verdict.passed and not exact.doubts:
                if segment.build is not None or errs_like_our_own_engine(oracle, part, outcome, samples):
                    _put_down_to_tf32(recorder.report, segment, outcome)
                    return []
                oracle = exact
            elif exact_outcome.verdict.failure == "mismatch":
                oracle, outcome = exact, exact_outcome
        elif variants.without_tf32 is not None:
            tell = without_tf32_rounding(variants.without_tf32, tell)
        return _find_faults(planned, oracle, quick, outcome, findings, tell)
    except CannotRun as error:
        oracle.doubts.append(f"onnxruntime does not give the true values inside it: {error}")
        return None
    finally:
        note_not_compared(recorder, segment, oracle.doubts)


def _put_down_to_tf32(report: Report, segment: Segment, outcome: PieceComparison) -> None:
    message = "TF32 rounding moves some results beyond the tolerance. With --precision fp32 they match."
    report.warn("tf32-rounding", message, *_notices(segment, [outcome.verdict.message]))
    outcome.parity.passed = True
    for difference in outcome.parity.outputs:
        if difference.status == "mismatch":
            difference.status = "rounding"
    segment.parity = replace(outcome.parity, latency_ms=segment.parity.latency_ms if segment.parity else None)


def note_not_compared(recorder: Recorder, segment: Segment, reasons: Sequence[str]) -> None:
    if reasons:
        message = "Some results could not be checked, and count as neither right nor wrong."
        recorder.doubt("not-compared", message, *_notices(segment, reasons))


def note_outside_profile(report: Report, segment: Segment, reasons: Sequence[str]) -> None:
    if reasons:
        message = "Some samples lie outside an engine's profile, and were not run on it."
        report.warn("outside-profile", message, *_notices(segment, reasons))


def _notices(segment: Segment, reasons: Sequence[str]) -> list[Notice]:
    return [Notice(f"{segment.name}: {why}") for why in dict.fromkeys(reasons)]


def _note_blank_outputs(report: Report, planned: PlannedSegment, samples: list[Values]) -> None:
    def is_blank(value: object) -> bool:
        return isinstance(value, np.ndarray) and bool((value != value).all())  # empty, or all NaN

    blank = [f"'{name}'" for name in planned.part.piece.outputs if all(is_blank(sample[name]) for sample in samples)]
    if blank:
        message = "Some outputs are empty or NaN on every sample, so a match says little. Give real --inputs."
        report.warn("no-values-compared", message, *_notices(planned.segment, blank))


def _note_near_miss(report: Report, planned: PlannedSegment, oracle: ParityOracle, quick: ParityOracle | None) -> None:
    # The engine has been checked. What this further experiment cannot check casts no doubt on it.
    try:
        notes = notes_on_a_near_miss(replace(oracle, doubts=[]), quick, planned.part.piece)
    except CannotRun:
        return
    if notes:
        message = "An engine matches only because the builder left some layers in float32. The next build may overflow."
        report.warn("fp16-near-miss", message, *_notices(planned.segment, notes))


def _without_random_nodes(oracle: ParityOracle, part: Part) -> PieceComparison | None:
    """Random nodes differ by nature; the others are judged on the values that the reference drew."""
    graph = oracle.truth.graph
    drawn = graph.random.intersection(part.piece.nodes)
    rest = {n for n in part.piece.nodes if n not in drawn and graph.ops[n] != "Constant"}
    if not drawn or not rest:
        return None
    outcome = oracle.compare(Cutter(graph, oracle.truth.types, drawn).piece(rest))
    if outcome.verdict.stage == "run":
        return outcome
    oracle.doubts.append("it has random nodes, and does not build without them")
    return None


def _teller(planned: PlannedSegment, oracle: ParityOracle, report: Report, findings: Findings) -> TellWithOracle:
    _, segment, settings = planned
    backend = report.backend
    clamps_int64 = backend is not None and backend.name == "tensorrt" and backend.version.startswith("8.")

    def tell(fault: Fault, shown_by: ParityOracle) -> None:
        if fault.identity.stage == "run":
            if clamps_int64:
                fault = with_clamping_as_cause(fault, oracle.truth.graph)
            sample = shown_by.outcome(fault.reproducer.piece).sample
            shown_with = settings
            if fault.cause == "fp16-overflow" and shown_by.subject.picks_precisions:
                shown_with = _with_layers_in_float16(settings)
                fault = fault.with_note(_TO_REPRODUCE_AN_OVERFLOW)
            findings.add(fault, shown_with, sample, None if fault.nodes else segment.name)
        else:
            oracle.doubts.append(f"the search left out nodes that do not build when cut out: {fault.message}")

    return tell


def _with_layers_in_float16(settings: Settings) -> Settings:
    """The user's own layer precisions come last, and so they win."""
    precisions = ",".join(filter(None, ["*:fp16", settings.layer_precisions]))
    return replace(settings, layer_precisions=precisions, precision_constraints="prefer")


def _find_faults(
    planned: PlannedSegment,
    oracle: ParityOracle,
    quick: ParityOracle | None,
    outcome: PieceComparison,
    findings: Findings,
    tell: TellWithOracle,
) -> list[int] | None:
    part, segment, settings = planned
    known = len(findings.recorded)
    is_low = precision_of(part.piece.model, settings.precision) in LOW and outcome.verdict.failure == "mismatch"
    at_one_shape = oracle.at_shapes_of(outcome.position)
    try:
        if is_low and len(at_one_shape.truth.samples) < len(oracle.truth.samples):  # that search builds it whole
            quick_at_one_shape = quick.at_shapes_of(outcome.position) if quick else None
            float32_nodes = locate_quickly(at_one_shape, quick_at_one_shape, part.piece, outcome.verdict, tell)
            if len(findings.recorded) > known:
                return float32_nodes
        float32_nodes = locate_quickly(oracle, quick, part.piece, outcome.verdict, tell)
    except CannotRun as error:
        oracle.doubts.append(f"the search stopped, as onnxruntime does not give the true values at a cut: {error}")
        float32_nodes = None
    if len(findings.recorded) == known:
        findings.add(_fault_of_the_segment(planned, oracle, outcome), sample=outcome.sample, segment=segment.name)
    return float32_nodes


def _fault_of_the_segment(planned: PlannedSegment, oracle: ParityOracle, outcome: PieceComparison) -> Fault:
    piece, name, verdict = planned.part.piece, planned.segment.name, outcome.verdict
    if oracle.doubts:
        note = f"The engine of {name} fails, and the search for the nodes could not be finished."
    elif planned.segment.build is not None:
        note = (
            f"The engine of {name} fails, but one built afresh does not. The builder can pick other kernels each time."
        )
    else:
        note = f"The engine of {name} fails, but one built afresh does not. Give the options that it was built with."
    reproducer = Reproducer(piece, piece.model, verdict, minimal=False)
    return Fault(identity(oracle.truth.graph, verdict), cause_of(verdict), verdict.message, reproducer, notes=(note,))
