"""Make a suite's skill smaller, then open the test split, once, to see that it is no worse."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count, listing
from pytest_skillopt._coverage.opinion import most_questions
from pytest_skillopt._coverage.search import planned_rollouts
from pytest_skillopt._evaluator import Rollout, by_case, draws_of, pass_rate
from pytest_skillopt._gate.comparison import compare, planned_draws
from pytest_skillopt._gate.difference import Difference, points
from pytest_skillopt._modes.coverage import MOST_RULES
from pytest_skillopt._modes.holdout import Holdout
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.judge_check import JudgeCheck
from pytest_skillopt._modes.mode import Mode, Plan
from pytest_skillopt._modes.split_advice import split_line, why_untrainable
from pytest_skillopt._modes.train import facts_about_target
from pytest_skillopt._modes.training_result import record_result
from pytest_skillopt._reports.folder import TRAINING_REPORT, read_report
from pytest_skillopt._reports.report import Shrinking, Training
from pytest_skillopt._shrinking.cuts import tokens_in
from pytest_skillopt._shrinking.search import MOST_TRIES, Shrinker
from pytest_skillopt._shrinking.tightening import RULES_AT_ONCE
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.trainable import trainable_files
from pytest_skillopt._training.editor import Editor
from pytest_skillopt._training.history import History
from pytest_skillopt._training.parts import Body

_MOST_TEST_DRAWS = 5
"""A noisy target's test cases are drawn again while the score is outside the margin."""


