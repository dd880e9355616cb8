"""The suite that a call means: one on disk, one made of Python values, or a mix of the two."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pytest_skillopt._case_files import can_be_named, is_suite, suite_folder_of
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import absolute
from pytest_skillopt._library.catalog import NO_SUITES, Catalog, ChosenSuite
from pytest_skillopt._library.options import Options, skill_option
from pytest_skillopt._library.plugins import Plugins
from pytest_skillopt._modes.given_texts import with_given_texts
from pytest_skillopt._suites.in_memory import checked_prompts, suite_of_texts, with_cases
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.readers import ReadContext, read_dicts
from pytest_skillopt._suites.readers.other_formats import wrong_format
from pytest_skillopt._suites.readers.promptfoo_config import is_promptfoo
from pytest_skillopt._suites.settings_files import Layer
from pytest_skillopt._suites.suite import Suite, load_settings, read_case_files
from skillopt_graders import Grader

AnyPath = str | os.PathLike[str]
Skill = AnyPath | Mapping[str, str] | Sequence[str]
"""Text, a Path, texts by name, or the `skill` setting: a list of files in the suite's folder."""
Cases = AnyPath | Iterable[Mapping[str, Any]]


@dataclass(kw_only=True)
class Given:
    """The arguments `suite`, `skill` and `cases`, checked."""

    names_suite: bool
    folder: Path = field(default_factory=Path.cwd)
    case_file: Path | None = None
    dicts: list[Any] | None = None
    skill_file: Path | None = None
    prompts: str | dict[str, str] | None = None
    layers: list[Layer] = field(default_factory=list)

    @classmethod
    def of(cls, suite: AnyPath | None, skill: Skill | None, cases: Cases | None) -> Self:
        given = cls(names_suite=suite is not None)
        if isinstance(skill, os.PathLike):
            given.skill_file = skill_option(as_path(skill, "skill"))
            given.folder = given.skill_file.parent
        elif isinstance(skill, list | tuple):
            given.layers = [Layer("skill", {"skill": list(map(str, skill))})]
        elif skill is not None:
            given.prompts = checked_prompts(skill)
        if isinstance(cases, str | os.PathLike):
            given.case_file = _case_file(as_path(cases, "cases"))
            given.folder = given.case_file.parent
        elif isinstance(cases, Iterable) and not isinstance(cases, Mapping):
            given.dicts = list(cases)
        elif cases is not None:
            raise _wrong("cases", f"it is a {type(cases).__name__}", "give a list of dicts")
        if suite is None:
            if cases is None or (skill is None and not given.case_file):
                raise _wrong("suite", "it is missing", "give its folder, or `skill` and `cases`")
        elif (path := as_path(suite, "suite")).is_dir():
            given.folder = path
        elif cases is None:
            given.case_file = _case_file(path)
            given.folder = suite_folder_of(path) or path.parent
        else:
            raise _wrong(path, "there is no such folder", "name the suite's folder")
        return given

    def load(self, options: Options, plugins: Plugins) -> ChosenSuite:
        if self.prompts is None or self.names_suite:
            suite = self._from_files(options, plugins)
        else:
            home = self.folder if self.case_file else options.root
            settings = load_settings(options.root, home, [*options.flags, Layer("", {"skill": []})])
            suite = suite_of_texts(self.prompts, options.root, self.folder, settings)
        graders = plugins.extensions(suite.folder).graders
        context = ReadContext(
            suite.root, suite.folder, suite.subject.name, graders, tuple(suite.subject.prompts)
        )
        if self.dicts is not None:
            home = self.folder if self.names_suite else Path.cwd()
            suite = with_cases(suite, read_dicts(self.dicts, home / "<cases>", context))
        elif self.case_file and options.standalone:
            suite = replace(suite, all_cases=read_case_files([self.case_file], context))
        ids = [case.id for case in suite.cases if self.case_file in (None, case.source)]
        if not ids:
            cause = "`exclude` leaves out every case" if suite.all_cases else "there are no cases"
            raise _wrong(self.folder, cause, "add one, to a cases.jsonl or to `cases`")
        return ChosenSuite(_with_rubrics_judge(suite), ids if self.case_file else None)

    def _from_files(self, options: Options, plugins: Plugins) -> Suite:
        if not (self.skill_file or self.layers or is_suite(self.folder)):
            raise _wrong(self.folder, NO_SUITES, "name one suite's own folder")
        paths = [p for p in options.paths if not options.standalone or is_promptfoo(p)]
        suite = Catalog(replace(options, paths=paths), plugins).suite(self.folder)
        assert suite
        return suite if self.prompts is None else with_given_texts(suite, self.prompts)


def compared_skill(skill: object) -> Path | str | dict[str, str]:
    """One of the `skills` of `compare`. A str that names a file could not be meant as a text."""
    is_named = isinstance(skill, str) and "\n" not in skill and os.path.exists(skill)  # noqa: PTH110
    is_path = is_named or isinstance(skill, os.PathLike)
    return as_path(skill, "skills") if is_path else checked_prompts(skill)


def as_path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike) or "\n" in str(value) or "\0" in str(value):
        raise _wrong(name, "it is not a path", "give a str or a Path, and any text as `skill=`")
    return absolute(Path(value).expanduser())


def _case_file(path: Path) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a long name.
        raise _wrong(path, "there is no such suite or case file", "correct the path")
    if not can_be_named(path):
        raise InputError(wrong_format(path))
    return path


def _with_rubrics_judge(suite: Suite) -> Suite:
    """A model that a rubric names becomes the suite's judge, so its calls are stored and capped."""
    names = {name for case in suite.cases for name in _judges_in(case.all_graders)}
    judge = suite.settings.judge or ModelSpec()
    if not names or names == {judge.model}:
        return suite
    if judge.model or len(names) > 1:
        cause = f"several are named: {', '.join(sorted({judge.model, *names} - {''}))}"
        raise _wrong("judge", cause, "name one, since a suite has one judge for all its rubrics")
    judge = judge.model_copy(update={"model": names.pop()})
    return replace(suite, settings=suite.settings.model_copy(update={"judge": judge}))


def _judges_in(grader: Grader | None) -> Iterator[str]:
    if grader and grader.type == "rubric" and isinstance(name := getattr(grader, "judge", 0), str):
        yield name
    for inner in getattr(grader, "graders", ()):
        yield from _judges_in(inner)


def _wrong(where: Path | str, cause: str, fix: str) -> InputError:
    return InputError(Problem(where, cause, fix))
