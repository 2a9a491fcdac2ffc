"""Finds the nodes behind failures that name none: crashes, hangs, most build errors, and wrong answers.

All remaining nodes are judged together, so that each has its true context. A failure is reduced to a 1-minimal
group; a cut between the group's nodes is made if that cures it, or else the culprit is taken out; and so on until
everything that remains passes.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from onnxtrt_debug.backends.oracle import Oracle, OutOfTime, Verdict, ask, ask_all
from onnxtrt_debug.graph import walk
from onnxtrt_debug.graph.cut import Piece, as_given
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.search.divide import curing_cut
from onnxtrt_debug.search.fault import Fault
from onnxtrt_debug.search.identity import Identity, cause_of, fails_as, identity, mentioned
from onnxtrt_debug.search.isolate import Isolator, named_in
from onnxtrt_debug.search.partition import Split
from onnxtrt_debug.search.reproduce import Trial


@dataclass
class BlindSearch:
    split: Split  # gains the culprits and the cuts
    oracle: Oracle
    tell: Callable[[Fault], None]
    whole: Oracle | None = None  # judges the regions, where that differs: it keeps their engines
    opaque: bool = False  # the oracle says only pass or fail, and each question is dear
    excuse: Callable[[Fault, list[int]], bool] = lambda fault, group: False  # true if no node is to blame for it
    faults: dict[tuple[Identity, str, bool], Fault] = field(default_factory=dict)
    skipped: set[int] = field(default_factory=set)  # nodes that the search leaves out, although they are not to blame
    excused: set[int] = field(default_factory=set)  # those of them that failed

    def __post_init__(self) -> None:
        self._isolator = Isolator(self.opaque)

    def run(self, among: Collection[int] | None = None) -> None:
        while regions := self._regions(among):
            cutter = self.split.cutter(self.skipped)
            pieces = [self._piece(cutter, region) for region in regions]
            verdicts = ask_all(self.whole or self.oracle, pieces)
            failing = next((i for i, verdict in enumerate(verdicts) if not verdict.passed), None)
            if failing is None or not self._pursue(cutter, regions[failing], pieces[failing], verdicts[failing]):
                return

    def _regions(self, among: Collection[int] | None) -> list[list[int]]:
        """The nodes still to be judged, divided only by the cuts that cure something."""
        split = self.split
        graph, cutter = split.graph, split.cutter(self.skipped)
        gone = {*split.outside, *self.skipped}
        self.skipped.update(cutter.stranded(gone, set(graph.live) - gone))
        needed = graph.upstream(graph.outputs)
        regions: dict[int, list[int]] = {}
        for n, level in split.levels(()).items():
            if n in needed and n not in gone and n not in self.skipped and (among is None or n in among):
                idle = graph.ops[n] == "Constant" or (level < 0 and n in cutter.constant)
                if not idle or any(name in graph.outputs for name in graph.makes[n]):
                    regions.setdefault(max(level, 0), []).append(n)
        return [regions[level] for level in sorted(regions)]

    def _piece(self, cutter: Cutter, region: list[int]) -> Piece:
        split = self.split
        untouched = not (split.outside or split.apart or self.skipped or split.graph.is_edited or split.tidy)
        whole = untouched and cutter.closure(region) >= split.graph.upstream(split.graph.outputs)
        return as_given(split.graph) if whole else cutter.piece(set(region))

    def _pursue(self, cutter: Cutter, region: list[int], piece: Piece, verdict: Verdict) -> bool:
        """Deals with one failure. False if no node can be tied to it, so that the search cannot go on."""
        graph = cutter.graph
        wanted = identity(graph, verdict)
        trial = Trial(self.oracle, cutter, wanted, piece, verdict)
        if not self.opaque:
            cutter.edges.refine()
        try:
            if not self.opaque and not self._comes_again(trial, 1):
                return self._unplaced(trial, "It failed once and passed when tried again.", flaky=True)
            group = self._isolator.group(trial, region)
            if group is None:
                return self._unplaced(trial, "Only the whole file fails, and no set of its nodes.")
            if not self.opaque and not self._comes_again(trial, 1 if verdict.failure == "hang" else 3):
                return self._unplaced(trial, "The same model sometimes passes, so no node is blamed.", flaky=True)
            if self.opaque and not self.faults and len(group) == 1 and self._fails_on_anything(trial, region, group[0]):
                return self._unplaced(trial, "It fails on unrelated nodes too, so none is blamed. Check the command.")
            self._blame(trial, group)
        except OutOfTime:
            if not any(fault.identity == wanted for fault in self.faults.values()):
                self._unplaced(
                    trial, "The time budget ended first. The culprit is among the reproducer's nodes.", minimal=False
                )
            raise
        return True

    def _comes_again(self, trial: Trial, times: int) -> bool:
        return all(
            fails_as(trial.cutter.graph, ask(self.oracle, trial.best[0], again=True), trial.wanted)
            for _ in range(times)
        )

    def _fails_on_anything(self, trial: Trial, region: list[int], culprit: int) -> bool:
        """A broken check fails on everything, which would make the first node the culprit, and then the second."""
        others = [region[len(region) // 2], region[-1]]
        return culprit == region[0] and culprit not in others and all(trial.faithful([[n] for n in others]))

    def _blame(self, trial: Trial, group: list[int]) -> None:
        cutter, split = trial.cutter, self.split
        graph = cutter.graph
        named = named_in(graph, trial.best[1].message, group)
        culprit = named[0] if named and "ForeignNode" not in trial.best[1].message else max(group)
        members = cutter.closure(group)
        reproducer = trial.shrunk([culprit, *(n for n in group if n != culprit)], members)
        verdict = reproducer.verdict
        fault = Fault(trial.wanted, cause_of(verdict), verdict.message, reproducer, flaky=verdict.flaky)
        fault.context = {n for n in reproducer.piece.nodes if n != culprit and graph.ops[n] != "Constant"}
        if self.excuse(fault, group):
            self.skipped.add(culprit)
            self.excused.add(culprit)
            return
        sources = [] if self.opaque else sorted(members & split.edges.shape_sources)
        if set(sources) - {culprit}:
            shown = ", ".join(walk.label(graph.nodes[n]) for n in sources[:3])
            fault.notes.append(f"A size here depends on data; its source is {shown}.")
        pairs = curing_cut(split, self.skipped, trial, group, sources, culprit) if reproducer.minimal else None
        fault.cured_by_cut = pairs is not None
        # Failures that say nothing are alike only if the same kind of node is behind them.
        key = (trial.wanted, graph.ops[culprit] if not trial.wanted.text or self.opaque else "", fault.cured_by_cut)
        known = self.faults.setdefault(key, fault)
        known.context |= fault.context
        self._add(known, culprit, verdict)
        if pairs is not None:
            split.apart |= pairs
        elif len(group) == 1 and not self.opaque:
            self._screen(trial, known, culprit)

    def _add(self, fault: Fault, n: int, verdict: Verdict) -> None:
        graph = self.split.graph
        names = set(mentioned(graph, verdict.message))
        fault.nodes[n] = [
            walk.label(node) for node in graph.inner_nodes(graph.nodes[n]) if names & {node.name, *node.output}
        ]
        fault.context -= set(fault.nodes)
        if not fault.cured_by_cut:
            self.split.outside[n] = fault.cause
        self.tell(fault)

    def _screen(self, trial: Trial, fault: Fault, culprit: int) -> None:
        """Tries alone the later nodes of the culprit's kind, which saves a whole search for each."""
        split = self.split
        graph, cutter = split.graph, split.cutter(self.skipped)
        gone = {*split.outside, *self.skipped}
        needed = graph.upstream(graph.outputs)
        alike = [
            n for n in sorted(needed - gone) if graph.ops[n] == graph.ops[culprit] and not walk.bodies(graph.nodes[n])
        ]
        if fault.cause not in ("no-implementation", "limit-exceeded", "segfault", "crash") or len(alike) > 200:
            return
        for n, verdict in zip(alike, ask_all(self.oracle, [cutter.piece({n}) for n in alike]), strict=True):
            alone = (
                not any(name in graph.producer for name in cutter.valued(n)[1])
                and cutter.valued(n)[0] <= cutter.derived
            )
            if alone and fails_as(graph, verdict, trial.wanted):
                self._add(fault, n, verdict)

    def _unplaced(self, trial: Trial, note: str, flaky: bool = False, minimal: bool = True) -> bool:
        verdict = trial.best[1]
        fault = Fault(
            trial.wanted, cause_of(verdict), verdict.message, trial.reproducer(minimal), notes=[note], flaky=flaky
        )
        self.faults[trial.wanted, "?", False] = fault
        self.tell(fault)
        return False
