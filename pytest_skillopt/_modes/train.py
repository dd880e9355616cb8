"""Train a suite's skill, then open the test split, once, for the seed and the best skill."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from pytest_skillopt._core.errors import BudgetError, InputError, Problem
from pytest_skillopt._core.text import count, listing, one_line
from pytest_skillopt._evaluator import Rollout, draws_of
from pytest_skillopt._gate.comparison import gain_between
from pytest_skillopt._gate.own_cases import MOST_PAIRS, redraw
from pytest_skillopt._gate.statistics import FEWEST_TO_SHOW_A_GAIN, Gain
from pytest_skillopt._modes import few_cases
from pytest_skillopt._modes.holdout import Holdout
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.judge_check import JudgeCheck
from pytest_skillopt._modes.mode import Mode, Plan, metric_notes
from pytest_skillopt._modes.split_advice import split_line, split_warnings, why_untrainable
from pytest_skillopt._modes.training_files import TrainingFiles
from pytest_skillopt._modes.training_result import record_result
from pytest_skillopt._reports.phrases import step_outcome
from pytest_skillopt._reports.report import Training, Verdict
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.model_spec import APP_SERVICES
from pytest_skillopt._training.costs import most_optimizer_calls, most_rollouts
from pytest_skillopt._training.history import History, Step
from pytest_skillopt._training.loop import HEADROOM, Trainer, last_draws
from pytest_skillopt._training.optimizer import TargetFacts
from pytest_skillopt._training.parts import Body, Description, Part
from pytest_skillopt._training.schedule import plan_epochs
from pytest_skillopt._training.selection import mean_score
from pytest_skillopt._training.theft import MOST_REQUESTS, TheftCheck


class Train(Mode):
    name = "train"

    def __init__(
        self,
        job: Job,
        part: Part | None = None,
        attempts: int = 1,
        sibling_cases: Mapping[str, Sequence[Case]] = {},
    ) -> None:
        super().__init__(job)
        self.seed = self.suite.subject
        self._holdout = Holdout(job)
        self.splits = self._holdout.splits
        self._split_warnings = split_warnings(self.splits)
        self.part = part or (Description() if self.settings.train == "description" else Body())
        self._files = TrainingFiles(job, self.part)
        self._theft = None
        if self.part.kind == "description" and self.seed.siblings:
            self._theft = TheftCheck(job.runner, self.seed, self.splits, sibling_cases)
        self._trainer = Trainer(
            seed=self.seed,
            part=self.part,
            splits=self.splits,
            settings=self.settings,
            evaluator=job.runner,
            optimizer_model=job.model("optimizer"),
            on_step=self._on_step,
            attempts=attempts,
            target=facts_about_target(job),
            trainable=self._files.trainable,
            objection_to=self._theft,
        )
        self.history: History = self._trainer.history
        self._judge_check = JudgeCheck(job, self.seed, [*self.splits.train, *self.splits.selection])
        self._test_scores: dict[str, float] = {}
        self._not_held_out: set[str] = set()
        self._training = self.report.training = Training(
            seed=self.seed.digest,
            best=self.seed.digest,
            main_file=self.seed.main_file,
            part=self.part.kind,
            mode=self.settings.mode,
            metric=self.settings.metric or "hard",
            gate=self.settings.gate,
        )
        self.report.splits = self.splits.ids()

    def cases(self) -> Sequence[Case]:
        return self.splits.test

    def plan(self) -> Plan:
        try:
            self._refuse_what_cannot_work()
        except InputError as error:
            return Plan([split_line(self.splits), str(error)])
        settings = self.settings
        epochs = plan_epochs(self.splits.train, settings)
        limits = ", ".join(str(step.limit) for steps in epochs for step in steps)
        schedule = (
            f"schedule: {count(len(epochs), 'epoch')} of {count(len(epochs[0]), 'step')}; "
            f"edits per step at most {one_line(limits, 80)} ({settings.schedule}); "
            f"{settings.mode} mode, {settings.gate} gate"
        )
        warnings = [f"note: {warning}" for warning in (*self._split_warnings, *self._offer())]
        rollouts = most_rollouts(self.splits, settings)
        rollouts += 2 * MOST_PAIRS * len(self.splits.own) * self.splits.few
        usual = rollouts // 2
        if self._theft:
            steps = sum(map(len, epochs))
            rollouts += self._theft.most_rollouts * steps * (settings.candidates + 1)
            usual += min(len(self._theft.requests), MOST_REQUESTS) * steps
        plan = Plan(
            [split_line(self.splits), schedule, *self._files.plan_lines(), *warnings],
            most_rollouts=rollouts,
            usual_rollouts=usual,
            most_optimizer_calls=most_optimizer_calls(
                self.splits, settings, len(self.seed.prompts)
            ),
        )
        return self._judge_check.added_to(plan)

    def work(self) -> None:
        self._refuse_what_cannot_work()
        self._holdout.record()
        self.job.progress = "scoring the seed"
        try:
            self._trainer.train(partial(self._judge_check.run, self.report))
        except BudgetError:
            if self.history.seed_selection is not None:
                self._open_test_split()
            raise
        finally:
            self._holdout.record_sent(self._seed_rollouts())
        if not self.history.no_headroom:
            self._redraw_own_cases(*self._open_test_split())
        self.report.verdict, self.report.summary = self._verdict(self._training.test_gain)

    def complete_report(self) -> None:
        report, history, best = self.report, self.history, self.history.best
        self._training.slow_updates = history.slow_updates
        self._training.decisions = history.decisions
        self.job.files = record_result(
            report, self._training, self.suite, history, is_written=bool(self.job.out)
        )
        report.steps = history.steps
        report.scores = {
            "seed": {
                "train": history.seed_train,
                "selection": history.seed_selection,
                "test": self._test_scores.get(self.seed.digest),
            },
            "best": {
                "selection": history.best_selection,
                "test": self._test_scores.get(best.digest),
            },
        }
        report.notes += [*history.notes, *self._caveats()]
        self.labels = {self.seed.digest: "seed"}
        for decision in history.decisions:
            outcome = "accepted" if decision.accepted else "rejected"
            self.labels.setdefault(decision.version, f"after step {decision.after_step}, {outcome}")
        if best != self.seed:
            self.labels[best.digest] = "best"
        super().complete_report()

    def _refuse_what_cannot_work(self) -> None:
        splits, settings, path = self.splits, self.settings, self.suite.skill_path
        if problem := why_untrainable(self.suite, splits):
            raise InputError(problem)
        self._files.refuse_what_cannot_work()
        self.job.refuse_obstacles([*splits.train, *splits.selection, *splits.test])
        if (
            self.part.kind == "description"
            and frontmatter.field(self.seed.text, "description") is None
        ):
            raise InputError(
                Problem(path, "it has no description to train", "add one to its frontmatter", 1)
            )
        if settings.mode == "rewrite" and self.job.model("optimizer").small:
            cause = "a small local optimizer cannot rewrite a skill"
            raise InputError(Problem("mode", cause, "use `mode: patch`, or a larger optimizer"))
        budget = self.job.run.shared.budget
        if any(map(math.isfinite, vars(budget.caps).values())):
            needed = self.job.runner.cost_to_make(
                last_draws(self.seed, splits, settings, self.job.runner.deterministic)
            )
            if cap := budget.cap_passed_by(needed):
                amount = f"{vars(needed)[cap]:,.6g}"
                what = "confirming the result" if splits.few else "scoring the test split"
                cause = f"{what}, for the seed and the best skill, takes {amount}"
                raise InputError(Problem(f"max_{cap}", cause, "raise the cap well above that"))

    def _redraw_own_cases(self, before: Sequence[Rollout], after: Sequence[Rollout]) -> None:
        if not self.splits.few or self.history.best == self.seed:
            return
        self.job.progress = "confirming your cases with new draws"
        self.job.runner.reserve([])
        own = self.splits.own
        self._training.own_cases = redraw(self.job.runner, self.seed, self.history.best, own)
        few_cases.count_variants(self._training.own_cases, before, after)
        self.report.notes += few_cases.criteria_note(before, after)

    def _offer(self) -> list[str]:
        if self.splits.selection or not self.splits.few:
            return []
        return [few_cases.offer_to_grow(self.job, self.splits.train)]

    def _open_test_split(self) -> tuple[list[Rollout], list[Rollout]]:
        """The seed's rollouts, and the best skill's."""
        if not (cases := self.splits.test):
            return [], []
        self.job.progress = "scoring the test split"
        runner, best = self.job.runner, self.history.best
        runner.reserve([])
        self._training.test_opened = runner.shared.store.note_test_opened(self.suite.name)
        seed_draws = draws_of(self.seed, cases, self.settings.trials)
        for draw in seed_draws:
            runner.start(draw)
        try:
            after = self.score(best, cases)
        finally:
            before = runner.run(seed_draws)
        self._not_held_out = self._holdout.used_elsewhere(self._seed_rollouts(), "test")
        self.report.splits["test"] = [c.id for c in cases if c.id not in self._not_held_out]
        before, after = (
            [rollout for rollout in side if rollout.case.id not in self._not_held_out]
            for side in (before, after)
        )
        if not before:
            return [], []
        score = partial(mean_score, metric=self.settings.metric)
        for skill, rollouts in ((self.seed, before), (best, after)):
            self._test_scores[skill.digest] = score(rollouts)
        if best != self.seed:
            self._training.test_gain = gain_between(before, after, score)
        return before, after

    def _verdict(self, gain: Gain | None) -> tuple[Verdict, str]:
        if self.history.no_headroom and self.splits.few:
            return "no_headroom", "The seed passes every case. Add the requests that it gets wrong."
        if self.history.no_headroom:
            return "no_headroom", (
                f"The seed already scores above {HEADROOM} or is perfect on selection, so there is "
                "little to learn from these cases. Add harder ones, or set `force: true`."
            )
        if self.history.best == self.seed:
            return (
                "unchanged",
                "No edit beat the seed, so the skill is as it was."
                if self.history.seed_selection == 1 or not self.splits.selection
                else "No edit beat the seed on the selection split, so the skill is as it was.",
            )
        if self._training.own_cases:
            return few_cases.claim(self._training.own_cases, gain)
        if gain is None:
            return (
                "unconfirmed",
                "Edits were accepted, but there is no test split to confirm them.",
            )
        before, after = (
            self._test_scores[skill.digest] for skill in (self.seed, self.history.best)
        )
        change = f"from {before:.2f} to {after:.2f} on {count(gain.cases, 'held-out case')}: {gain}"
        score = "score" if self._training.metric == "hard" else f"{self._training.metric} score"
        if gain.beyond_noise:
            return "improved", f"The test {score} rose {change}."
        few = " So few cases can never show a gain." * (gain.cases < FEWEST_TO_SHOW_A_GAIN)
        if after > before:
            return "unconfirmed", (
                f"The test {score} rose {change}. That could be chance: more cases would tell.{few}"
            )
        return "unconfirmed", (
            f"Edits were accepted, but the test split does not confirm them. "
            f"Its {score} went {change}.{few}"
        )

    def _caveats(self) -> list[str]:
        caveats = metric_notes(self.settings.metric) + self._files.notes()
        if self.report.verdict != "incomplete":
            caveats += self._files.advice(self.history.best)
        caveats += self._split_warnings
        if self.splits.few and not self.splits.selection and self.history.decisions:
            caveats.append("The selection scores are of your own cases, which the optimizer read.")
        caveats += self._offer()
        if not self.splits.few and any(case.variant_of for case in self.suite.cases):
            caveats.append("Variants were left out, as the suite has enough cases of its own.")
        optimizer = self.job.model("optimizer")
        if self.settings.examples:
            caveats.append("`examples: true`: the skill may quote train cases as worked examples.")
        if optimizer.small and self.history.steps:
            caveats.append("A small optimizer writes single rules, and no slow update or notes.")
        tested = len(self.report.splits["test"])
        if (gain := self._training.test_gain) and gain.cases < tested and not self.splits.few:
            caveats.append(
                "Cases that send the same task count as one, so for the gain the "
                f"{tested:,} test cases count as {gain.cases:,}."
            )
        if self._not_held_out:
            caveats.append(
                "Left out of the test score, since training has used the task that they send: "
                f"{listing(sorted(self._not_held_out), 4)}."
            )
        if seen := self._holdout.used_elsewhere(self._seed_rollouts(), "selection"):
            caveats.append(
                f"These selection cases send a train case's task: {listing(sorted(seen), 4)}. The "
                'selection score is optimistic: mark them `split="train"`.'
            )
        if (self._training.test_opened or 0) > 1:
            caveats.append(
                "The test split has been opened before. If settings were chosen by its score, "
                "that score is optimistic: add new test cases."
            )
        if self._theft:
            known = len(self._theft.requests)
            some = f"the {MOST_REQUESTS} closest of " * (known > MOST_REQUESTS)
            caveats.append(
                f"A description had to leave alone {some}{count(known, 'request')} from other "
                "skills' cases, and those that they took among this suite's."
            )
        return caveats + self._holdout.notes()

    def _seed_rollouts(self) -> list[Rollout]:
        own = {case.id for case in self.suite.cases}
        rollouts = (each for each in self.job.runner.finished() if each.case.id in own)
        return [r for r in rollouts if r.draw.subject.digest == self.seed.digest and not r.error]

    def _on_step(self, step: Step, history: History) -> None:
        self.job.progress = (
            f"step {step.number}: train {step.train_score:.2f}, {step_outcome(step)}; "
            f"best selection {history.best_selection:.2f}"
        )
        self.job.on_step(step)


def facts_about_target(job: Job) -> TargetFacts | None:
    """A program's command line says nothing of the model behind it."""
    backend = job.model("target").backend
    if backend.spec.service in APP_SERVICES:
        return None
    name = str(backend.identity().get("model", backend.spec.model))
    return TargetFacts(name, None if backend.agentic else job.runner.reply_tokens)
