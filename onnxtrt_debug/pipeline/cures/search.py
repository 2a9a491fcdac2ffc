"""Tries each kind of cure on the findings of a run, within a time limit."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from onnxtrt_debug.backends.oracle import Budget, OutOfTime
from onnxtrt_debug.backends.settings import Config
from onnxtrt_debug.errors import InputError, UnavailableError
from onnxtrt_debug.graph.io.shape_flags import range_flags, spell_shapes, with_wildcards
from onnxtrt_debug.options import SHAPE_KEYS, Options, Until
from onnxtrt_debug.pipeline.cures import edits, sizes
from onnxtrt_debug.pipeline.cures.screen import Screen
from onnxtrt_debug.pipeline.cures.trials import Trials, flags_of_options, is_gone
from onnxtrt_debug.pipeline.fix_model import Request
from onnxtrt_debug.pipeline.oracles import Oracles
from onnxtrt_debug.pipeline.output.findings import Findings, Recorded
from onnxtrt_debug.pipeline.output.recorder import Recorder
from onnxtrt_debug.results.fix import FixResult, involved
from onnxtrt_debug.results.report import Cure, Finding, Profile
from onnxtrt_debug.search.loop import SearchStopped
from onnxtrt_debug.text import some
from onnxtrt_debug.trtexec_command import read_trtexec

_LEAST_SECONDS = 10.0
_SHARE_OF_THE_RUN = 0.5
_FIX_OVER_BISECT = 1.5  # `fix` bisects too, and it also rewrites and compares
_WIND_UP = 0.95  # of the time allowed; the rest is for stopping what was under way


class Rank(IntEnum):
    """How much a cure takes from the user, least first."""

    REWRITE = 0
    BUILDER_OPTION = 1
    MARKED_OUTPUT = 2
    NARROWER_PROFILE = 3
    APPROXIMATE_REWRITE = 4
    STATIC_PROFILE = 5
    BOUND = 6
    EDIT = 7
    EARLIER_END = 8


class CureAttempt(NamedTuple):
    kind: str  # as the user is told of it, if there is no time for it
    findings: list[Finding]
    run: Callable[[], None]
    seconds: float  # that it is expected to take


def add_cures(
    found: Findings,
    path: Path,
    oracles: Oracles,
    recorder: Recorder,
    options: Options,
    fixed: FixResult | None = None,
) -> None:
    """Fills `cures` and `untried` of the report's findings. `fixed` is the result of the `fix` that left them."""
    recorded = [each for each in found.recorded if not each.finding.flaky]
    if not recorded:
        return
    recorder.say("trying cures")
    until: Until = "run" if any(each.finding.stage == "run" for each in recorded) else "build"
    trials = Trials(path, oracles, recorder.folder.scratch / "cure", until)
    options = replace(options, until=until, fallback_op=(), fallback_node=())
    if options.trtexec and read_trtexec(options.trtexec).is_all_options:
        options = replace(options, trtexec=None)  # or it would bring back each option that a cure takes away
    with _limited(oracles.workers.budget):
        _Search(trials, recorded, found.seconds, options, fixed).run()


@contextlib.contextmanager
def _limited(budget: Budget) -> Iterator[None]:
    """Ends the budget earlier, for the block. Its probes do not count as the search's."""
    seconds, probes = budget.seconds, budget.probes
    end = budget.elapsed + _WIND_UP * max(_LEAST_SECONDS, _SHARE_OF_THE_RUN * budget.elapsed)
    budget.seconds = end if seconds is None else min(seconds, end)
    try:
        yield
    finally:
        budget.seconds, budget.probes = seconds, probes


