"""Finds the nodes behind failures that name none: crashes, hangs, most build errors, and wrong answers.

All remaining nodes are judged together, so that each has its true context. A failure is reduced to a 1-minimal
group; a cut between the group's nodes is made if that cures it, or else the culprit is taken out; and so on until
everything that remains passes.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from onnxtrt_debug.backends.oracle import Oracle, OutOfTime, Verdict, ask, ask_all
from onnxtrt_debug.graph import walk
from onnxtrt_debug.graph.cut import Piece, as_given
from onnxtrt_debug.search import reduce
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.search.fault import Fault
from onnxtrt_debug.search.identity import Identity, cause_of, fails_as, identity, mentioned
from onnxtrt_debug.search.partition import Split
from onnxtrt_debug.search.reproduce import Trial, nearest

_MOST_CUTS_TRIED = 12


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
    _cleared: set[int] = field(default_factory=set)  # a prefix that is known not to fail
    _cleared_of: Identity | None = None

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
            group = self._isolate(trial, region, verdict)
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

    def _named(self, cutter: Cutter, message: str, among: Collection[int]) -> list[int]:
        """The nodes that a message names: by their own name first, then by an inner node's or a tensor's."""
        graph = cutter.graph
        names = mentioned(graph, message)
        owners: dict[str, int] = {}
        for n in among if names else ():
            for node in graph.inner_nodes(graph.nodes[n]):
                owners.update(dict.fromkeys((node.name, *node.output), n))
            owners.update(dict.fromkeys(graph.makes[n], n))
        direct = [n for name in names for n in among if graph.nodes[n].name == name]
        return list(dict.fromkeys(direct + [owners[name] for name in names if name in owners]))

    def _isolate(self, trial: Trial, region: list[int], verdict: Verdict) -> list[int] | None:
        cutter, width = trial.cutter, self.oracle.jobs
        graph = cutter.graph
        named = [] if self.opaque else self._named(cutter, verdict.message, trial.best[0].nodes)[:3]
        for n in named:
            if trial.faithful([[n]])[0]:
                return self._within(trial, [n])
        if not self.opaque:
            if trial.best[0].model is graph.model and not trial.faithful([region])[0]:
                return None
            region = self._neighbourhood(trial, named, region) or reduce.failing_window(region, trial.faithful, width)
        passes = 0
        while self._cleared_of == trial.wanted and passes < len(region) - 1 and region[passes] in self._cleared:
            passes += 1
        fails = len(region)
        for size in [region.index(n) + step for n in named[:1] if n in region for step in (1, 0)]:
            if passes < size < fails:
                passes, fails = (passes, size) if trial.faithful([region[:size]])[0] else (size, fails)
        size = reduce.boundary(lambda size: region[:size], passes, fails, trial.faithful, width)
        self._cleared, self._cleared_of = set(region[: size - 1]), trial.wanted
        last = region[size - 1]
        group = reduce.partners([last], nearest(graph, [last], self._cleared), trial.faithful, width)
        if not trial.faithful([group])[0]:
            return None
        return self._within(trial, reduce.one_minimal(group, trial.faithful, keep=last if self.opaque else None))

    def _neighbourhood(self, trial: Trial, named: list[int], region: list[int]) -> list[int] | None:
        """The nodes around the one that TensorRT names, if those fail by themselves."""
        start = [n for n in named if n in region][:1]
        around = start + nearest(trial.cutter.graph, start, set(region))
        sizes = (size for size in (8, 32, 128, 512) if start and size < len(region) // 2)
        return next((sorted(around[:size]) for size in sizes if trial.faithful([around[:size]])[0]), None)

    def _within(self, trial: Trial, group: list[int]) -> list[int]:
        """The group, unless what it takes along fails by itself."""
        graph = trial.cutter.graph
        carried = sorted(n for n in trial.cutter.closure(group).difference(group) if graph.ops[n] != "Constant")
        if not carried or not trial.faithful([carried])[0]:
            return group
        size = reduce.boundary(lambda size: carried[:size], 0, len(carried), trial.faithful)
        last = carried[size - 1]
        return reduce.one_minimal(reduce.partners([last], carried[: size - 1][::-1], trial.faithful), trial.faithful)

    def _blame(self, trial: Trial, group: list[int]) -> None:
        cutter, split = trial.cutter, self.split
        graph = cutter.graph
        named = self._named(cutter, trial.best[1].message, group)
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
        pairs = (
            self._curing_cut(trial.wanted, group, set(reproducer.piece.nodes), sources, culprit)
            if reproducer.minimal
            else None
        )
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

    def _curing_cut(
        self, wanted: Identity, group: list[int], members: set[int], sources: list[int], culprit: int
    ) -> set[tuple[int, int]] | None:
        """Pairs of nodes to keep apart, such that each side of the failing nodes passes."""
        split = self.split
        nodes = split.cutter(self.skipped).closure(group)
        for pairs in self._cuts(group, members, sources, culprit):
            if pairs <= split.apart:
                continue
            trial = Split(split.graph, split.edges, split.outside, split.apart | pairs)
            cutter, levels = trial.cutter(self.skipped), trial.levels(())
            sides: dict[int, set[int]] = {}
            for n in {*group, *(nodes & cutter.barred), *(second for _, second in pairs if second in nodes)}:
                sides.setdefault(levels[n], set()).add(n)
            verdicts = ask_all(self.oracle, [cutter.piece(side) for side in sides.values()]) if len(sides) > 1 else []
            # A cut at a source serves every reader at once, so it is worth making even if another fault remains.
            at_source = next(iter(pairs))[0] in sources
            if verdicts and all(v.passed or (at_source and not fails_as(split.graph, v, wanted)) for v in verdicts):
                return pairs
        return None

    def _cuts(
        self, group: list[int], members: set[int], sources: list[int], culprit: int
    ) -> Iterator[set[tuple[int, int]]]:
        """Cuts worth a try: after the source of a data-dependent size, then from the culprit outwards."""
        graph, edges = self.split.graph, self.split.edges
        constant = self.split.cutter().constant
        computed = {
            n
            for n in members
            if n not in constant
            and (n in group or not edges.data_dependent.isdisjoint(graph.makes[n]) or len(group) > 1)
        }
        firsts = sources + nearest(graph, [culprit], computed) + [culprit]
        for first in list(dict.fromkeys(firsts))[:_MOST_CUTS_TRIED]:
            if not all(map(edges.can_cross, graph.makes[first])):
                continue
            readers = {r for name in graph.makes[first] for r in graph.readers.get(name, ())}
            seconds = readers if first in sources else readers & members or {n for n in group if n > first}
            if seconds and (seconds & members):
                yield {(first, second) for second in seconds}

    def _unplaced(self, trial: Trial, note: str, flaky: bool = False, minimal: bool = True) -> bool:
        verdict = trial.best[1]
        fault = Fault(
            trial.wanted, cause_of(verdict), verdict.message, trial.reproducer(minimal), notes=[note], flaky=flaky
        )
        self.faults[trial.wanted, "?", False] = fault
        self.tell(fault)
        return False
