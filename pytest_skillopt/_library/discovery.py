"""The one search for suites, and for the Python files that may hold skill tests."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from pytest_skillopt._case_files import (
    has_skill,
    is_case_file,
    is_promptfoo_name,
    promptfoo_configs_in,
    suite_folder_of,
)
from pytest_skillopt._case_layouts import (
    HARBOR,
    Skills,
    evals_of,
    home_of,
    is_harbor_task,
    layout_of,
)
from pytest_skillopt._core.places import OUT_FOLDER, STORE_FOLDER, absolute
from pytest_skillopt._library.rootdir import PytestConfig
from pytest_skillopt._suites.settings_files import SETTINGS_NAME
from pytest_skillopt._suites.skill import SKILL_NAMES

_NO_ONE_SKILL = (
    "each names none of the plugin's skills, or several. Move it into a folder with its skill's "
    "name, such as evals/SKILL/CASE"
)
_PYTHON_FILES = ("test_*.py", "*_test.py")
_NORECURSEDIRS = (
    *("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"),
)
_AGENT_FOLDERS = (".claude", ".agents", ".codex", ".github")
_NOT_THE_PROJECT = (".git", ".hg", "__pycache__", "node_modules", "site-packages", STORE_FOLDER)
_SIGNS_OF_A_TOOLS_FOLDER = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_MARKER = re.compile(r"""\bmark\.skill\b(?:\(\s*(?:path\s*=\s*)?["']([^"'\0]*)["']\s*[,)])?""")
_ASKS_FOR_AGENT = re.compile(r"\bdef test\w*\([^)]*\bagent\b")


@dataclass
class Found:
    case_files: list[Path] = field(default_factory=list)
    promptfoo_configs: list[Path] = field(default_factory=list)
    """Being found is not enough for one to run."""
    test_files: list[Path] = field(default_factory=list)
    """Only importing one tells whether it holds a skill test."""
    conftests: list[Path] = field(default_factory=list)
    skills: list[Path] = field(default_factory=list)
    """The folders that hold a skill, with or without cases."""
    repeats: set[Path] = field(default_factory=set)
    """Links to folders that were already searched under another name."""
    left_out: dict[Path, str] = field(default_factory=dict)
    """Why a suite that lies under the searched paths is not run."""
    not_run: Counter[tuple[Path, str]] = field(default_factory=Counter)
    """Other tools' cases that belong to no suite, by their folder and the reason."""


