"""Which cuts to keep. It is given the train and selection cases, and no other."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from pytest_skillopt._core.files import clean
from pytest_skillopt._core.text import listing
from pytest_skillopt._coverage.opinion import exercised_rules
from pytest_skillopt._coverage.rules import Rule, rules_of
from pytest_skillopt._coverage.search import Guards, find_guards
from pytest_skillopt._evaluator import Evaluator, OptimizerModel, Rollout, by_case, draws_of
from pytest_skillopt._gate.comparison import compare
from pytest_skillopt._shrinking.cuts import Cut, orphan_of, with_cuts
from pytest_skillopt._shrinking.tightening import proposed_cuts
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training.editor import Editor
from pytest_skillopt._training.optimizer import TargetFacts
from pytest_skillopt._training.parts import RefusedError
from pytest_skillopt._training.selection import total

MOST_TRIES = 9
"""Of the removals, and again of the optimizer's cuts."""


class Shrinker:
    def __init__(
        self,
        *,
        seed: Subject,
        editor: Editor,
        train: Sequence[Case],
        selection: Sequence[Case],
        settings: Settings,
        evaluator: Evaluator,
        optimizer_model: OptimizerModel,
        target: TargetFacts | None = None,
        on_progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.best = self._seed = seed
        self.files = list(dict.fromkeys(r.file for r in rules_of(seed) if r.file in editor.files))
        self.rules = rules_of(seed, self.files)
        self.cuts: list[Cut] = []
        """Every cut that was thought of. Its edit says what became of it."""
        self.untested: list[Rule] = []
        self._editor, self._settings, self._target = editor, settings, target
        self._train, self._cases = train, [*train, *selection]
        self._evaluator, self._model, self._say = evaluator, optimizer_model, on_progress
        self._kept: list[Cut] = []
        self._fragile: set[str] = set()
        """The cases that an earlier try broke, which are run first."""

    def shrink(self, after_scoring: Callable[[], None] = lambda: None) -> None:
        self._say("scoring the skill")
        runs = self._run(self._seed, self._cases)
        after_scoring()
        runs_of = by_case(runs)
        train_runs = [runs_of[case.id][0] for case in self._train]
        self._editor.originals.add(train_runs)
        rules = [rule for rule in self.rules if rule.shown == clean(rule.text)]  # No secret.
        is_quick = self._settings.preset == "quick"
        guards = _nothing_tried(rules, runs) if is_quick else self._guards(rules)
        exercised = exercised_rules(self._model, self._seed, guards, self._train)
        self.untested = [rule for rule in guards.unguarded if rule not in exercised]

        removals = [
            Cut.of([rule], "", f"Redundant: {listing(names, 3)} passed without it.")
            for rule, names in sorted(exercised.items())
            if not is_quick
        ]
        if self._settings.drop_untested:
            removals += [Cut.of([rule], "", "Untested.") for rule in self.untested]
        self._keep_those_that_hold(removals)

        gone = {*self.untested, *(rule for cut in self._kept for rule in cut.rules)}
        if (left := [rule for rule in rules if rule not in gone]) and not self._model.small:
            self._say("asking for shorter wording")
            text = "\n\n".join(self._editor.hide(self.best.texts[file]) for file in self.files)
            self._keep_those_that_hold(
                proposed_cuts(self._model, text, left, train_runs, self._target)
            )

    def _guards(self, rules: Sequence[Rule]) -> Guards:
        self._say("finding the rules that cases guard")
        return find_guards(self._evaluator, self._seed, self._cases, rules, self._settings.trials)

    def _keep_those_that_hold(self, cuts: Sequence[Cut]) -> None:
        """All together first, and then the halves of each group that does not hold."""
        self.cuts += cuts
        groups = deque(filter(None, [self._allowed(cuts)]))
        for number in range(1, MOST_TRIES + 1):
            if not groups:
                return
            if not (group := self._leaving_no_orphan(groups.popleft())):
                continue
            self._say(f"trying cuts ({number} of at most {MOST_TRIES} tries)")
            try:
                skill = with_cuts(self._seed, [*self._kept, *group], self._editor)
                why_not = self._why_worse(skill)
            except RefusedError as refusal:
                why_not = str(refusal)
            if not why_not:
                self.best, self._kept = skill, [*self._kept, *group]
            elif half := (len(group) + 1) // 2 * (len(group) > 1):
                groups += [group[:half], group[half:]]
                why_not = f"with {len(group) - 1:,} more, {why_not}"
            for cut in group:
                cut.edit.status, cut.edit.reason = "rejected" if why_not else "accepted", why_not

    def _allowed(self, cuts: Sequence[Cut]) -> list[Cut]:
        taken: set[Rule] = set()
        for cut in cuts:
            try:
                if not taken.isdisjoint(cut.rules):
                    raise RefusedError("another cut has one of its rules")
                if len(cut.edit.content) >= len(clean(cut.edit.target)):
                    raise RefusedError("it is no shorter")
                if len({rule.file for rule in cut.rules}) > 1:
                    raise RefusedError("its rules are in several files")
                with_cuts(self._seed, [cut], self._editor)
                taken.update(cut.rules)
            except RefusedError as refusal:
                cut.edit.status, cut.edit.reason = "refused", str(refusal)
        return [cut for cut in cuts if cut.edit.status == "pending"]

    def _leaving_no_orphan(self, group: Sequence[Cut]) -> list[Cut]:
        """The last first, since a cut that is refused leaves its rules to those above them."""
        left = list(group)
        for cut in sorted(group, key=lambda cut: cut.rules[-1], reverse=True):
            if orphan := orphan_of(cut, [*self._kept, *left], self.rules):
                cut.edit.status = "refused"
                cut.edit.reason = f"it leads into line {orphan.line}, which stays"
                left.remove(cut)
        return left

    def _why_worse(self, skill: Subject) -> str:
        """Each try is set against the seed, so that small losses cannot add up."""
        lost = self._lost_exactly if self._evaluator.deterministic else self._lost_beyond_noise
        for cases in ([c for c in self._cases if c.id in self._fragile], self._cases):
            if cases and (names := lost(skill, cases)):
                self._fragile.update(names)
                return f"it does worse on {listing(names, 4)}"
        return ""

    def _lost_beyond_noise(self, skill: Subject, cases: Sequence[Case]) -> list[str]:
        found = compare(self._evaluator, self._seed, skill, cases, self._settings.trials)
        if found.verdict != "worse":
            return []
        return [flip.case for flip in found.broke] or [case.id for case in cases]

    def _lost_exactly(self, skill: Subject, cases: Sequence[Case]) -> list[str]:
        """Nothing, unless the score must be lower even if all the other cases pass."""
        before, after = self._run(self._seed, self._cases), self._run(skill, cases)
        unrun = len(before) - len(after)
        score = partial(total, metric="mixed")
        if score(after, plus=unrun) >= score(before):
            return []
        old = by_case(before)
        return [name for name, new in by_case(after).items() if score(new) < score(old[name])]

    def _run(self, skill: Subject, cases: Sequence[Case]) -> list[Rollout]:
        return self._evaluator.run(draws_of(skill, cases))


def _nothing_tried(rules: Sequence[Rule], runs: Sequence[Rollout]) -> Guards:
    passes = {run.case.id: run for run in runs if run.grade.hard}
    return Guards(cases={rule: [] for rule in rules}, passes=passes)