class Shrink(Mode):
    name = "shrink"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._seed = self._best = seed = self.suite.subject
        self._holdout = Holdout(job)
        self.splits = self._holdout.splits
        self._shrinker = Shrinker(
            seed=seed,
            editor=Editor(
                seed, Body(), self.settings, trainable_files(self.suite, sandboxed=False)
            ),
            train=self.splits.train,
            selection=self.splits.selection,
            settings=self.settings,
            evaluator=job.runner,
            optimizer_model=job.model("optimizer"),
            target=facts_about_target(job),
            on_progress=partial(setattr, job, "progress"),
        )
        self._judge_check = JudgeCheck(job, seed, [*self.splits.train, *self.splits.selection])
        tokens = tokens_in(seed, self._shrinker.files)
        self._found = self.report.shrinking = Shrinking(
            tokens_before=tokens, tokens_after=tokens, margin=self.settings.margin
        )
        self._training = self.report.training = Training(
            seed=seed.digest, best=seed.digest, main_file=seed.main_file
        )
        self.report.splits = self.splits.ids()
        self._unadopted = self._unadopted_training()

    def cases(self) -> Sequence[Case]:
        return self.splits.test

    def plan(self) -> Plan:
        try:
            self._refuse_what_cannot_work()
        except InputError as error:
            return Plan([split_line(self.splits), str(error)])
        splits, rules, trials = self.splits, len(self._shrinker.rules), self.settings.trials
        cases = len(splits.train) + len(splits.selection)
        exact = self.job.runner.is_known_deterministic
        search = planned_rollouts(rules, cases, trials, exact)
        if self.settings.preset == "quick":
            search = cases, cases
        a_try, test = (planned_draws(n, trials, exact) for n in (cases, len(splits.test)))
        redraws = 0 if exact else 2 * len(splits.test) * _MOST_TEST_DRAWS
        size = f"{count(rules, 'rule')}, about {count(self._found.tokens_before, 'token')}"
        plan = Plan(
            [split_line(splits), size, *(f"note: {note}" for note in self._unadopted)],
            most_rollouts=search[0] + 2 * MOST_TRIES * a_try[0] + test[0] + redraws,
            usual_rollouts=search[1] + 2 * a_try[1] + test[1],
            most_optimizer_calls=most_questions(rules, len(splits.train))
            + 2 * math.ceil(rules / RULES_AT_ONCE),
        )
        return self._judge_check.added_to(plan)

    def work(self) -> None:
        self._refuse_what_cannot_work()
        self._holdout.record()
        try:
            self._shrinker.shrink(partial(self._judge_check.run, self.report))
        finally:
            self._holdout.record_sent(self._rollouts_of(self._seed.digest))
        report, found, smaller = self.report, self._found, self._shrinker.best
        if smaller == self._seed:
            report.verdict = "unchanged"
            report.summary = "No cut was found that the cases show to be safe."
            return
        tokens = tokens_in(smaller, self._shrinker.files)
        saved = 1 - tokens / found.tokens_before
        size = f"{saved:.0%} smaller (about {found.tokens_before:,} to {tokens:,} tokens)"
        holds, evidence = self._open_test_split()
        if holds:
            self._best, found.tokens_after = smaller, tokens
            report.verdict, report.summary = "smaller", f"The skill is {size}. {evidence}"
        else:
            report.verdict = "unchanged"
            report.summary = f"The skill stays as it is, though it could be {size}. {evidence}"

    def complete_report(self) -> None:
        report, found, shrinker = self.report, self._found, self._shrinker
        found.cuts = [cut.edit for cut in shrinker.cuts]
        for edit in found.cuts if self._best == self._seed else ():
            if edit.status == "accepted":
                stopped = report.verdict == "incomplete"
                edit.status = "pending" if stopped else "rejected"
                edit.reason = "" if stopped else "with the others, it did worse on the test split"
        gone = {r for cut in shrinker.cuts if cut.edit.status == "accepted" for r in cut.rules}
        found.untested_kept = len(set(shrinker.untested) - gone)
        found.untested_dropped = len(gone.intersection(shrinker.untested))
        self.job.files = record_result(
            report, self._training, self.suite, History(self._best), is_written=bool(self.job.out)
        )
        report.notes += self._notes()
        name = "best" if self._best == shrinker.best else "smaller, not kept"
        self.labels = {shrinker.best.digest: name, self._seed.digest: "seed"}
        super().complete_report()
        report.rollouts = [each for each in report.rollouts if each.version in self.labels]

    def _refuse_what_cannot_work(self) -> None:
        splits, folder = self.splits, self.suite.folder
        if self.settings.train == "description":
            cause = "shrinking changes the body, and this suite is set to train the description"
            raise InputError(Problem(folder, cause, "add --set train=body"))
        if not (splits.train and splits.test):
            cause = "no case is held out, so nothing could show that a smaller skill is no worse"
            fix = "run `skillopt grow`, or add cases: 18 or more are a good start"
            raise InputError(Problem(folder, cause, fix))
        if splits.few and (problem := why_untrainable(self.suite, splits)):
            raise InputError(problem)
        if len(self._shrinker.rules) > MOST_RULES:
            cause = f"it has {len(self._shrinker.rules):,} rules, and shrink takes {MOST_RULES:,}"
            raise InputError(Problem(self.suite.skill_path, cause, "name fewer `train_files`"))
        if not self._shrinker.rules:
            cause = "the files that may be edited hold no rule"
            raise InputError(Problem(self.suite.skill_path, cause, "check `train_files`"))
        if self.job.model("optimizer").small and not self.settings.drop_untested:
            cause = "a small local model can neither tell redundant rules nor tighten any"
            raise InputError(Problem("optimizer", cause, "name a larger one, or handoff"))
        self.job.refuse_obstacles([*splits.train, *splits.selection, *splits.test])

    def _open_test_split(self) -> tuple[bool, str]:
        """Whether the smaller skill is no worse, and the sentences that say how that is known."""
        runner, seed, smaller = self.job.runner, self._seed, self._shrinker.best
        self.job.progress = "scoring the test split"
        self._training.test_opened = runner.shared.store.note_test_opened(self.suite.name)
        trials, margin = self.settings.trials, self.settings.margin
        runner.run(draws_of(seed, self.splits.test, trials))
        used = self._holdout.used_elsewhere(self._rollouts_of(seed.digest), "test")
        if not (cases := [case for case in self.splits.test if case.id not in used]):
            return False, "Each test case sends a task of another split, so none is held out."
        self.report.splits["test"] = [case.id for case in cases]
        self.score(smaller, cases)
        is_worse = False
        if not runner.deterministic:
            is_worse = compare(runner, seed, smaller, cases, trials).verdict == "worse"
        while True:
            before, after = (runner.run(draws_of(each, cases, trials)) for each in (seed, smaller))
            found = Difference.between(before, after)
            gain, credit = found.passes.gain, (found.credit or found.passes).gain
            within = round(min(gain.mean, credit.mean) + margin, 9) >= 0
            if within or is_worse or runner.deterministic or trials >= _MOST_TEST_DRAWS:
                break
            trials += 1
        self._training.test_gain, self.job.results = gain, by_case(after)
        old, new = pass_rate(before), pass_rate(after)
        self.report.scores = {"seed": {"test": old}, "best": {"test": new}}
        said = f"On {count(gain.cases, 'held-out case')} the score went from {old:.2f} to {new:.2f}"
        if credit.mean != gain.mean:
            said += f" ({round(100 * credit.mean):+d} points with partial credit)"
        if within and not is_worse:
            unseen = _unseen(found.most_lost)
            return True, f"{said}, within the margin of {100 * margin:g} points. {unseen}"
        self.report.scores = {"seed": {"test": old}, "smaller": {"test": new}}
        if is_worse:
            return False, f"{said}, and new draws confirm a loss."
        return False, f"{said}, which is past the margin of {100 * margin:g} points."

    def _notes(self) -> list[str]:
        found, notes = self._found, list(self._unadopted)
        if found.untested_kept:
            notes.append(
                f"Kept word for word: {count(found.untested_kept, 'untested rule')}. "
                "`skillopt coverage` lists such rules, and `--set drop_untested=true` removes them."
            )
        if found.untested_dropped:
            notes.append(
                f"Removed as you asked: {count(found.untested_dropped, 'untested rule')}. "
                "The scores say nothing of what they did."
            )
        notes += self._holdout.notes()
        if self._best == self._seed:
            return notes
        notes.append("That a case exercises a removed rule is a model's opinion: read the diff.")
        old, new = (by_case(self._rollouts_of(each.digest)) for each in (self._seed, self._best))
        lost = [name for name in new if pass_rate(new[name]) < pass_rate(old[name])]
        if lost and self.job.runner.deterministic:
            notes.append(
                f"It fails {listing(lost, 6)}, which passed before, so `skillopt gate` will call "
                "the change worse."
            )
        if (self._training.test_opened or 0) > 1:
            notes.append("The test split has been opened before, so its score may be optimistic.")
        return notes

    def _unadopted_training(self) -> list[str]:
        with suppress(InputError):
            path = (self.job.out or self.suite.folder) / TRAINING_REPORT
            last = read_report(path, with_cases=False)
            done = last.training
            if done and last.mode == "train" and done.seed == self._seed.digest != done.best:
                return [
                    "The last training was not adopted, so this shrinks the skill from before it. "
                    f"That training's result stays in {last.run or 'its kept run'}."
                ]
        return []

    def _rollouts_of(self, digest: str) -> list[Rollout]:
        rollouts = self.job.runner.finished()
        return [r for r in rollouts if r.draw.subject.digest == digest and not r.error]


def _unseen(loss: float) -> str:
    if not loss:
        return "Any loss on cases like these is unlikely (95% interval)."
    return f"A loss of up to {points(loss)} could have gone unseen (95% interval)."
