"""Scoring a skill that was fixed by hand, on its training's own test split and target."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_skillopt._audit.audited_skill import AuditedSkill
from pytest_skillopt._audit.folder import Texts, with_changes
from pytest_skillopt._audit.record import Rescoring
from pytest_skillopt._audit.trained import FinishedTraining, Version
from pytest_skillopt._backends.registry import is_program
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import File, write_files
from pytest_skillopt._core.places import near
from pytest_skillopt._core.secret_search import MARK
from pytest_skillopt._core.text import listing, one_line
from pytest_skillopt._evaluator import draws_of
from pytest_skillopt._gate.comparison import gain_between
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.run import Run
from pytest_skillopt._modes.skill_files import suite_for
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training.selection import mean_score
from skillopt_graders.internal import Scratch

_COMPARED = 1000
"""The report holds only the start of a long task."""


class Rescorer:
    """Building one refuses what cannot work, and spends nothing."""

    def __init__(self, run: Run, audited: AuditedSkill, trained: FinishedTraining) -> None:
        self._trained = trained
        self.unseen: list[str] = []
        """The fixed files that the target does not get. `score` finds them."""
        self._folder = audited.folder
        self._names = [*{**trained.training.trained_files, **audited.shipped}]
        self._versions = [self._texts_of("seed"), self._texts_of("best")]
        self._versions.append({name: audited.shipped.get(name) for name in self._names})
        self._cases = _test_cases(audited, trained)
        suite = replace(audited.suite, settings=_as_in_training(audited.suite.settings, trained))
        names = {case.id for case in self._cases}
        self.job = Job(run, suite, selected=names, backends=audited.extensions.backends)
        self.job.refuse_obstacles(self._cases)

    def score(self) -> Rescoring:
        """All three skills are run as things are now. Two of them are normally in the store."""
        job = self.job
        skills = list(map(self._subject_with, self._versions))
        # As in training, the judge goes by the seed's files.
        job.runner.suite = replace(job.suite, subject=skills[0])
        _, best_texts, fixed_texts = self._versions
        self.unseen = [
            name
            for name, text in fixed_texts.items()
            if text not in (None, best_texts[name]) and name not in skills[-1].texts
        ]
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

    def _texts_of(self, version: Version) -> Texts:
        trained = self._trained
        texts = {name: trained.exact_text(version, name) for name in self._names}
        for name in (n for n in texts if texts[n] is None and trained.digest_of(version, n)):
            live = trained.live_paths.get(name, (trained.skill_folder or Path()) / name)
            cause = "it has changed since the run, and " + (
                "the report's copy of it is redacted"
                if name in trained.training.trained_files
                else "no copy of it is left"
            )
            lost = trained.best_path(name) if version == "best" else live
            raise InputError(Problem(lost, cause, "put it back as it was, or train again"))
        return texts

    def _subject_with(self, texts: Texts) -> Subject:
        """What the target would get if these were live, so it is read from a copy of the folder."""
        suite = self.job.suite
        prompts = {name: texts[name] or "" for name in suite.subject.prompts}
        subject = suite.subject.with_texts(prompts)
        files = with_changes(self._folder.files, {n: texts[n] for n in texts.keys() - prompts})
        if not (files or self._folder.path):
            return subject
        with Scratch("audit") as copy:
            inside = subject.other_prompts.keys() & {*subject.files, *subject.references}
            files = with_changes(files, {name: prompts[name] for name in inside})
            write_files(copy, {**files, "SKILL.md": File(subject.text.encode())})
            suite = replace(suite, skill_path=copy / "SKILL.md", subject=subject)
            return suite_for(self.job.model("target").backend, suite).subject


def _test_cases(audited: AuditedSkill, trained: FinishedTraining) -> list[Case]:
    report = trained.report
    names = report.splits.get("test", [])
    cases = audited.cases_by_reported_id()
    missing = [name for name in names if name not in cases]
    by_pytest = (
        "compare the two with pytest: run `pytest --skillopt --skillopt-skill=FILE` for each, "
        f"then `{trained.command('adopt', '--fixed', near(audited.path), '--force')}`"
    )
    if not names:
        cause = "the training had no test split to score a fix on"
        fix = "add cases, and train again"
    elif missing and not trained.live_paths:
        cause = "the training was given its skill as text, and its cases are in no suite"
        fix = "score the fix with `evaluate()`, or name a file of the cases with --cases"
    elif audited.unread:
        cause = f"the case files cannot be read: {audited.unread.problems[0].cause}"
        fix = "fix them"
    elif any(".py::" in name for name in missing):
        cause, fix = "its test split holds Python tests, which only pytest can run", by_pytest
    elif missing:
        cause = f"these test cases are no longer in the suite: {listing(missing)}"
        fix = "put them back, name their file with --cases, or train again"
    elif changed := [n for n in names if _differs(cases[n].task, report.tasks.get(n))]:
        cause = f"these test cases have another task than in the run: {listing(changed)}"
        fix = "put them back as they were, or train again"
    else:
        return [cases[name] for name in names]
    raise InputError(Problem(trained.folder, cause, fix))


def _differs(task: str, recorded: str | None) -> bool:
    """Only up to a redaction, since what is hidden depends on the environment and the release."""
    if recorded is None:
        return False
    texts = [one_line(text, _COMPARED) for text in (task, recorded)]
    end = min(text.index(MARK) if MARK in text else _COMPARED for text in texts)
    return texts[0][:end] != texts[1][:end]


def _as_in_training(settings: Settings, trained: FinishedTraining) -> Settings:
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
    if is_program(recorded):
        cause = f"the training's {role} was a program, and only your settings can name one"
        fix = f"name it again: --set {role}={recorded.service}:..."
        raise InputError(Problem(one_line(model), cause, fix))
    alike = (spec for spec in given if spec.service in ("", recorded.service))
    return next(alike, recorded).model_copy(update={"model": model, "price": None})
