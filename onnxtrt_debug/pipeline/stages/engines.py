"""Builds the engine of each segment, and puts it in the folder."""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onnxtrt_debug import causes
from onnxtrt_debug.backends.engines import RunFailed
from onnxtrt_debug.backends.oracle import Probe, Verdict, in_parallel
from onnxtrt_debug.backends.settings import Config, Settings
from onnxtrt_debug.backends.tensorrt import TensorRT
from onnxtrt_debug.causes.structure import without_source_places
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.types.ranges import Range, Ranges, data_dependent_axes
from onnxtrt_debug.graph.types.table import TensorTypes
from onnxtrt_debug.graph.types.typed_piece import types_of
from onnxtrt_debug.pipeline.oracles import Oracles
from onnxtrt_debug.pipeline.output.findings import Findings
from onnxtrt_debug.pipeline.output.recorder import Recorder
from onnxtrt_debug.results.report import Build, Notice, Report, Segment
from onnxtrt_debug.results.step import Step
from onnxtrt_debug.search.fault import Fault, Reproducer
from onnxtrt_debug.search.identity import cause_of, identity
from onnxtrt_debug.search.partition import Part
from onnxtrt_debug.text import count

BAD_END = "profile-end-invalid"
_HEADROOM = 4  # how far an engine's profile reaches beyond the data-dependent sizes that were seen


class PlannedSegment(NamedTuple):
    """A segment as the search, the report and the builder each know it."""

    part: Part
    segment: Segment
    settings: Settings


def planned_segments(parts: Sequence[Part], report: Report, config: Config) -> list[PlannedSegment]:
    pairs = zip(parts, report.segments, strict=True)
    return [PlannedSegment(part, segment, config.settings(segment.name)) for part, segment in pairs]


def build_engines(planned: Sequence[PlannedSegment], oracles: Oracles, recorder: Recorder) -> list[Verdict]:
    recorder.say(f"building {count(len(planned), 'engine')}")
    attempts = [
        builds_to_try(each.part.piece, oracles.builder(each.settings, keep_engines=True), oracles) for each in planned
    ]
    jobs = oracles.workers.builders
    finished = itertools.count(1)

    def build_and_count(probes: list[Probe]) -> Verdict:
        verdict = _first_that_builds(probes)
        if len(planned) > 1:
            recorder.say(Step("building engines", next(finished), len(planned)))
        return verdict

    if oracles.divide is not None:
        sizes = [each.segment.nodes for each in planned]
        oracles.divide(sizes, lambda share: in_parallel(_first_that_builds, [attempts[i] for i in share], jobs))
    return in_parallel(build_and_count, attempts, jobs)


def builds_to_try(piece: Piece, builder: TensorRT, oracles: Oracles) -> list[Probe]:
    """The builds to try for a segment, from the widest profile to the one that the samples show."""
    types = types_of(piece, oracles.types)
    builders = [builder]
    if not types.dependence.tensors.isdisjoint(piece.inputs):
        builders = [_widened(builder, types, from_zero=True), _widened(builder, types, from_zero=False), builder]
    return [each.prepare(piece) for each in builders]


def _first_that_builds(probes: list[Probe]) -> Verdict:
    for probe in probes:
        verdict = probe(False)
        if verdict.passed:
            break
    return verdict


def _widened(builder: TensorRT, types: TensorTypes, from_zero: bool) -> TensorRT:
    """The builder with room for other data than the samples, in the sizes that depend on data."""

    def widen(name: str, ends: Range | None) -> Range | None:
        if not ends:
            return ends
        low, high = list(ends["min"]), list(ends["max"])
        for axis in data_dependent_axes(types.observed, name, len(low)):
            if from_zero or low[axis] != high[axis]:
                high[axis] = _HEADROOM * max(high[axis], 16)
            if from_zero:
                low[axis] = 0
        return {"min": low, "opt": ends["opt"], "max": high}

    def ranges_of(piece: Piece) -> list[dict[str, Ranges]]:
        assert builder.ranges_of
        return [
            {name: Ranges(widen(name, each.shape), widen(name, each.values)) for name, each in profile.items()}
            for profile in builder.ranges_of(piece)
        ]

    return replace(builder, ranges_of=ranges_of)


