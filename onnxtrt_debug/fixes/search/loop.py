"""The search of `fix`: find the culprits, rewrite them, and repeat.

onnxruntime judges each rewrite at once. TensorRT judges it in the next bisection, where a new node that it refuses is a
culprit like any other. If nothing cures that node, the rewrite that made it is taken back and the next one is tried.
Drafts are only parsed until no rewrite is left to try; then they are built, and only one that builds is run.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from onnxtrt_debug.errors import InputError
from onnxtrt_debug.fixes.lib.rewrite import NEEDS_FOLDING, Rewrite
from onnxtrt_debug.fixes.search import surgery
from onnxtrt_debug.fixes.search.bench import Bench
from onnxtrt_debug.fixes.search.drafts import Attempt, Draft, Origin
from onnxtrt_debug.fixes.search.judge import judge
from onnxtrt_debug.fixes.search.proof import Broken
from onnxtrt_debug.fixes.search.setbacks import setbacks
from onnxtrt_debug.fixes.search.targets import Culprit, Reach, culprits
from onnxtrt_debug.options import Until
from onnxtrt_debug.text import count

Aims = Mapping[str, Culprit | None]  # the nodes to rewrite by name, each with the culprit that this should cure


@dataclass
class Search:
    bench: Bench
    rewrites: Sequence[Rewrite]
    approximate: bool  # whether rewrites may change the results
    change_io: bool  # whether rewrites may change the types of inputs and outputs
    history: list[Draft] = field(init=False)  # the last one is the best so far
    refused: dict[Attempt, str] = field(default_factory=dict)  # these are not tried again
    declined: dict[Attempt, str] = field(default_factory=dict)  # these may fit once a neighbour has changed
    errors: dict[Attempt, str] = field(default_factory=dict)  # exceptions that rewrites raised
    _setback_counts: Counter[Attempt] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.history = [Draft(self.bench.original)]

    def run(self, forced: Collection[str], until: Until | None) -> Draft:
        """Goes on from the last draft, up to a stage. The `forced` rewrites are applied wherever they fit.

        Raises OutOfTime. However it ends, `history[-1]` is the best draft so far.
        """
        while True:
            if len(self.history) == 1:
                self._force(forced)
            draft = self.history[-1]
            if draft.report is None:
                draft.report = self.bench.bisect(draft.types, until if draft.stage == "run" else draft.stage)
            if draft.report.out_of_time:
                return draft
            left = culprits(draft.types.graph, draft.report)
            if self._rewrite_culprits(left) or self._take_back(left):
                continue
            if draft.stage == "parse" and until != "parse":
                draft.stage = "build"
            elif draft.stage == "build" and until != "build" and not left:
                draft.stage = "run"
            else:
                return draft
            draft.report = None

    def _force(self, names: Collection[str]) -> None:
        for rewrite in self.rewrites:
            if rewrite.name in names:
                self._try(rewrite, dict.fromkeys(self.history[-1].ops))

    def _rewrite_culprits(self, left: list[Culprit]) -> bool:
        """Rewrites each culprit once, and says whether any changed. Nodes nearby are touched only if no culprit is."""
        start = self.history[-1]
        rewrites = self.rewrites
        if start.stage == "run":  # folding seldom changes what an engine computes, and each try costs a search
            rewrites = sorted(rewrites, key=lambda rewrite: NEEDS_FOLDING in rewrite.causes)
        for reach in Reach:
            for rewrite in rewrites:
                if reach is Reach.NEAR and not rewrite.ops:  # a rewrite for any op would change healthy nodes
                    continue
                steps_before = len(self.history[-1].steps)
                self._try(rewrite, {name: culprit for culprit in left for name in culprit.at(reach)})
                draft = self.history[-1]
                for step in range(steps_before, len(draft.steps)):
                    left = _not_dealt_with(left, draft, step, reach, rewrite)
            if self.history[-1] is not start:
                return True
        return False

    def _try(self, rewrite: Rewrite, aims: Aims) -> None:
        """Rewrites all the nodes in one step, leaving out those for which onnxruntime disagrees."""
        draft = self.history[-1]
        names = [name for name in aims if draft.admits(rewrite, name)]
        names = [name for name in names if Attempt(rewrite.name, name) not in self.refused]
        if not names:
            return
        edit = surgery.apply(rewrite, draft.facts, set(names), self.change_io)
        self.declined.update((Attempt(rewrite.name, name), why) for name, why in edit.declined.items() if why)
        self.errors.update((Attempt(rewrite.name, name), why) for name, why in edit.errors.items())
        if not edit.made:
            return
        if rewrite.approximate and not self.approximate:
            self.refused.update((Attempt(rewrite.name, name), "it needs --allow-approximate") for name in edit.made)
            return
        done = sum(len(step.nodes) for step in draft.steps)
        self.bench.say(f"rewriting {count(len(edit.made), 'node')}: {rewrite.name} ({done:,} rewritten so far)")
        try:
            types = self.bench.open(edit.model)
            step = judge(rewrite, names, edit, draft.facts, types.graph, self.bench)
        except (Broken, InputError) as error:
            for group in self._groups_to_retry(rewrite, edit, error):
                self._try(rewrite, {name: aims[name] for name in group})
            return
        origins = dict(draft.origins)
        for name, made in edit.made.items():
            origin = Origin(len(draft.steps), rewrite, (name, *edit.along[name]), draft.origins.get(name), aims[name])
            origins.update(dict.fromkeys(made, origin))
        self.history.append(Draft(types, [*draft.steps, step], origins))

    def _groups_to_retry(self, rewrite: Rewrite, edit: surgery.Edit, error: Exception) -> list[list[str]]:
        """Refuses the rewrite for the nodes that it got wrong. Where those are not known, it halves the nodes."""
        rewritten = list(edit.made)
        wrong_tensors = error.tensors if isinstance(error, Broken) else {}
        wrong = {name: wrong_tensors[x] for name in rewritten for x in edit.tensors[name] if x in wrong_tensors}
        if not wrong and len(rewritten) == 1:
            wrong = {rewritten[0]: " ".join(str(error).split())}
        if not wrong:
            half = len(rewritten) // 2
            return [rewritten[:half], rewritten[half:]]
        self.refused.update((Attempt(rewrite.name, name), why) for name, why in wrong.items())
        return [[name for name in rewritten if name not in wrong]]

    def _take_back(self, left: list[Culprit]) -> bool:
        """Goes back to the last draft before any rewrite that is to blame for a culprit. Says whether there was one."""
        found = setbacks(self.history[0], self.history[-1], left, self.declined, self._setback_counts)
        if not found:
            return False
        for origin, reason in found:
            self.refused.update(dict.fromkeys(origin.attempts(), reason))
        earliest = min(setback.origin.step for setback in found)
        self.history = [draft for draft in self.history if len(draft.steps) <= earliest]
        return True


def _not_dealt_with(left: list[Culprit], draft: Draft, step: int, reach: Reach, rewrite: Rewrite) -> list[Culprit]:
    """The culprits that are still there after a step.

    Where the step rewrote a culprit's neighbours, it becomes the culprit's origin, so that it is taken back if the
    fault stays.
    """
    rewritten = set(draft.steps[step].nodes)
    rest = []
    for culprit in left:
        touched = tuple(name for name in culprit.at(reach) if name in rewritten)
        if not touched:
            if all(name in draft.ops for name in culprit.own):
                rest.append(culprit)
        elif reach is not Reach.OWN:
            for name in culprit.own:
                draft.origins[name] = Origin(step, rewrite, touched, draft.origins.get(name), culprit)
    return rest
