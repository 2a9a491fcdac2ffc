"""The run stage: each engine against onnxruntime on its true inputs, then the whole chain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from onnxtrt_debug.backends.engines import Engines, RunFailed
from onnxtrt_debug.backends.settings import Settings
from onnxtrt_debug.graph.cut import cut
from onnxtrt_debug.graph.io.shape_flags import range_flags
from onnxtrt_debug.graph.values import CannotRun, Values
from onnxtrt_debug.options import Options
from onnxtrt_debug.parity.compare import TOLERANCES, precision_of, summed_up
from onnxtrt_debug.parity.low_precision import with_float32
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.parity.profiles import as_ranges, by_model_names
from onnxtrt_debug.parity.subject import BuiltEngine
from onnxtrt_debug.parity.true_values import TrueValues
from onnxtrt_debug.parity.uninitialized import MemoryCheck
from onnxtrt_debug.pipeline.oracles import Oracles
from onnxtrt_debug.pipeline.output.findings import Findings
from onnxtrt_debug.pipeline.output.recorder import Recorder
from onnxtrt_debug.pipeline.stages.engines import PlannedSegment
from onnxtrt_debug.pipeline.stages.run_chain import compare_chain
from onnxtrt_debug.pipeline.stages.run_segment import Variants, compare_segment, note_not_compared
from onnxtrt_debug.results.report import MixedModel, Profile, Segment
from onnxtrt_debug.search.plan import CutPlan

_TIMED_RUNS = 10
_DOUBTS = ("not-compared", "chain-differs")
_WARNINGS = (*_DOUBTS, "outside-profile", "no-values-compared", "tf32-rounding", "rounding-by-noise", "fp16-near-miss")

OracleFor = Callable[[Settings], ParityOracle]


class Comparison(NamedTuple):
    """How engines are compared with the reference."""

    samples: int
    rtol: float | None
    atol: float | None
    most_steps: int | None = None  # as in `ParityOracle`

    @classmethod
    def of(cls, options: Options, most_steps: int | None = None) -> "Comparison":
        return cls(options.samples, options.rtol, options.atol, most_steps)


def run_stage(
    plan: CutPlan,
    planned: Sequence[PlannedSegment],
    oracles: Oracles,
    recorder: Recorder,
    findings: Findings,
    comparison: Comparison,
    is_chosen: Callable[[Segment], bool] = lambda segment: True,
) -> None:
    """Runs the stage and marks its result. Engines can run here."""
    report = recorder.report
    _forget_last_comparison(recorder)
    try:
        truth = TrueValues(plan.graph, plan.types, plan.types.sampler.samples(comparison.samples))
    except CannotRun as error:
        report.mark("run", "skipped", f"onnxruntime cannot run the model, so there is no reference: {error}")
        return
    if truth.refused:
        report.warn("onnxruntime-refuses", f"onnxruntime cannot run the model on every sample: {truth.refused[0]}")

    def oracle_for(settings: Settings) -> ParityOracle:
        builder = oracles.builder(replace(settings, compute_capability=()))
        keeps_profile = plan.types.sampler.has_profile_beyond_samples or len(settings.profiles) > 1
        subject = BuiltEngine(builder, oracles.runner(settings), keeps_profile)
        return ParityOracle(truth, subject, comparison.rtol, comparison.atol, comparison.most_steps)

    in_tensorrt = [each for each in planned if each.part.in_tensorrt]
    chosen = [each for each in in_tensorrt if is_chosen(each.segment)]
    cures = [_compare_engine(each, oracle_for, oracles, recorder, findings) for each in chosen]
    float32_nodes = [n for nodes in cures for n in nodes or ()]
    holds_every_node = len(float32_nodes) >= plan.graph.working(plan.graph.live) > 1
    if float32_nodes and None not in cures and not holds_every_node:
        _write_mixed_model(in_tensorrt, float32_nodes, oracle_for, recorder)

    has_findings = any(finding.stage == "run" for finding in report.findings)
    is_whole = len(chosen) == len(in_tensorrt)
    if is_whole and all(each.segment.engine or each.segment.target == "onnxruntime" for each in planned):
        precisions = [precision_of(plan.graph.model, each.settings.precision) for each in planned]
        tolerance = TOLERANCES[max(precisions, key=list(TOLERANCES).index)].overridden(comparison.rtol, comparison.atol)
        compare_chain(planned, truth, tolerance, oracles.engines, recorder, has_findings)

    status = "passed"
    if has_findings:
        status = "failed"
    elif any(advice.id in _DOUBTS for advice in report.warnings):
        status = "incomplete"
    report.mark("run", status, None if is_whole else "only some segments were run")


def _forget_last_comparison(recorder: Recorder) -> None:
    report = recorder.report
    report.mark("run", "incomplete")
    report.warnings = [advice for advice in report.warnings if advice.id not in _WARNINGS]
    if report.mixed:
        recorder.folder.remove([report.mixed.path])
    report.chain = report.mixed = None


def _compare_engine(
    planned: PlannedSegment, oracle_for: OracleFor, oracles: Oracles, recorder: Recorder, findings: Findings
) -> list[int] | None:
    """As `compare_segment`, for the engine in the folder."""
    part, segment, settings = planned
    recorded = recorded_profiles(planned)
    if len(recorded) > 1 and not settings.profiles:  # an earlier command built it
        settings = replace(settings, profiles=tuple(range_flags(profile) for profile in recorded))
        planned = PlannedSegment(part, segment, settings)
    engines = oracles.runner(settings)
    segment.parity = None
    if not segment.engine:
        note_not_compared(recorder, segment, ["it has no engine"])
        return None
    recorder.say(f"running {segment.name}")
    engine = recorder.folder.file(segment.engine)
    try:
        if settings.compute_capability:
            engines.describe(engine)
    except RunFailed:
        why = "it was built for another compute capability, and does not load on this GPU"
        note_not_compared(recorder, segment, [why])
        return None
    timed = _TimedEngine(engines, engine, MemoryCheck(engines, engine, part.piece.model))
    return compare_segment(
        planned,
        oracle_for(settings),
        recorder,
        findings,
        run=timed.run,
        latency=lambda: timed.latency_ms,
        variants=_variants(planned, oracle_for, oracles),
    )


def recorded_profiles(planned: PlannedSegment) -> list[Profile]:
    """Those that we built the segment's engine with, by the model's names. The user's own engine has none."""
    part, segment, _ = planned
    profiles = [segment.profile, *segment.build.more_profiles] if segment.build else []
    return [by_model_names(each, part.piece.inputs) for each in profiles]


