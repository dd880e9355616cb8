"""Skills by targets, on cases that no training has used. Can one replace another?"""

from collections.abc import Sequence
from statistics import fmean, median

from pytest_skillopt._core.calls import RolloutUsage
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count, listing
from pytest_skillopt._evaluator import Rollout, by_case, draws_of, pass_rate
from pytest_skillopt._gate.difference import MARGIN, Difference, partial_credit
from pytest_skillopt._gate.statistics import FEWEST_TO_SHOW_A_GAIN
from pytest_skillopt._gate.usage import SAME_TIME
from pytest_skillopt._modes.compare_grid import GivenSkill, Grid
from pytest_skillopt._modes.holdout import used_by_trainings
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mode import Mode, Plan
from pytest_skillopt._reports.comparison import (
    NO_SKILL_LABEL,
    OWN_LABEL,
    Answer,
    Cell,
    Comparing,
    answer,
)
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings import Settings

_USED = ("train", "selection")


class Compare(Mode):
    name = "compare"

    def __init__(self, job: Job, targets: Sequence[Settings], skills: Sequence[GivenSkill]) -> None:
        """`targets` has the suite's settings with each target in turn."""
        super().__init__(job)
        # Only the description decides a trigger case, so the two kinds are never in one score.
        triggers = all(case.trigger for case in self.suite.cases)
        triggers |= self.settings.train == "description" and self.suite.has_trigger_cases
        self._grid = grid = Grid(job, targets, skills, with_bare=not triggers)
        self._used = used_by_trainings(job, grid.trainings)
        cases = [case for case in self.suite.cases if case.trigger == triggers]
        used = {name for name, split in self._used.splits_of(cases).items() if split in _USED}
        unused = [case for case in cases if case.id not in used]
        new = [case for case in unused if case.variant_of not in used]
        self._cases, self._flattered = new or unused or cases, not new
        # The setting's default is for a shrunk skill's mean. As a bound, it would take 149 cases.
        is_set = "margin" in self.settings.model_fields_set
        self._margin = self.settings.margin if is_set else MARGIN
        self._usage: list[RolloutUsage] = []
        self._left_out = len(cases) - len(self._cases)
        self.labels = {
            s.digest: f"{target}, {skill}" for (target, skill), s in grid.subjects.items()
        }
        self.report.notes += grid.notes
        if others := len(self.suite.cases) - len(cases):
            kind = "cases of the body" if triggers else "trigger cases"
            self.report.notes.append(f"The {kind} ({others:,}) were left out.")
        problems = [p for each in grid.targets.values() for p in job.obstacles(self._cases, each)]
        if problems:
            raise InputError(*dict.fromkeys(problems))
        if len(grid.subjects) < 2:
            cause, fix = "there is nothing to compare", "name another target or skill"
            raise InputError(Problem(self.suite.folder, cause, fix))

    def cases(self) -> Sequence[Case]:
        return self._cases

    def plan(self) -> Plan:
        grid = self._grid
        lines = [f"target: {name} ({m.backend.credential()})" for name, m in grid.targets.items()]
        lines.append(f"skills: {', '.join(dict.fromkeys(skill for _, skill in grid.subjects))}")
        more = f", without the {self._left_out:,} that training has used" * bool(self._left_out)
        lines.append(count(len(self._cases), "case") + more)
        rollouts = len(self._cases) * self.settings.trials * len(grid.subjects)
        return Plan(lines, rollouts, rollouts, subjects=list(grid.subjects.values()))

    def work(self) -> None:
        report, runs = self.report, self._run_all()
        cells = [self._cell(*key, rollouts) for key, rollouts in runs.items()]
        own = [cell for cell in cells if cell.skill == OWN_LABEL]
        priced = [cell for cell in own if cell.cost is not None]
        # The question is whether the dearest can go, in whichever order the targets were named.
        reference = max(priced, key=lambda cell: cell.cost or 0) if priced[1:] else own[0]
        for cell in (each for each in cells if each is not reference):
            sides = (runs[each.target, each.skill] for each in (reference, cell))
            cell.difference = found = Difference.between(*sides)
            cell.can_replace, cell.most_lost = self._can_replace(cell, found), found.most_lost
        best = _candidates(cells, reference)
        answers = [answer(cell, reference, self._margin, self._flattered) for cell in best]
        report.compare = Comparing(cells=cells, answers=answers)
        report.scores = {"reference": reference.score, "skill": best[0].score}
        report.notes += self._notes(reference, [each for run in runs.values() for each in run])
        self.job.results = by_case(runs[best[0].target, best[0].skill])
        first = {cell.version: self.labels[cell.version] for cell in (best[0], reference)}
        self.labels = first | self.labels
        report.verdict, report.summary = "compared", answers[0]

    def complete_report(self) -> None:
        super().complete_report()
        models, used = list(self._grid.targets.values()), self.report.usage["target"]
        used.model = listing(self._grid.targets)
        used.credential = listing(dict.fromkeys(each.backend.credential() for each in models))
        used.served = sorted({name for each in models for name in each.used_models})
        self.report.notes += self.job.run.notes(models)

    def _run_all(self) -> dict[tuple[str, str], list[Rollout]]:
        """Case by case, so that a slow minute of a service falls on every cell alike."""
        runner, subjects, trials = self.job.runner, self._grid.subjects, self.settings.trials
        draws = [
            draw
            for c in self._cases
            for s in subjects.values()
            for draw in draws_of(s, [c], trials)
        ]
        try:
            rollouts = runner.run(draws)
        finally:
            self.job.results = by_case(
                runner.finished(draws_of(self.suite.subject, self._cases, trials))
            )
        # A Python test's task shows only once it has run.
        used = {
            each.case.id
            for each in rollouts
            if self._used.split_of_task(each.case, each.transcript.input_key) in _USED
        }
        if len(used) < len(self._cases):
            self._left_out += len(used)
            rollouts = [each for each in rollouts if each.case.id not in used]
        else:
            self._flattered = True
        return {
            key: [each for each in rollouts if each.draw.subject.digest == subject.digest]
            for key, subject in subjects.items()
        }

    def _cell(self, target: str, skill: str, rollouts: Sequence[Rollout]) -> Cell:
        used = [self._grid.targets[target].usage_of(each.transcript.keys) for each in rollouts]
        costs = [each.cost for each in used if each.cost is not None]
        seconds = [each.latency for each in used if each.latency is not None]
        self._usage += used
        return Cell(
            target=target,
            skill=skill,
            version=rollouts[0].draw.subject.digest,
            score=pass_rate(rollouts),
            credit=partial_credit(rollouts),
            tokens=fmean(each.tokens for each in used),
            cost=fmean(costs) if len(costs) == len(used) else None,
            latency=median(seconds) if seconds else None,
        )

    def _can_replace(self, cell: Cell, found: Difference) -> Answer:
        if self._flattered:
            return "cannot_tell"
        if found.finding in ("worse", "mixed"):
            return "no"
        enough = found.passes.gain.cases >= FEWEST_TO_SHOW_A_GAIN and cell.credit > 0
        return "yes" if enough and found.most_lost <= self._margin else "cannot_tell"

    def _notes(self, reference: Cell, rollouts: Sequence[Rollout]) -> list[str]:
        notes = [f"Points are paired differences from the reference, {reference.name}."]
        if self._left_out:
            left_out = count(self._left_out, "case")
            notes.append(f"Training has used {left_out}, so those are in no score.")
        if not any(each.grade.soft for each in rollouts):
            notes.append("No reply earned any credit. Check the graders against a reply.")
        if any(each.estimated for each in self._usage):
            notes.append(
                "A target counted no tokens, so they are estimated from the text's length."
            )
        times = [min(e.finished, self.job.run.shared.started) for e in self._usage if e.finished]
        if times and max(times) - min(times) > SAME_TIME:
            notes.append("The replies were timed far apart. `--fresh` times them together.")
        return notes


def _candidates(cells: Sequence[Cell], reference: Cell) -> list[Cell]:
    """The best cell of each other target or, with one target, each other skill. Best first."""

    def rank(cell: Cell) -> tuple[float, ...]:
        order = ("yes", "cannot_tell", "no").index(cell.can_replace or "no")
        return order, -cell.score, -cell.credit, cell.tokens

    others = sorted((cell for cell in cells if cell is not reference), key=rank)
    best = {c.target: c for c in others[::-1] if c.target != reference.target}
    named = [cell for cell in others if cell.skill != NO_SKILL_LABEL]
    cheapest = sorted(best.values(), key=lambda c: (rank(c)[0], c.cost is None, c.cost or 0))
    return cheapest or named or others