class _Search:
    def __init__(
        self, trials: Trials, recorded: list[Recorded], seconds: float, options: Options, fixed: FixResult | None
    ) -> None:
        """`seconds` is how long the stages took that made the findings."""
        self._seconds = seconds
        self._seconds_to_find = {id(each.finding): each.seconds for each in recorded}
        self._trials = trials
        self._fixed = fixed
        self._findings = [each.finding for each in recorded]
        self._faults = {id(each.finding): each.fault for each in recorded}
        self._options = options
        self._types = trials.oracles.types
        self._settings = Config(options).common
        self._cures: dict[int, list[tuple[Rank, Cure]]] = {id(finding): [] for finding in self._findings}

    def run(self) -> None:
        for attempt in self._attempts():
            try:
                self._check_time(attempt)
                attempt.run()
            except (OutOfTime, SearchStopped, UnavailableError):  # the findings stand, whatever stops a trial
                for finding in attempt.findings:
                    finding.untried.append(attempt.kind)
        for finding in self._findings:
            ranked = sorted(self._cures[id(finding)], key=lambda each: each[0])
            finding.cures = [cure for _, cure in ranked]

    def _check_time(self, attempt: CureAttempt) -> None:
        """A trial that cannot end in time would only make the user wait. After a short run, each is begun."""
        seconds_left = self._trials.oracles.workers.budget.allow(math.inf)
        was_long = _SHARE_OF_THE_RUN * self._seconds > _LEAST_SECONDS
        if was_long and attempt.seconds > seconds_left:
            raise OutOfTime

    def _trial_seconds(self, cured: list[Finding]) -> float:
        """While another fault remains, a trial repeats the whole run but for the search for those that it cures."""
        if len(cured) == len(self._findings):
            return 0.0  # there is no telling, since the run never built the model in one piece
        return self._seconds - sum(self._seconds_to_find[id(finding)] for finding in cured)

    def _rewriting_seconds(self) -> float:
        """`fix` rewrites what the parser refuses, and must then find the later faults anew in the changed model."""
        refused = [finding for finding in self._findings if finding.stage == "parse"]
        return _FIX_OVER_BISECT * self._trial_seconds(refused) if refused and self._fixed is None else 0.0

    def _attempts(self) -> Iterator[CureAttempt]:
        """The likeliest first. Which are needed depends on how the earlier ones went."""
        cramped = [finding for finding in self._findings if finding.cause == "workspace-too-small"]
        yield from self._on_each("builder options", self._try_builder_options, cramped)
        rewriting = CureAttempt("rewrites", self._findings, self._try_rewrites, self._rewriting_seconds())
        has_rewrites = any(finding.rewrites or finding.stage == "parse" for finding in self._findings)
        if has_rewrites:
            yield rewriting
        past_the_parser = [finding for finding in self._findings if finding.stage != "parse" and finding.nodes]
        if sizes.varying_sizes(self._types.sampler):
            yield from self._on_each("a narrower profile", self._try_profiles, past_the_parser)
        if not has_rewrites:  # a search among rewrites that were not meant for the fault can take all the time
            uncured = [finding for finding in past_the_parser if not self._cures[id(finding)]]
            yield from self._on_each("an earlier end", self._try_earlier_end, uncured, runs_fix=True)
            yield rewriting
        yield from self._on_each(
            "edits of the inputs and outputs", self._try_edits, self._not_rewritten(), runs_fix=True
        )
        yield from self._on_each("a bound", self._try_bound, self._not_rewritten(), runs_fix=True)
        others = [finding for finding in self._not_rewritten() if finding.stage != "parse"]
        roomy = [finding for finding in others if finding not in cramped]
        yield from self._on_each("builder options", self._try_builder_options, roomy)
        together = [finding for finding in others if finding.context and finding.nodes]
        yield from self._on_each("one more output", self._try_marked_outputs, together, runs_fix=True)

    def _on_each(
        self, kind: str, step: Callable[[Finding], None], findings: Iterable[Finding], runs_fix: bool = False
    ) -> Iterator[CureAttempt]:
        for finding in findings:
            seconds = self._trial_seconds([finding]) * (_FIX_OVER_BISECT if runs_fix else 1)
            yield CureAttempt(kind, [finding], partial(step, finding), seconds)

    def _not_rewritten(self) -> list[Finding]:
        return [finding for finding in self._findings if not self._has(finding, Rank.REWRITE)]

    def _has(self, finding: Finding, rank: Rank) -> bool:
        return any(own == rank for own, _ in self._cures[id(finding)])

    def _screen(self, finding: Finding) -> Screen:
        return Screen.of(self._faults[id(finding)], self._trials.oracles, self._settings)

    def _try_rewrites(self) -> None:
        result = self._fixed or self._trials.fix(self._options, Request())
        if result is not None:
            self._keep_rewrites(result, self._findings, Rank.REWRITE, [])
        left = self._not_rewritten()
        if not left or (result is not None and not any("--allow-" in each.reason for each in result.refused)):
            return
        result = self._trials.fix(self._options, Request(allow_approximate=True, allow_io_change=True))
        if result is None:
            return
        flags = []
        if any(step.verdict == "approximate" for step in result.rewrites):
            flags.append("--allow-approximate")
        if result.io_changes:
            flags.append("--allow-io-change")
        self._keep_rewrites(
            result, left, Rank.APPROXIMATE_REWRITE, flags or ["--allow-approximate", "--allow-io-change"]
        )

    def _keep_rewrites(self, result: FixResult, findings: list[Finding], rank: Rank, flags: list[str]) -> None:
        for finding in findings:
            if not is_gone(finding, result.remaining):
                continue
            names = involved(finding)
            steps = [step for step in result.rewrites if not names.isdisjoint(step.nodes)] or result.rewrites
            rewrite = next((step.rewrite for step in steps if step.rewrite in finding.rewrites), None)
            if finding.nodes and steps:
                rewrite = rewrite or steps[0].rewrite
                says = f"The rewrite {some(list(dict.fromkeys(step.rewrite for step in steps)), 3)} cures it."
            else:
                says = " ".join(["'fix' cures it.", *result.edits])
            if any(step.verdict == "approximate" for step in steps):
                says += " The results change a little."
            if result.status == "unverified":
                says += " The result could not be compared with the original."
            all_flags = [*flags, *flags_of_options(self._options, "fix")]
            self._cures[id(finding)].append((rank, Cure(_with_rest(says, result), "fix", all_flags, rewrite)))

    def _try_profiles(self, finding: Finding) -> None:
        """A build fault's edge is found on its reproducer, and then tried on the whole model."""
        sampler, screen = self._types.sampler, self._screen(finding)
        for end, static in sizes.static_profiles(sampler):
            if finding.stage == "build":
                if screen.fails_fixed_at(end) or not screen.builds(static.profile):
                    continue
                widest = sizes.widest_profile(sampler, end, screen.builds)
                if widest is not None and self._try_profile(finding, widest, Rank.NARROWER_PROFILE):
                    return
            if self._try_profile(finding, static, Rank.STATIC_PROFILE):
                return

    def _try_profile(self, finding: Finding, narrowed: sizes.Narrowed, rank: Rank) -> bool:
        profile = with_wildcards(narrowed.profile, self._types.graph.inputs)
        works = self._try_options(finding, shape_options(profile), narrowed.says, rank)
        if works:
            finding.notes.append(narrowed.edge)
        return works

    def _try_builder_options(self, finding: Finding) -> None:
        screen = self._screen(finding) if finding.stage == "build" and finding.nodes else None
        for change, says in self._builder_changes(finding):
            try:
                settings = Config(replace(self._options, **change)).common
                if screen is not None and not screen.builds(settings=settings):
                    continue
            except InputError:  # this TensorRT has no such option
                continue
            if self._try_options(finding, change, says, Rank.BUILDER_OPTION):
                return

    def _builder_changes(self, finding: Finding) -> Iterator[tuple[dict[str, Any], str]]:
        settings = self._settings
        if settings.workspace is not None:
            yield {"workspace": None}, "It works with no limit on the workspace."
        if self._options.memory_pools:
            yield {"workspace": None, "memory_pools": None}, "It works with no limits on the memory pools."
        if settings.precision != "fp32":
            yield {"precision": "fp32"}, "It works in fp32."
        for level in (0, 5) if finding.stage == "build" else (0,):
            if settings.optimization_level != level:
                yield {"optimization_level": level}, f"It works at optimization level {level}."
        if settings.precision != "fp16" and finding.stage == "build":
            yield {"precision": "fp16"}, "It builds in fp16. Check the results with 'verify'."

    def _try_options(self, finding: Finding, change: dict[str, Any], says: str, rank: Rank) -> bool:
        options = replace(self._options, **change)
        report = self._trials.bisect(options)
        if report is None or not is_gone(finding, report.findings):
            return False
        self._cures[id(finding)].append((rank, Cure(says, "bisect", flags_of_options(options, "bisect"))))
        return True

    def _try_edits(self, finding: Finding) -> None:
        nodes = set(self._faults[id(finding)].nodes)
        if not nodes or self._has(finding, Rank.EDIT):
            return
        proposals = edits.constant_inputs(self._types, nodes)
        if finding.cause != "unsupported-op":
            proposals = itertools.chain(proposals, edits.frozen_shapes(self._types))
        if not any(self._try_proposal(finding, proposal, Rank.EDIT) for proposal in proposals):
            self._try_earlier_end(finding)

    def _try_earlier_end(self, finding: Finding) -> None:
        if self._has(finding, Rank.EARLIER_END):
            return
        for proposal in edits.earlier_end(self._types, self._faults[id(finding)].nodes):
            self._try_proposal(finding, proposal, Rank.EARLIER_END)

    def _try_bound(self, finding: Finding) -> None:
        if self._has(finding, Rank.BOUND):
            return
        for proposal in edits.bounds(self._types, self._faults[id(finding)].nodes):
            self._try_proposal(finding, proposal, Rank.BOUND)

    def _try_marked_outputs(self, finding: Finding) -> None:
        for proposal in edits.marked_outputs(self._screen(finding), finding.stage == "build"):
            if self._try_proposal(finding, proposal, Rank.MARKED_OUTPUT):
                return

    def _try_proposal(self, finding: Finding, proposal: edits.Proposal, rank: Rank) -> bool:
        """It is kept for every finding that it cures and that no rewrite does."""
        result = self._trials.fix(self._options, Request(proposal.edits))
        if result is None or not is_gone(finding, result.remaining):
            return False
        cure = Cure(_with_rest(proposal.says, result), "fix", proposal.flags + flags_of_options(self._options, "fix"))
        for each in self._not_rewritten():
            if is_gone(each, result.remaining) and not self._has(each, rank):
                self._cures[id(each)].append((rank, cure))
        return True


def _with_rest(says: str, result: FixResult) -> str:
    return f"{says} Other faults remain." if result.remaining else says


def shape_options(profile: Profile) -> dict[str, Any]:
    options: dict[str, Any] = dict.fromkeys(SHAPE_KEYS)
    if not profile:
        return options
    if all(ends["min"] == ends["max"] for ends in profile.values()):
        return {**options, "shapes": spell_shapes(profile, "opt")}
    return {**options, **range_flags(profile)}
