"""The training loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from statistics import fmean

from pytest_skillopt._core.errors import BudgetError, UnusableReplyError
from pytest_skillopt._core.text import count
from pytest_skillopt._evaluator import (
    Evaluator,
    OptimizerModel,
    Rollout,
    RolloutSpec,
    draws_of,
    pass_rate,
)
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.splits import Splits
from pytest_skillopt._suites.trainable import TrainableFiles
from pytest_skillopt._training.acceptance import race
from pytest_skillopt._training.copying import HeldOutTasks
from pytest_skillopt._training.editor import Editor, SkillChange, build
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.examples import example_edits
from pytest_skillopt._training.history import History, Step
from pytest_skillopt._training.narrow import NarrowOptimizer
from pytest_skillopt._training.optimizer import TURNED_DOWN, Optimizer, TargetFacts
from pytest_skillopt._training.parts import Part
from pytest_skillopt._training.proof import Prover
from pytest_skillopt._training.schedule import PlannedStep, plan_epochs, with_reviews_decided
from pytest_skillopt._training.selection import Selection, mean_score

HEADROOM = 0.9
"""A seed that scores above this is not worth training."""
SLOW_UPDATE_CASES = 20
USUAL_PAIRS = 5
"""New draws of each side, which confirm a clear fix of one case among 20."""
_ALL_PASS = "The seed passes every train case, so the optimizer has no failure to learn from."
_ALL_FAIL = (
    "The seed fails every train case. If that is a surprise, check the graders against a reply "
    "with `skillopt probe`."
)


class Trainer:
    """`history` is kept up to date, so it holds the best skill so far whatever stops `train`."""

    def __init__(
        self,
        *,
        seed: Subject,
        part: Part,
        splits: Splits,
        settings: Settings,
        evaluator: Evaluator,
        optimizer_model: OptimizerModel,
        on_step: Callable[[Step, History], None] = lambda step, history: None,
        attempts: int = 1,
        target: TargetFacts | None = None,
        trainable: TrainableFiles | None = None,
        objection_to: Callable[[Subject], str] | None = None,
    ) -> None:
        """`attempts` are draws of each train case, whose worst is contrasted with its best."""
        self.history = History(best=seed)
        self._seed = seed
        self._splits = splits
        self._settings = settings = with_reviews_decided(splits.train, settings)
        self._evaluator = evaluator
        self._on_step = on_step
        self._attempts = attempts
        self._objection_to = objection_to
        self._editor = Editor(seed, part, settings, trainable)
        self._prover = Prover(
            evaluator, self._editor.originals, self.history, max(settings.trials, attempts)
        )
        kind = NarrowOptimizer if optimizer_model.small else Optimizer
        held_out = HeldOutTasks(splits, seed).occur_in
        self._optimizer = kind(
            optimizer_model, self._editor, settings, self.history, target, held_out
        )

    def train(self, after_seed: Callable[[], None] = lambda: None) -> None:
        """`after_seed` is called once the seed is scored, before the optimizer is asked."""
        selection = self._score_seed()
        after_seed()
        if self.history.no_headroom:
            return
        try:
            self._run_epochs(selection)
        finally:
            self._note_optimizer()
        if self._optimizer.complaints and not self._optimizer.usable:
            raise UnusableReplyError(
                "the optimizer gave nothing usable, so nothing was trained\n"
                "    fix: name a stronger `optimizer`, or `handoff`"
            )
        with suppress(BudgetError):  # The training itself is finished.
            self._try_examples(selection)

    def _run_epochs(self, selection: Selection) -> None:
        epochs = plan_epochs(self._splits.train, self._settings)
        for plans, following in zip(epochs, [*epochs[1:], epochs[-1]], strict=True):
            at_start = selection.skill
            for plan in plans:
                if self._reason_to_stop(selection):
                    break
                self._step(selection, plan)
            if not self._reason_to_stop(selection):
                # An epoch's first batch is run under its first skill anyway, so one side is free.
                sample = following[0].cases[:SLOW_UPDATE_CASES]
                self._end_epoch(selection, at_start, plans[0].epoch, sample)
            if reason := self._reason_to_stop(selection):
                self.history.notes.append(f"Training stopped because {reason}.")
                return

    def _step(self, selection: Selection, plan: PlannedStep) -> None:
        skill = selection.skill
        rollouts = self._run_train(draws_of(skill, plan.cases, self._attempts))
        step = Step(number=plan.number, epoch=plan.epoch, limit=plan.limit)
        step.batch, step.train_score = [case.id for case in plan.cases], pass_rate(rollouts)
        self.history.steps.append(step)
        if failures := list({r.case.id: r for r in rollouts if not r.grade.hard}.values()):
            batches = [
                self._evaluator.run(draws_of(skill, b, self._attempts)) for b in plan.batches
            ]
            proposal = self._optimizer.propose(step, skill, batches)
            if self._settings.schedule == "autonomous" and proposal.budget is not None:
                step.limit = max(self._settings.min_edits, min(plan.limit, proposal.budget))
            proposed = [proposal.edits, *proposal.alternatives][: self._optimizer.candidates]
            try:
                candidates = self._candidates(selection, step, proposed, failures)
                race(selection, self.history, step, candidates, partial(self._spare, selection))
            finally:
                self._reserve()
                step.dropped = _dropped(proposed, step.edits)
        self._on_step(step, self.history)

    def _candidates(
        self, selection: Selection, step: Step, proposed: list[list[Edit]], failures: list[Rollout]
    ) -> Iterator[list[SkillChange]]:
        """Each is proven only once those before it are decided, in case the budget ends.

        Edits that each name one case add up, so one candidate is filled from all of them.
        """
        settings = self._settings
        # The race moves `selection.skill`, but every candidate changes the one at the start.
        changes_of = partial(self._changes, selection, selection.skill, step, failures)
        named = all(edit.fixes for edits in proposed for edit in edits)
        can_prove = settings.gate == "prove" and settings.mode == "patch"
        if not (named and can_prove) or self._optimizer.reorders:
            for edits in proposed:
                yield changes_of(edits, step.limit)
            return
        changes = changes_of(proposed[0], step.limit)
        with suppress(BudgetError):  # What is proven so far can still be gated.
            for edits in proposed[1:]:
                fixed = {name for c in changes for edit in c.edits for name in edit.proven_on}
                others = [edit for edit in edits if edit.fixes not in fixed]
                changes += changes_of(others, step.limit - len(changes))
        yield changes

    def _changes(
        self,
        selection: Selection,
        skill: Subject,
        step: Step,
        failures: list[Rollout],
        edits: list[Edit],
        most: int,
    ) -> list[SkillChange]:
        rejected = [e for e in self._optimizer.rejected(step.epoch) if e.status != "refused"]
        changes = self._editor.top(skill, edits, most, rejected)
        if changes and self._settings.mode == "rewrite":
            changes = self._rewrite(step, skill, changes)
        if self._settings.gate != "prove":
            return changes
        # A proof is worth paying for only if enough is left to score its edit on selection.
        self._reserve(selection.draws)
        try:
            return self._prover.proven(skill, changes, failures)
        finally:
            self._reserve()

    def _spare(self, selection: Selection, room: int, lost: list[Edit]) -> list[SkillChange]:
        """Of the edits that lost through no fault of their own, those that add to the winner."""
        skill = selection.skill
        by_cases = {tuple(edit.proven_on): edit for edit in lost if edit.proven_on}
        if room < 1 or not by_cases or self._settings.mode == "rewrite":
            return []
        cases = [c for c in self._splits.train if any(c.id in names for names in by_cases)]
        failures = [r for r in self._run_train(draws_of(skill, cases)) if not r.grade.hard]
        failing = {rollout.case.id for rollout in failures}
        edits = [
            edit.model_copy(update={"status": "pending", "reason": "", "proven_on": []})
            for names, edit in by_cases.items()
            if failing.issuperset(names)
        ]
        return self._prover.proven(skill, self._editor.top(skill, edits, room), failures)

    def _rewrite(self, step: Step, skill: Subject, changes: list[SkillChange]) -> list[SkillChange]:
        """One rewrite of each prompt that an edit names. Edits to other files stay as they are."""
        patches = [c for c in changes if any(edit.file not in skill.prompts for edit in c.edits)]
        edits = [edit for change in changes if change not in patches for edit in change.edits]
        rewrites = []
        for file in dict.fromkeys(edit.file for edit in edits):
            own = [edit for edit in edits if edit.file == file]
            limit = step.limit - len(changes) + len(own)
            if (text := self._optimizer.rewrite(step, skill, file, own, limit)) is not None:
                rewrites.append(self._editor.rewrite(skill, file, text, own, limit))
        return build(skill, rewrites + patches)[1]

    def _try_examples(self, selection: Selection) -> None:
        """They put the user's data in a file that is shipped, so only `examples` lets them in."""
        settings, skill = self._settings, selection.skill
        if settings.examples is False or selection.unbeatable or self._editor.part.kind != "body":
            return
        if not self._splits.selection:
            return
        rollouts = self._evaluator.run(draws_of(skill, self._splits.train[: settings.batch_size]))
        editor = Editor(self._seed, self._editor.part, settings, self._editor.trainable)
        edits = example_edits(rollouts, settings.max_edits, settings.max_edit_chars)
        if not (changes := editor.top(skill, edits, settings.max_edits)):
            return
        if settings.examples:
            last = self.history.steps[-1]
            step = Step(number=last.number + 1, epoch=last.epoch, limit=settings.max_edits)
            step.batch, step.train_score = [r.case.id for r in rollouts], pass_rate(rollouts)
            self.history.steps.append(step)
            race(selection, self.history, step, [changes])
            self._on_step(step, self.history)
        elif (trial := copy(selection).challenge(build(skill, changes)[0], 0)).accepted:
            self.history.notes.append(
                f"With train cases added as worked examples, the selection score would go from "
                f"{trial.before:.2f} to {trial.after:.2f}. If the skill may hold your cases' text, "
                "set `examples: true` and train again."
            )

    def _reserve(self, more: Sequence[RolloutSpec] = ()) -> None:
        last = last_draws(self._seed, self._splits, self._settings, self._evaluator.deterministic)
        self._evaluator.reserve([*last, *more])

    def _end_epoch(
        self, selection: Selection, at_start: Subject, epoch: int, sample: list[Case]
    ) -> None:
        if not self._optimizer.reviews_epochs:
            return
        step = Step(number=len(self.history.steps), epoch=epoch, limit=1)
        if self._settings.slow_update and self._editor.part.kind == "body" and self._editor.prompts:
            self._slow_update(selection, step, at_start, sample)
        more_to_come = epoch < self._settings.epochs and not selection.unbeatable
        if self._settings.meta_skill and more_to_come:
            self._optimizer.revise_notes(self.history.steps[-1], selection.skill)

    def _slow_update(
        self, selection: Selection, step: Step, at_start: Subject, cases: list[Case]
    ) -> None:
        current = selection.skill
        rollouts = self._run_train([*draws_of(at_start, cases), *draws_of(current, cases)])
        before, after = rollouts[: len(cases)], rollouts[len(cases) :]
        step.batch, step.train_score = [case.id for case in cases], pass_rate(after)
        self.history.slow_updates.append(step)
        edit = self._optimizer.guidance(step, current, before, after)
        if edit and edit.content.strip():
            edit.file = edit.file or self._editor.prompts[0]
            edit.why = f"the slow update of epoch {step.epoch}"
            race(selection, self.history, step, [[self._editor.guidance(edit)]])
            step.dropped = [edit] if edit.status == "refused" else []

    def _score_seed(self) -> Selection:
        seed, splits, settings, history = self._seed, self._splits, self._settings, self.history
        self._reserve()
        train = draws_of(seed, splits.train)
        both = self._evaluator.run([*train, *draws_of(seed, splits.deciding, settings.trials)])
        self._reserve()  # Again, now that the size of a call is known.

        tie_break = splits.train if self._train_breaks_ties else ()
        selection = Selection(
            self._evaluator, splits.deciding, settings, seed, tie_break, self._objection_to
        )
        history.seed_train = mean_score(both[: len(train)], settings.metric)
        history.seed_selection = history.best_selection = selection.score
        room = has_headroom(history.seed_train, selection.score, splits)
        history.no_headroom = not (room or settings.force)
        if (passed := pass_rate(both[: len(train)])) in (0, 1):
            history.notes.append(_ALL_PASS if passed else _ALL_FAIL)
        return selection

    @property
    def _train_breaks_ties(self) -> bool:
        """A skill that may quote train cases proves nothing by passing them."""
        settings, splits = self._settings, self._splits
        return bool(splits.selection) and (settings.force or splits.few) and not settings.examples

    def _run_train(self, draws: list[RolloutSpec]) -> list[Rollout]:
        rollouts = self._evaluator.run(draws)
        self._editor.originals.add(rollouts)
        return rollouts

    def _reason_to_stop(self, selection: Selection) -> str | None:
        if selection.unbeatable:
            if self._train_breaks_ties:
                return "the train and selection splits are perfect"
            return "the selection split is perfect" if self._splits.selection else "all cases pass"
        patience = self._settings.patience
        recent = self.history.steps[-patience:]
        if len(recent) < patience:
            return None
        recent += [step for step in self.history.slow_updates if step.number >= recent[0].number]
        if any(step.accepted for step in recent):
            return None
        return f"{count(patience, 'step')} in a row kept nothing (patience)"

    def _note_optimizer(self) -> None:
        notes, optimizer = self.history.notes, self._optimizer
        complaints = dict.fromkeys(optimizer.complaints)
        notes += [f"An optimizer reply was unusable, twice ({each})." for each in complaints]
        notes += optimizer.evidence.notes()
        if not optimizer.usable and not optimizer.complaints:
            notes.append("The optimizer was never called, or has not answered.")
        elif self.history.steps and not any(True for _ in self.history.edits()):
            notes.append("The optimizer proposed no usable edit.")


def _dropped(proposed: list[list[Edit]], shown: list[Edit]) -> list[Edit]:
    """An edit that several candidates share is listed once."""
    lost = {(e.same_change(), e.status == "refused"): e for edits in proposed for e in edits}
    for edit in shown:
        lost.pop((edit.same_change(), False), None)
    return [edit for edit in lost.values() if edit.status in TURNED_DOWN]


def last_draws(seed: Subject, splits: Splits, settings: Settings, exact: bool) -> list[RolloutSpec]:
    """As many as the verdict takes. The budget always keeps enough for them."""
    again = draws_of(seed, splits.own, 1 if exact else USUAL_PAIRS) if splits.few else []
    return 2 * [*draws_of(seed, splits.test, settings.trials), *again]


def has_headroom(train: float, selection: float, splits: Splits) -> bool:
    """Given the seed's two scores. Nothing can beat a perfect selection score."""
    if splits.few:
        return min(train, selection) < 1
    sizes = [len(splits.train), len(splits.selection)]
    return selection < 1 and round(fmean([train, selection], sizes), 9) <= HEADROOM
