"""The search's method for failures that name no node: crashes, hangs, most build errors, and wrong answers.

A failure is reduced to a 1-minimal group of nodes. If a cut between those nodes cures it, they all stay in TensorRT.
Otherwise the culprit is taken out.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from onnxtrt_debug.backends.oracle import Oracle, Verdict, ask, ask_all, ask_until_one_fails
from onnxtrt_debug.causes import blame
from onnxtrt_debug.graph import walk
from onnxtrt_debug.graph.cut import Piece, whole_model
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.types.typed_piece import with_types
from onnxtrt_debug.search.blind.alike import Match, matches
from onnxtrt_debug.search.blind.controls import Excuse
from onnxtrt_debug.search.blind.divide import curing_cut
from onnxtrt_debug.search.blind.isolate import Isolator, Likely, named_in
from onnxtrt_debug.search.blind.suspect import Group
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.search.fault import Fault, Reproducer
from onnxtrt_debug.search.identity import cause_of, fails_as, identity, mentioned
from onnxtrt_debug.search.loop import Failure, SearchState
from onnxtrt_debug.search.partition import NO_LEVEL, levels
from onnxtrt_debug.search.plan import CutPlan
from onnxtrt_debug.search.trial import Trial

_MOST_ALIKE = 200
_REPEATS = 3  # how often a reproducer must fail again before it is believed
_NO_NODE = "?"  # the kind of a fault that is tied to no node

Control = Callable[[SearchState, Group], Group | Excuse]
# Is told the plan and the pieces of each round, and no pieces once one of them has failed.
Meanwhile = Callable[[CutPlan, Sequence[Piece]], None]


class BlindMethod:
    def __init__(
        self,
        oracle: Oracle,
        *,
        first_look: Oracle | None = None,
        among: Collection[int] | None = None,
        control: Control | None = None,
        meanwhile: Meanwhile = lambda plan, pieces: None,
        likely: Likely = lambda trial, region: [],
        is_black_box: bool = False,
    ) -> None:
        """Searches the nodes in `among`, or all. A suspect must pass `control` to be blamed.

        `first_look` is asked about whole regions. Its failure may be unconfirmed, as a smaller piece will confirm it.
        A black box says only pass or fail and each question is expensive, so it is never asked anything twice.
        """
        self._oracle = oracle
        self._first_look = first_look or oracle
        self._among = among
        self._control = control
        self._meanwhile = meanwhile
        self._is_black_box = is_black_box
        self._isolator = Isolator(is_black_box, likely)
        self._trial: Trial | None = None  # of the failure at hand

    def prepare(self, state: SearchState) -> SearchState:
        self._trial = None
        left = set(state.plan.graph.live) - state.gone
        return state.skipping(state.cutter().blocked_readers(state.gone, left))

    def ask(self, state: SearchState) -> Callable[[], Failure | None]:
        def first_failure() -> Failure | None:
            cutter = state.cutter()
            regions = self._regions(state, cutter)
            pieces = [_piece_of(state, cutter, region) for region in regions]
            self._meanwhile(state.plan, pieces)
            failed = ask_until_one_fails(self._first_look, pieces)
            if failed is None:
                return None
            self._meanwhile(state.plan, [])
            position, verdict = failed
            return Failure(regions[position], pieces[position], verdict)

        return first_failure

    def _regions(self, state: SearchState, cutter: Cutter) -> list[list[int]]:
        """The nodes still to be judged, divided only by the cuts that cure something."""
        graph = state.plan.graph
        left = graph.upstream(graph.outputs) - state.gone
        if self._among is not None:
            left.intersection_update(self._among)
        regions: dict[int, list[int]] = {}
        for n, level in levels(state.plan, state.plan.cutter()).items():
            is_constant = graph.ops[n] == "Constant" or (level == NO_LEVEL and n in cutter.constant_nodes)
            if n in left and (not is_constant or any(name in graph.outputs for name in graph.makes[n])):
                regions.setdefault(max(level, 0), []).append(n)
        return [regions[level] for level in sorted(regions)]

    def reduce(self, state: SearchState, failure: Failure) -> tuple[SearchState, list[Group]]:
        if not self._is_black_box:
            state = state.with_plan(state.plan.observed())
        graph = state.plan.graph
        wanted = identity(graph, failure.verdict)
        trial = self._trial = Trial(self._oracle, state.cutter(), wanted, failure.piece, failure.verdict)
        nodes = self._isolator.group(trial, failure.nodes)
        if nodes is None:
            if failure.verdict.unconfirmed and not fails_as(graph, ask(self._oracle, failure.piece), wanted):
                return state, []  # the next round starts from the oracle's new verdict
            if self._comes_again(trial, 1):
                return _stuck(state, trial, "Only the whole file fails, and no set of its nodes."), []
            return _stuck(state, trial, "It failed once and passed when tried again.", flaky=True), []
        if not self._comes_again(trial, 1 if failure.verdict.failure == "hang" else _REPEATS):
            return _stuck(state, trial, "The same model sometimes passes, so no node is blamed.", flaky=True), []
        if self._is_black_box and not state.faults and _fails_on_anything(trial, failure.nodes, nodes):
            return _stuck(state, trial, "It fails on unrelated nodes too, so none is blamed. Check the command."), []

        culprit = _culprit_among(graph, nodes, trial.smallest.verdict)
        reproducer = trial.shrunk([culprit, *(n for n in nodes if n != culprit)], trial.cutter.closure(nodes))
        return state, [self._group(trial, nodes, culprit, reproducer)]

    def _comes_again(self, trial: Trial, times: int) -> bool:
        if self._is_black_box:
            return True
        verdicts = (ask(self._oracle, trial.smallest.piece, again=True) for _ in range(times))
        return all(fails_as(trial.cutter.graph, verdict, trial.wanted) for verdict in verdicts)

    def _group(self, trial: Trial, nodes: list[int], culprit: int, reproducer: Reproducer) -> Group:
        graph, verdict = trial.cutter.graph, reproducer.verdict
        says_too_little = self._is_black_box or not trial.wanted.text or verdict.failure == "crash"
        fault = Fault(
            trial.wanted,
            cause_of(verdict),
            verdict.message,
            reproducer,
            context=frozenset(n for n in reproducer.piece.nodes if graph.ops[n] != "Constant"),
            flaky=verdict.flaky,
            kind=graph.ops[culprit] if says_too_little else "",
        )
        fault = fault.with_node(culprit, _inner_nodes_named(graph, culprit, verdict))
        return Group(trial, nodes, culprit, fault, frozenset(reproducer.piece.nodes))

    def confirm(self, state: SearchState, suspects: list[Group]) -> tuple[SearchState, list[Group]]:
        culprits = []
        for group in suspects:
            ruling = group if self._control is None else self._control(state, group)
            if isinstance(ruling, Excuse):
                state = state.excusing(group.culprit, ruling.doubt)
            else:
                culprits.append(ruling)
        return state, culprits

    def cut(self, state: SearchState, culprits: list[Group]) -> SearchState:
        """A cut between a group's nodes is made if that cures it. Otherwise its culprit leaves TensorRT."""
        for group in culprits:
            graph, fault = state.plan.graph, group.fault
            sources = self._size_sources(state, group)
            if set(sources) - {group.culprit}:
                shown = ", ".join(walk.label(graph.nodes[n]) for n in sources[:3])
                fault = fault.with_note(f"A size here depends on data; its source is {shown}.")
            pairs = curing_cut(state, group, sources) if fault.reproducer.minimal else None
            if pairs is None:
                state = state.with_fault(fault).with_plan(state.plan.without({group.culprit: fault.cause}))
            else:
                state = state.with_fault(replace(fault, cured_by_cut=True)).with_plan(state.plan.with_apart(pairs))
        return state

    def _size_sources(self, state: SearchState, group: Group) -> list[int]:
        """Those of the group's nodes, and of what they take along, that make a size depend on data."""
        if self._is_black_box:
            return []
        return sorted(group.trial.cutter.closure(group.nodes) & state.plan.types.dependence.sources)

    def find_alike(self, state: SearchState, culprits: list[Group]) -> list[Group]:
        """Tries the copies of each culprit's group, all at once."""
        if self._is_black_box:
            return []
        found = [copy for group in culprits for copy in self._failing_copies(state, group)]
        return self.confirm(state, found)[1]

    def _failing_copies(self, state: SearchState, group: Group) -> list[Group]:
        graph, cutter, wanted = state.plan.graph, state.cutter(), group.trial.wanted
        is_single = len(group.nodes) == 1
        if is_single and group.fault.cause not in blame.WHEN_BUILT_ALONE:
            return []
        blamed_alike = {n for fault in state.faults.values() if fault.identity == wanted for n in fault.nodes}
        left = graph.upstream(graph.outputs) - state.gone - blamed_alike
        if self._among is not None and not is_single:
            left.intersection_update(self._among)
        pattern = set(group.nodes) if is_single else {n for n in group.members if graph.ops[n] != "Constant"}
        copies = list(matches(graph, pattern, group.culprit, left))
        if is_single:
            copies = [match for match in copies if _needs_no_context(cutter, match[group.culprit])]
        if len(copies) > _MOST_ALIKE:
            return []
        pieces = [cutter.piece(set(match.values())) for match in copies]
        found = []
        for match, piece, verdict in zip(copies, pieces, ask_all(self._oracle, pieces), strict=True):
            if fails_as(graph, verdict, wanted):
                found.append(self._copy_of(group, match, Trial(self._oracle, cutter, wanted, piece, verdict)))
        return found

    def _copy_of(self, group: Group, match: Match, trial: Trial) -> Group:
        nodes = [match[n] for n in group.nodes if n in match]
        copy = self._group(trial, nodes, match[group.culprit], trial.reproducer())
        context = frozenset(match.values()) - {copy.culprit}
        return replace(copy, fault=replace(copy.fault, context=context), members=frozenset(match.values()))

    def give_up(self, state: SearchState) -> SearchState:
        trial = self._trial
        if trial is None or any(fault.identity == trial.wanted for fault in state.faults.values()):
            return state
        note = "The time budget ended first. The culprit is among the reproducer's nodes."
        return _stuck(state, trial, note, minimal=False)


