"""The suites of a run, each read once."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pytest_skillopt._case_files import (
    can_be_named,
    case_files_in,
    has_skill,
    is_case_file,
    is_case_file_name,
    promptfoo_configs_in,
    suite_folder_of,
)
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import near
from pytest_skillopt._core.text import count
from pytest_skillopt._library.discovery import Found, runs_its_promptfoo_config
from pytest_skillopt._library.options import Options
from pytest_skillopt._library.plugins import Plugins
from pytest_skillopt._suites.readers.promptfoo_config import is_promptfoo
from pytest_skillopt._suites.skill import skill_file_in
from pytest_skillopt._suites.suite import Suite, gathering, load_suite, suite_name
from pytest_skillopt._suites.unread_files import unread_files, unread_note

NO_SUITES = (
    "no skill suite was found. A suite is a folder with a SKILL.md, or with `skill:` in its "
    "skillopt.yaml, and its cases: a cases.jsonl or evals/evals.json, or tests marked `skill`. "
    "`skillopt init SKILL.md` starts one."
)


@dataclass(frozen=True)
class ChosenSuite:
    suite: Suite
    selected: Collection[str] | None = None
    """The ids of the cases to run, if not all. Training and a probe always take them all."""


class Catalog:
    def __init__(self, options: Options, plugins: Plugins) -> None:
        self.loaded: dict[Path, Suite | InputError] = {}
        self.without_cases: list[Path] = []
        """The skills that were found and have nothing to run. `left_out` fills it in."""
        self._options = options
        self._plugins = plugins
        self._reported: set[Problem] = set()
        self._meant_configs = cache(self._promptfoo_configs_meant)

    def folder_of(self, case_file: Path) -> Path | None:
        """The suite that a file belongs to. A named file may have any name, or borrow a skill."""
        named = case_file in self._options.paths
        folder = None if self._options.standalone else suite_folder_of(case_file)
        if folder and (
            named or is_case_file(case_file) or case_file in self._meant_configs(folder)
        ):
            return folder
        return case_file.parent if named or case_file in self._borrowers(case_file.parent) else None

    def case_files(self, found: Found) -> list[Path]:
        """Those that were found or named."""
        paths = self._options.paths
        named = [path for path in paths if can_be_named(path) and path.is_file()]
        borrowers = [file for path in paths for file in self._borrowers(path)]
        configs = filter(self.folder_of, found.promptfoo_configs)
        return [*found.case_files, *configs, *named, *borrowers, *self._kept_apart(found)]

    def choose(self, found: Found) -> list[ChosenSuite]:
        """The suites of the case files. The error lists every problem."""
        files: dict[Path, set[Path]] = {}
        for file in self.case_files(found):
            files.setdefault(self.folder_of(file) or file.parent, set()).add(file)
        problems: list[Problem] = []
        chosen = []
        for folder in files:
            with gathering(problems):
                if suite := self.suite(folder):
                    ids = [case.id for case in suite.cases if case.source in files[folder]]
                    chosen += [ChosenSuite(suite, ids)] if ids else []
        if problems:
            raise InputError(*problems)
        return chosen

    def suite(self, folder: Path) -> Suite | None:
        """None if the suite is broken, and its problems have all been raised before."""
        if folder not in self.loaded:
            try:
                self.loaded[folder] = self._load(folder)
            except InputError as error:
                self.loaded[folder] = error
        if isinstance(found := self.loaded[folder], Suite):
            return found
        if problems := [problem for problem in found.problems if problem not in self._reported]:
            self._reported.update(problems)
            raise InputError(*problems)
        return None

    def left_out(self, found: Found, running: Collection[Path] | None = None) -> list[str]:
        """A line for each suite that was passed over, and for each skill's unread `evals/`."""
        notes = {
            folder: f"Not run, since {why}. Name its folder to run it."
            for folder, why in found.left_out.items()
        }
        for folder in filter(None, map(suite_folder_of, found.case_files)):
            if folder not in self.loaded:
                notes[folder] = "Not run, since a conftest.py or a plugin has pytest ignore it."
        for folder, suite in self.loaded.items():
            if running is not None and isinstance(suite, Suite) and not suite.cases:
                notes[folder] = "Not run, since it has no case that `exclude` leaves in."
        with_cases = {*(running or ()), *map(suite_folder_of, found.case_files)}
        self.without_cases = [folder for folder in found.skills if folder not in with_cases]
        for folder in found.skills:
            if folder not in self.loaded and (names := unread_files(folder, [])):
                notes[folder] = unread_note(names)
        passed_over = [
            (folder, f"{count(number, 'case file')} not run, since {why}.")
            for (folder, why), number in found.not_run.items()
        ]
        ran = self.loaded if running is None else running
        lines = [each for each in (*notes.items(), *passed_over) if each[0] not in ran]
        lines += [
            (
                file.parent,
                f"A promptfoo config is not run unless it is named: `skillopt test {near(file)}`.",
            )
            for file in found.promptfoo_configs
            if not self.folder_of(file)
        ]
        return [f"skillopt {suite_name(self._options.root, at)}: {note}" for at, note in lines]

    def _promptfoo_configs_meant(self, folder: Path) -> list[Path]:
        root, paths = self._options.root, self._options.paths
        names_a_file = any(path.parent == folder and path.is_file() for path in paths)
        if self._options.standalone or names_a_file or self._borrowers(folder):
            return []
        is_meant = runs_its_promptfoo_config(folder, root, paths)
        return promptfoo_configs_in(folder) if is_meant else []

    def _kept_apart(self, found: Found) -> Iterator[Path]:
        """The cases that a plugin keeps for a skill, if the search did not come by them."""
        paths, root = self._options.paths, self._options.root
        for skill in () if root in paths else found.skills:
            yield from (
                f for f in case_files_in(skill, root) if not any(map(f.is_relative_to, paths))
            )

    def _borrowers(self, folder: Path) -> list[Path]:
        """The case files of a named folder that has no skill but the one given by flag."""
        options = self._options
        if (
            not (options.skill or options.skills)
            or folder not in options.paths
            or not folder.is_dir()
        ):
            return []
        if suite_folder_of(folder / "cases.jsonl"):
            return []
        return [path for path in sorted(folder.iterdir()) if is_case_file_name(path.name)]

    def _load(self, folder: Path) -> Suite:
        options = self._options
        named = [path for path in options.paths if path.parent == folder and is_promptfoo(path)]
        configs = named or self._meant_configs(folder)
        if configs and not has_skill(folder):  # Each config has prompts of its own.
            graders = self._plugins.extensions(folder).graders
            return load_suite(options.root, folder, options.skill, configs, options.flags, graders)
        given = options.skill if has_skill(folder) else options.spare_skill
        if not (given or has_skill(folder)):
            fix = (
                "put the cases beside a SKILL.md or in its evals/, name a prompt file with "
                "`skill:` in a skillopt.yaml beside them, or pass --skillopt-skill=PATH"
            )
            raise InputError(Problem(folder, "there is no SKILL.md for these cases", fix))
        files = [
            path
            for path in (*sorted(folder.iterdir()), *sorted(folder.glob("evals/*")))
            if can_be_named(path) and path in options.paths
        ]
        if not options.standalone:
            own = case_files_in(folder, options.root) if has_skill(folder) else []
            files = own + self._borrowers(folder) + files
        skill = given or skill_file_in(folder)
        graders = self._plugins.extensions(folder).graders
        return load_suite(
            options.root, folder, skill, [*dict.fromkeys(files)], options.flags, graders
        )
