"""Scoring a skill that was fixed by hand, on its training's own test split and target."""

from dataclasses import replace
from functools import partial

from pytest_skillopt._audit.record import Rescoring
from pytest_skillopt._audit.subject import Subject
from pytest_skillopt._audit.trained import Trained
from pytest_skillopt._bench import draws_of
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import near
from pytest_skillopt._core.text import listing, one_line
from pytest_skillopt._gate.comparison import gain_between
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.run import Run
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._training.selection import mean_score

_COMPARED = 1000
"""The report holds only the start of a long task."""


class Rescorer:
    """Building one refuses what cannot work, and spends nothing."""

    def __init__(self, run: Run, subject: Subject, trained: Trained) -> None:
        self._trained = trained
        self._cases = _test_cases(subject, trained)
        suite = replace(subject.suite, settings=_as_in_training(subject.suite.settings, trained))
        names = {case.id for case in self._cases}
        self.job = Job(run, suite, selected=names, backends=subject.extensions.backends)
        self.job.refuse_obstacles(self._cases)

    def score(self) -> Rescoring:
        """All three skills are run as things are now. Two of them are normally in the store."""
        job, training = self.job, self._trained.training
        fixed = job.suite.skill
        skills = fixed.with_text(training.seed_text), fixed.with_text(training.best_text), fixed
        draws = [draws_of(skill, self._cases, job.settings.trials) for skill in skills]
        opened = job.run.shared.store.note_test_opened(self._trained.report.suite)
        job.runner.run([draw for group in draws for draw in group])
        seed, best, after = map(job.runner.run, draws)
        score = partial(mean_score, metric=job.settings.metric)
        return Rescoring(
            seed=score(seed),
            best=score(best),
            fixed=score(after),
            over_seed=gain_between(seed, after, score),
            over_best=gain_between(best, after, score),
            test_opened=opened,
        )


def _test_cases(subject: Subject, trained: Trained) -> list[Case]:
    report = trained.report
    names = report.splits.get("test", [])
    cases = {case.id: case for case in subject.suite.all_cases}
    missing = [name for name in names if name not in cases]
    by_pytest = (
        "compare the two with pytest: run `pytest --skillopt --skillopt-skill=FILE` for each, "
        f"then `{trained.command('adopt', '--fixed', near(subject.path), '--force')}`"
    )
    if not names:
        cause = "the training had no test split to score a fix on"
        fix = "add cases, and train again"
    elif subject.unread:
        cause = f"the case files cannot be read: {subject.unread.problems[0].cause}"
        fix = "mend them"
    elif any(".py::" in name for name in missing):
        cause, fix = "its test split holds Python tests, which only pytest can run", by_pytest
    elif missing:
        cause = f"these test cases are no longer in the suite: {listing(missing)}"
        fix = "put them back, name their file with --cases, or train again"
    elif changed := [n for n in names if _differs(cases[n].task, report.tasks.get(n))]:
        cause = f"these test cases have another task than in the training: {listing(changed)}"
        fix = "put them back as they were, or train again"
    else:
        return [cases[name] for name in names]
    raise InputError(Problem(trained.folder, cause, fix))


def _differs(task: str, recorded: str | None) -> bool:
    return recorded is not None and one_line(task, _COMPARED) != one_line(recorded, _COMPARED)


def _as_in_training(settings: Settings, trained: Trained) -> Settings:
    report = trained.report
    values = {
        "metric": trained.training.metric,
        "trials": max((case.trials for case in report.cases), default=settings.trials),
    }
    candidates = {
        "target": [settings.target],
        "judge": [settings.judge, settings.optimizer, settings.target],
    }
    for role, specs in candidates.items():
        if role in report.usage and (model := report.usage[role].model):
            values[role] = _spec(role, model, [spec for spec in specs if spec])
    return Settings.model_validate(settings.model_dump(exclude_unset=True) | values)


def _spec(role: str, model: str, given: list[ModelSpec]) -> ModelSpec:
    """The report names the model. Its options, such as its server, come from the settings."""
    recorded = ModelSpec(model=model)
    for spec in given:
        if one_line(spec.model, _COMPARED) == one_line(model, _COMPARED):
            return spec
    if recorded.service == "cmd":
        cause = f"the training's {role} was a command, and none is run on a report's word alone"
        raise InputError(Problem(one_line(model), cause, f"name it again: --set {role}=cmd:..."))
    alike = (spec for spec in given if spec.service in ("", recorded.service))
    return next(alike, recorded).model_copy(update={"model": model, "price": None})
