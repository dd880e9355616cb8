"""The subject of each cell of a comparison."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import near
from pytest_skillopt._core.text import one_line
from pytest_skillopt._modes.given_texts import with_given_texts
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mcp import refuse_unnamed_config
from pytest_skillopt._reports.comparison import NO_SKILL_LABEL, OWN_LABEL
from pytest_skillopt._reports.folder import BEST_FILES, BEST_SKILL, TRAINING_REPORT, read_report
from pytest_skillopt._reports.report import Report
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import SKILL_NAMES, Subject, read_skill, skill_file_in
from pytest_skillopt._suites.suite import Suite

GivenSkill = Path | str | Mapping[str, str]
"""A file or folder, the main prompt's text, or texts by name."""


class Grid:
    def __init__(
        self, job: Job, targets: Sequence[Settings], skills: Sequence[GivenSkill], with_bare: bool
    ) -> None:
        self.subjects: dict[tuple[str, str], Subject] = {}
        """By the labels of the target and the skill."""
        self.targets: dict[str, Model] = {}
        self.notes: list[str] = []
        self.trainings: list[Report] = []
        """Those that wrote one of the skills."""
        plain = job.given_suite
        suites = {OWN_LABEL: plain}
        for label, skill in zip(_labels(skills), skills, strict=True):
            suites[label] = _with_skill(plain, skill)
            if isinstance(skill, Path):
                self._read_training(skill)
        rows = [
            {label: job.subject_of(replace(s, settings=each)) for label, s in suites.items()}
            for each in targets
        ]
        # A chat target is sent less of a folder than an agent, so only every row can tell.
        firsts: dict[tuple[str, ...], str] = {}
        for label in suites:
            same = firsts.setdefault(tuple(row[label].digest for row in rows), label)
            if same != label:
                self.notes.append(f"{label} has no column, since it is the same as: {same}.")
        for row in rows:
            own = row[OWN_LABEL]
            target = self._add_target(job, own)
            if with_bare:
                self.subjects[target, NO_SKILL_LABEL] = own.without_skill()
            self.subjects |= {(target, label): row[label] for label in firsts.values()}

    def _add_target(self, job: Job, subject: Subject) -> str:
        model = job.runner.target_of(subject)
        name = one_line(model.backend.spec.model, 60)
        if model in self.targets.values():
            raise InputError(Problem("target", f"{name} is named twice", "name each target once"))
        refuse_unnamed_config(job.suite, model.backend)
        model.may_be_retired = False
        name += f" ({len(self.targets) + 1})" * (name in self.targets)
        self.targets[name] = model
        return name

    def _read_training(self, skill: Path) -> None:
        beside = (each.parent / TRAINING_REPORT for each in (skill, skill.parent))
        if file := next(filter(Path.is_file, beside), None):
            self.trainings.append(report := read_report(file))
            done = report.training
            if skill.name == BEST_SKILL and done and (done.files or done.other_prompts):
                self.notes.append(
                    f"{BEST_SKILL} is one of several trained files. To compare them all, name "
                    f"{near(skill.parent / BEST_FILES)}."
                )


def _with_skill(suite: Suite, skill: GivenSkill) -> Suite:
    if not isinstance(skill, Path):
        return with_given_texts(suite, skill)
    own = suite.subject
    if (file := skill_file_in(skill) or skill).is_file():
        read = read_skill(file, suite.folder.name)
        return replace(suite, skill_path=file, subject=replace(own, name=read.name, text=read.text))
    if not (skill / own.main_file).is_file():
        cause = f"{near(skill)} is neither a file nor a folder with {own.main_file}"
        raise InputError(Problem("--skillopt-skill", cause, "name a SKILL.md or a prompt file"))
    names = (name for name in own.prompts if (skill / name).is_file())
    return with_given_texts(suite, {name: read_skill(skill / name, "").text for name in names})


def _labels(skills: Sequence[GivenSkill]) -> Iterator[str]:
    """A file's name, or its path where two have the same."""
    paths = [s.parent if isinstance(s, Path) and s.name in SKILL_NAMES else s for s in skills]
    names = Counter(each.name for each in paths if isinstance(each, Path))
    names.update([OWN_LABEL, NO_SKILL_LABEL])
    for number, each in enumerate(paths, 1):
        if not isinstance(each, Path):
            yield f"skill {number}"
        else:
            yield each.name if names[each.name] == 1 else near(each)