@dataclass(frozen=True)
class Search:
    norecursedirs: Sequence[str] = _NORECURSEDIRS
    python_files: Sequence[str] = _PYTHON_FILES
    ignored: Sequence[str] = ()
    """Globs of absolute paths."""
    out: Path | None = None

    @classmethod
    def of(cls, config: PytestConfig, out: Path | None) -> "Search":
        skipped = config.words("norecursedirs", _NORECURSEDIRS)
        return cls(skipped, config.words("python_files", _PYTHON_FILES), out=out)

    def find(self, tops: Iterable[Path]) -> Found:
        """Links are followed last, so that a suite is known by its real folder if it has both."""
        found, seen = Found(), set[Path]()
        waiting = [(top, "") for top in dict.fromkeys(tops)]
        for top, why_not in waiting:
            if top.is_file():
                self._note_file(top, found)
            elif top.resolve() in seen:
                found.repeats.update([top] if top.is_symlink() else [])
            else:
                waiting += self._walk(top, why_not, found, seen)
        return found

    def skipped_by_pytest(self, folder: Path) -> list[str]:
        return [pattern for pattern in self.norecursedirs if _matches(folder, pattern)]

    def _walk(
        self, top: Path, why_not: str, found: Found, seen: set[Path]
    ) -> list[tuple[Path, str]]:
        """Returns the links and the skipped folders that it met, each with its reason."""
        later = []
        for parent, folders, files in os.walk(top):
            here = Path(parent)
            if (real := here.resolve()) in seen:
                found.repeats.update([here] if real != here else [])
                folders.clear()
                continue
            seen.update([] if why_not and here.is_symlink() else [real])
            for name in sorted(files):
                if not why_not:
                    self._note_file(here / name, found)
                elif is_case_file(here / name) and (suite := suite_folder_of(here / name)):
                    found.left_out[suite] = why_not
            may_be_skill = "evals" in folders or any(name in SKILL_NAMES for name in files)
            if not why_not and may_be_skill and suite_folder_of(here / "cases.jsonl"):
                found.skills.append(here)
            names, folders[:] = sorted(folders), []
            for folder in filter(self._is_the_projects, (here / name for name in names)):
                reason = why_not or self._why_skipped(folder)
                if reason == why_not and not folder.is_symlink():
                    folders.append(folder.name)
                elif not (reason and folder.is_symlink()):
                    later.append((folder, reason))
        return later

    def _note_file(self, file: Path, found: Found) -> None:
        if is_case_file(file) and (suite := suite_folder_of(file)):
            if self._is_ignored(file):
                found.left_out[suite] = f"--ignore names its {file.name}"
            else:
                found.case_files.append(file)
        elif is_promptfoo_name(file.name) and file in promptfoo_configs_in(file.parent):
            if suite_folder_of(file) and not self._is_ignored(file):
                found.promptfoo_configs.append(file)
        elif file.suffix != ".py" or self._is_ignored(file):
            if (stray := _why_not_run(file)) and not self._is_ignored(file):
                found.not_run[stray] += 1
        elif file.name == "conftest.py":
            found.conftests.append(file)
        elif any(_matches(file, pattern) for pattern in self.python_files) and file.is_file():
            found.test_files.append(file)

    def _is_the_projects(self, folder: Path) -> bool:
        if folder == self.out or folder.name == OUT_FOLDER or folder.match(".claude/worktrees"):
            return False
        if folder.name in _NOT_THE_PROJECT:
            return has_skill(folder)
        return not any(os.path.lexists(folder / sign) for sign in _SIGNS_OF_A_TOOLS_FOLDER)

    def _why_skipped(self, folder: Path) -> str:
        """A name that pytest skips by default is no reason to miss a skill."""
        if self._is_ignored(folder):
            return f"--ignore names {folder.name}"
        patterns = self.skipped_by_pytest(folder)
        if not patterns or folder.name in _AGENT_FOLDERS:
            return ""
        hidden_skills = folder.name.startswith(".") and os.path.isdir(folder / "skills")  # noqa: PTH112
        if {*patterns} <= {*_NORECURSEDIRS} and (hidden_skills or has_skill(folder)):
            return ""
        return f"pytest's norecursedirs skips {folder.name}"

    def _is_ignored(self, path: Path) -> bool:
        return any(fnmatch(str(path), pattern) for pattern in self.ignored)


def runs_its_promptfoo_config(folder: Path, root: Path, named: Collection[Path]) -> bool:
    """Whether the user can only have meant the config, though they did not name the file.

    It was written for another tool, so it adds no cost or error to a run that has other cases.
    """
    is_meant = folder in named or (folder / SETTINGS_NAME).is_file()
    if not (is_meant and promptfoo_configs_in(folder)) or has_skill(folder):
        return False
    found = Search().find([folder])
    return not (found.case_files or any(suites_tested_by(each, root) for each in found.test_files))


def _why_not_run(file: Path) -> tuple[Path, str] | None:
    if is_harbor_task(file):
        return file.parent.parent, HARBOR
    if (layout := layout_of(file)) is None:
        return None
    if (home := home_of(file)) is None:
        is_stray = layout in ("plugin_eval", "tessl") and {"evals", "tests"}.isdisjoint(file.parts)
        return (file.parent.parent, "cases are looked for only in evals/") if is_stray else None
    if has_skill(home):
        return None
    if layout == "dotnet":
        return file.parent, "no skill has that folder's name"
    return evals_of(home), _NO_ONE_SKILL if Skills(home).own else "no skill lies near it"


def suites_tested_by(file: Path, root: Path) -> set[Path | None]:
    """The folders of the suites that the file tests. None is one that its text does not tell."""
    text = file.read_text("utf-8", errors="replace")
    paths = _MARKER.findall(text) or ([""] if _ASKS_FOR_AGENT.search(text) else [])
    around = next(filter(has_skill, file.parents), None)
    named = (absolute(root / path) if path else around for path in paths)
    return {each.parent if each and each.name in SKILL_NAMES else each for each in named}


def _matches(path: Path, pattern: str) -> bool:
    """As in pytest, a pattern with a slash is for the end of the path, and another for the name."""
    if "/" not in pattern:
        return fnmatch(path.name, pattern)
    return fnmatch(str(path), pattern if pattern.startswith("/") else f"*/{pattern}")