def _variants(planned: PlannedSegment, oracle_for: OracleFor, oracles: Oracles) -> Variants:
    part, _, settings = planned
    tolerance = oracle_for(settings).tolerance(part.piece)

    def variant(other: Settings) -> ParityOracle:
        return replace(oracle_for(other), rtol=tolerance.rtol, atol=tolerance.atol)

    without_tf32 = tf32_control = None
    if precision_of(part.piece.model, settings.precision) == "tf32":
        settings = replace(settings, precision="fp32")
        without_tf32 = variant(settings)
        if recorded := recorded_profiles(planned):
            tf32_control = replace(without_tf32, subject=_with_profiles(recorded, settings, oracles), outcomes={})
    quick = oracles.builder(settings).quick().settings
    return Variants(without_tf32, variant(quick) if quick and quick != settings else None, tf32_control)


def _with_profiles(profiles: list[Profile], settings: Settings, oracles: Oracles) -> BuiltEngine:
    ranges = [as_ranges(profile) for profile in profiles]
    builder = replace(oracles.builder(replace(settings, compute_capability=())), ranges_of=lambda piece: ranges)
    return BuiltEngine(builder, oracles.runner(settings), keeps_profile=True)


@dataclass
class _TimedEngine:
    """Times the first sample that runs. Later, another engine may have taken this one's place on the GPU."""

    engines: Engines
    path: Path
    memory_check: MemoryCheck
    latency_ms: float | None = None

    def run(self, feeds: Values) -> Values:
        self.memory_check.before_run(feeds)
        outputs, median = self.engines.run(self.path, feeds, _TIMED_RUNS if self.latency_ms is None else 0)
        if median is not None:
            self.latency_ms = round(median, 4)
        return outputs


def _write_mixed_model(
    planned: Sequence[PlannedSegment], nodes: list[int], oracle_for: OracleFor, recorder: Recorder
) -> None:
    """Writes the model with these nodes in float32, if every segment of it is seen to match."""
    results = []
    for each in planned:
        oracle = with_float32(oracle_for(each.settings), nodes)
        try:
            results.append(oracle.compare(each.part.piece).parity)
        except CannotRun:
            return
        if oracle.doubts or not results[-1].passed:
            return
    graph, types = oracle.truth.graph, oracle.truth.types
    whole = cut(graph, graph.live, graph.outputs, types.input_type, types.output_type, unused=graph.inputs)
    mixed = oracle.judged(whole)
    if mixed is whole.model:  # the builder's flags hold the nodes in float32, and the findings give those
        return
    path = recorder.keep_model(mixed, "mixed.onnx")
    parity = replace(summed_up([result.outputs for result in results]), samples=len(oracle.truth.samples))
    recorder.report.mixed = MixedModel(path, [graph.describe(n) for n in sorted(nodes)], parity)
