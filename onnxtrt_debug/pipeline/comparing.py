"""The run stage: each engine against onnxruntime on its true inputs, then the whole chain."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from onnxtrt_debug.backends.engines import Engines, OutsideProfile, RunFailed
from onnxtrt_debug.backends.settings import Settings
from onnxtrt_debug.graph import weights
from onnxtrt_debug.graph.cut import cut
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.runtime import CannotRun, Values
from onnxtrt_debug.parity import rounding
from onnxtrt_debug.parity.compare import TOLERANCES, differences, in_words, precision_of, summed_up
from onnxtrt_debug.parity.locate import locate
from onnxtrt_debug.parity.oracle import BuiltEngine, Outcome, ParityOracle
from onnxtrt_debug.parity.truth import Truth, in_float32
from onnxtrt_debug.pipeline.chain import Step, run_steps
from onnxtrt_debug.pipeline.findings import Findings
from onnxtrt_debug.pipeline.job import Job
from onnxtrt_debug.report import MixedModel, Notice, Segment
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.search.fault import Fault, Reproducer
from onnxtrt_debug.search.identity import cause_of, identity
from onnxtrt_debug.search.partition import Part

_TIMED_RUNS = 10

Entry = tuple[Part, Segment, Settings]


def compare_all(
    job: Job,
    graph: Graph,
    entries: Sequence[Entry],
    findings: Findings,
    chosen: Callable[[Segment], bool] = lambda s: True,
) -> None:
    """Runs the stage and marks its result. Engines can run here."""
    report = job.report
    report.mark("run", "incomplete")
    report.chain = report.mixed = None
    try:
        truth = Truth(graph, job.loaded.edges, job.loaded.sampler.samples(job.options.samples))
    except CannotRun as error:
        report.mark("run", "skipped", f"onnxruntime cannot run the model, so there is no reference: {error}")
        return
    if truth.refused:
        report.warn("onnxruntime-refuses", f"onnxruntime cannot run the model on every sample: {truth.refused[0]}")
    float32: list[int] = []
    cured = True
    for part, segment, settings in entries:
        if not chosen(segment):
            continue
        job.say(f"running {segment.name}")
        if segment.engine:
            kept = _compare_one(job, truth, part, segment, settings, findings)
            float32 += kept or ()
            cured &= kept is not None
        elif part.tensorrt:
            job.doubts = True
    if float32 and cured:
        _write_mixed(job, truth, entries, float32)
    failed = any(finding.stage == "run" for finding in report.findings)
    if all(chosen(segment) and segment.target != "none" for _, segment, _ in entries):
        _compare_chain(job, truth, entries, failed)
    report.mark("run", "failed" if failed else "incomplete" if report.chain and not report.chain.passed else "passed")


def _oracle(job: Job, truth: Truth, settings: Settings) -> ParityOracle:
    subject = BuiltEngine(job.builder(replace(settings, compute_capability=())), job.runner(settings))
    return ParityOracle(truth, subject, job.options.rtol, job.options.atol)


def _compare_one(
    job: Job, truth: Truth, part: Part, segment: Segment, settings: Settings, findings: Findings
) -> list[int] | None:
    """The nodes to keep in float32 for the segment to match; None if that is not enough."""
    assert segment.engine is not None
    graph, piece, engine = truth.graph, part.piece, job.folder.file(segment.engine)
    oracle = _oracle(job, truth, settings)
    samples = truth.of([*piece.inputs, *piece.outputs])
    outcome = oracle.compare(piece, lambda feeds: job.runner(settings).run(engine, feeds)[0], samples)
    if outcome.outside:
        notices = [Notice(f"{segment.name}: {why}") for why in outcome.outside]
        job.report.warn(
            "outside-profile", "Some samples lie outside an engine's profile, and were not run on it.", *notices
        )
    assert outcome.parity is not None
    segment.parity = outcome.parity
    if outcome.verdict.passed and not outcome.parity.samples:
        job.doubt("not-compared", "No sample fits the profile of some engines.", Notice(segment.name))
    if outcome.verdict.failure in (None, "mismatch"):
        segment.parity.latency_ms = _latency(job.runner(settings), engine, samples)
    if outcome.verdict.passed and (drawn := graph.random.intersection(piece.nodes)):
        # Random nodes differ by nature; the others are judged on the values that the reference drew.
        rest = {n for n in piece.nodes if n not in drawn and graph.ops[n] != "Constant"}
        outcome = oracle.compare(Cutter(graph, truth.edges, drawn).piece(rest)) if rest else outcome
        if outcome.verdict.stage != "run":
            job.doubt(
                "not-compared", "Some engines have random nodes and do not build without them.", Notice(segment.name)
            )
            return []
        segment.parity.passed = outcome.verdict.passed
    if outcome.verdict.passed:
        return []
    job.say(f"looking for what is wrong in {segment.name}")
    before = len(job.report.findings)

    def tell(fault: Fault, by: ParityOracle) -> None:
        if fault.identity.stage == "run":
            findings.add(fault, settings, by.outcome(fault.reproducer.piece).sample)

    kept = locate(oracle, part, outcome.verdict, tell)
    if len(job.report.findings) == before:
        _unplaced(job, part, segment, outcome, findings)
    return kept


def _latency(engines: Engines, engine: Path, samples: list[Values]) -> float | None:
    for sample in samples:
        try:
            return round(engines.run(engine, sample, _TIMED_RUNS)[1] or 0.0, 4)
        except (OutsideProfile, RunFailed):
            continue
    return None


def _unplaced(job: Job, part: Part, segment: Segment, outcome: Outcome, findings: Findings) -> None:
    verdict = outcome.verdict
    note = (
        f"The engine of {segment.name} fails, but one built afresh does not. Give the options that it was built with."
    )
    reproducer = Reproducer(part.piece, part.piece.model, verdict, minimal=False)
    fault = Fault(identity(job.loaded.graph, verdict), cause_of(verdict), verdict.message, reproducer, notes=[note])
    findings.add(fault, sample=outcome.sample, segment=segment.name)


def _write_mixed(job: Job, truth: Truth, entries: Sequence[Entry], nodes: list[int]) -> None:
    graph, edges = truth.graph, truth.edges
    tensors = frozenset(name for n in nodes for name in graph.makes[n])
    results = []
    for part, _, settings in (entry for entry in entries if entry[1].engine):
        oracle = _oracle(job, truth, settings)
        oracle.subject = oracle.subject.in_float32(tensors)
        results.append(oracle.compare(part.piece).parity)
    if all(result and result.passed for result in results):
        whole = cut(graph, graph.live, graph.outputs, edges.input_type, edges.output_type, unused=graph.inputs)
        weights.save(oracle.judged(whole), graph.folder, job.folder.file("mixed.onnx"))
        parity = replace(summed_up([result.outputs for result in results if result]), samples=len(truth.samples))
        job.report.mixed = MixedModel("mixed.onnx", [graph.describe(n) for n in sorted(nodes)], parity)


def _compare_chain(job: Job, truth: Truth, entries: Sequence[Entry], explained: bool) -> None:
    """The engines and onnxruntime in a row, as they would be deployed, so that errors can add up."""
    graph, report = truth.graph, job.report
    if len(entries) == 1 and (parity := entries[0][1].parity):
        report.chain = parity
        return
    job.say("running the whole chain")
    steps = [
        Step(part.piece.model, job.folder.file(s.engine) if s.engine else None, settings.without_tf32)
        for part, s, settings in entries
    ]
    engines = replace(job.engines, alone=False)
    precision = max(
        (precision_of(graph.model, settings.precision) for *_, settings in entries), key=list(TOLERANCES).index
    )
    tolerance = TOLERANCES[precision].overridden(job.options.rtol, job.options.atol)
    random = graph.random_tensors(graph.live)
    found = []
    for sample, true in zip(truth.samples, truth.of(graph.outputs), strict=True):
        try:
            got = run_steps(steps, engines, graph.folder, sample)
        except (RunFailed, CannotRun) as error:
            if not explained:
                job.doubt("chain-differs", f"The chain does not run to its end: {error}")
            return
        found.append(differences(got, true, graph.outputs, tolerance))
        off = [d for d in found[-1] if d.status == "mismatch"]
        fixed = [d.output for d in off if d.output not in random]
        model = (
            in_float32(cut(graph, graph.live, graph.outputs, truth.edges.input_type).model, graph) if fixed else None
        )
        rounded = (
            model is not None
            and not explained
            and rounding.explains(model, graph.folder, true, got, fixed, tolerance, True)
        )
        for difference in off:
            difference.status = "random" if difference.output in random else "rounding" if rounded else "mismatch"
    for step, (part, segment, _) in zip(steps, entries, strict=True):
        if not part.tensorrt:
            segment.parity = replace(summed_up([]), latency_ms=round(step.fastest_ms, 4))
    report.chain = summed_up(found, round(sum(s.parity.latency_ms or 0 for _, s, _ in entries if s.parity), 4))
    if not report.chain.passed and not explained:
        notices = [Notice(in_words(d)) for d in report.chain.outputs if d.status == "mismatch"]
        job.doubt("chain-differs", "Each engine matches, but their small errors add up beyond the tolerance.", *notices)