def keep_engine(planned: PlannedSegment, verdict: Verdict, oracles: Oracles, recorder: Recorder) -> None:
    """Replaces a segment's engine by the one that was just built, or by none."""
    part, segment, settings = planned
    stem = f"engines/{segment.name}"
    earlier = [segment.engine, segment.build.layers if segment.build else None]
    recorder.folder.remove([*earlier, f"{stem}.engine", f"{stem}.onnx", f"{stem}.layers.json"])
    segment.engine = segment.build = segment.parity = None
    segment.profile = verdict.profile
    if verdict.engine is None:
        return
    segment.engine = recorder.keep_file(verdict.engine, f"{stem}.engine")

    source = segment.path
    model = oracles.builder(settings).judged(part.piece)
    if model is not part.piece.model:  # what trtexec must be given for the same engine
        source = recorder.keep_model(model, f"{stem}.onnx")
    features = oracles.workers.features
    is_rtx, plugins = features.name == "tensorrt_rtx", oracles.workers.plugins
    command = replace(settings, by_casting=settings.casts(features)).command(
        is_rtx, source, segment.engine, verdict.profiles, plugins, verdict.typing, features.version
    )
    _warn_of_profile_ends(recorder.report, types_of(part.piece, oracles.types), part, verdict)
    segment.build = Build(
        options=settings.recorded(),
        seconds=round(verdict.seconds, 3),
        size=Path(verdict.engine).stat().st_size,
        cached=verdict.cached,
        log=recorder.keep_file(verdict.log, f"logs/{segment.name}.build.log"),
        layers=recorder.keep_data(_layers(oracles, settings, verdict).encode(), f"{stem}.layers.json"),
        command=command,
        more_profiles=verdict.profiles[1:],
        typing=list(verdict.typing),
    )


def note_unbuilt(
    planned: PlannedSegment, verdict: Verdict, oracles: Oracles, findings: Findings, advice: str = ""
) -> None:
    """Adds a finding about a segment as a whole."""
    part, segment, settings = planned
    reproducer = Reproducer(part.piece, oracles.builder(settings).judged(part.piece), verdict, minimal=False)
    note = f"Segment {segment.name} does not build. {advice}".strip()
    fault = Fault(identity(oracles.types.graph, verdict), cause_of(verdict), verdict.message, reproducer, notes=(note,))
    findings.add(fault, settings, segment=segment.name)


def _warn_of_profile_ends(report: Report, types: TensorTypes, part: Part, verdict: Verdict) -> None:
    """The builder only warns of an end at which the engine cannot run. A range that we made up may well have one."""
    made_up = types.dependence.tensors | types.guessed
    if not verdict.profile or not made_up.isdisjoint(part.piece.inputs):
        return
    for text in bad_ends(verdict):
        report.warn(BAD_END, causes.classify_warning(text).advice, Notice(without_source_places(text)))


def bad_ends(verdict: Verdict) -> list[str]:
    """The builder's warnings that an engine cannot run at an end of its profile."""
    warnings = re.findall(r"\] \[W\] (.*)", verdict.log_text())
    return [text for text in warnings if causes.classify_warning(text).id == BAD_END]


def _layers(oracles: Oracles, settings: Settings, verdict: Verdict) -> str:
    """The engine's own account of its layers where it can be loaded; otherwise the network's."""
    assert verdict.engine is not None
    if oracles.engines.why_not is not None:
        return verdict.layers
    try:
        return as_strict_json(oracles.runner(settings).describe(Path(verdict.engine))["layers"])
    except (RunFailed, ValueError):  # built for another GPU, or its account is no JSON
        return verdict.layers


def as_strict_json(text: str) -> str:
    """TensorRT 8.6 joins the names of fused nodes with a control character, and does not escape it."""
    return json.dumps(json.loads(text, strict=False), indent=1)