def _piece_of(state: SearchState, cutter: Cutter, region: list[int]) -> Piece:
    """A region that is the whole model is asked about as the user saved it."""
    plan, graph = state.plan, state.plan.graph
    if plan.is_untouched and not state.skipped and cutter.closure(region) >= graph.upstream(graph.outputs):
        return with_types(whole_model(graph), plan.types)
    return cutter.piece(region)


def _culprit_among(graph: Graph, nodes: list[int], verdict: Verdict) -> int:
    if cause_of(verdict) == blame.GROWING_STATE:  # TensorRT names the tensors that the state's sizes come from
        loops = [n for n in nodes if _holds_a_loop(graph, n)]
        nodes = sorted(loops)[-1:] or nodes
    named = named_in(graph, verdict.message, nodes)
    if named and not blame.is_about_fused_nodes(verdict.message):
        return named[0]
    return max(nodes)


def _holds_a_loop(graph: Graph, n: int) -> bool:
    return any(node.op_type in ("Loop", "Scan") for node in (graph.nodes[n], *graph.inner_nodes(graph.nodes[n])))


def _inner_nodes_named(graph: Graph, n: int, verdict: Verdict) -> list[str]:
    inner = graph.inner_nodes(graph.nodes[n])
    names = set(mentioned(graph, verdict.message)) if inner else set()
    return [walk.label(node) for node in inner if not names.isdisjoint({node.name, *node.output})]


def _needs_no_context(cutter: Cutter, n: int) -> bool:
    """Whether every value that TensorRT reads for the node comes along when it is cut out alone."""
    return not cutter.cut_values(n) and cutter.value_chain(n).nodes <= cutter.copied_nodes


def _fails_on_anything(trial: Trial, region: list[int], group: list[int]) -> bool:
    """A broken check fails on everything, which would make the first node the culprit, and then the second."""
    others = [region[len(region) // 2], region[-1]]
    return group == region[:1] and region[0] not in others and all(trial.each_fails([[n] for n in others]))


def _stuck(state: SearchState, trial: Trial, note: str, flaky: bool = False, minimal: bool = True) -> SearchState:
    """Records a failure that is tied to no node, which ends the search."""
    verdict = trial.smallest.verdict
    reproducer = trial.reproducer(minimal)
    fault = Fault(
        trial.wanted, cause_of(verdict), verdict.message, reproducer, notes=(note,), flaky=flaky, kind=_NO_NODE
    )
    return replace(state.with_updated(fault), is_stuck=True)
