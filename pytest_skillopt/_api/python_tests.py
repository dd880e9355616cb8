"""A suite's Python tests need pytest, so a script must not score the suite as if it had none.

Importing the project's tests could run anything, so their text is read. It never chooses what runs.
"""

import re
from pathlib import Path

from pytest_skillopt._api.suites import Given
from pytest_skillopt._case_files import is_suite
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import absolute, near
from pytest_skillopt._core.text import listing
from pytest_skillopt._library.discovery import Search
from pytest_skillopt._library.rootdir import PytestConfig
from pytest_skillopt._suites.skill import SKILL_NAMES

_MARKER = re.compile(r"""\bmark\.skill\b(?:\(\s*(?:path\s*=\s*)?["']([^"'\0]*)["']\s*[,)])?""")
_ASKS_FOR_AGENT = re.compile(r"\bdef test\w*\([^)]*\bagent\b")


def python_test_notes(config: PytestConfig, given: Given) -> list[str]:
    """Raises for a test that plainly belongs to the suite, and names any that may."""
    # A folder with no sign of a project may be someone's whole home.
    tops = [config.root] if config.file or (config.root / ".git").exists() else []
    found = Search.of(config, None).find([given.folder, *tops])
    folders = {file: _tested_by(file, config.root) for file in found.test_files + found.conftests}
    tests = [file for file in folders if given.folder in folders[file]]
    if tests and not given.case_file:
        cause = "this suite has Python tests, which only pytest can run"
        fix = "use the `skillopt` command, or name a case file in place of the folder"
        raise InputError(Problem(tests[0], cause, fix))
    names = listing([near(file) for file in folders if folders[file] & {given.folder, None}])
    return [f"Python tests need pytest, so these were not run: {names}."] if names else []


def _tested_by(file: Path, root: Path) -> set[Path | None]:
    """The folders of the suites that the file tests. None is one that its text does not tell."""
    text = file.read_text("utf-8", errors="replace")
    paths = _MARKER.findall(text) or ([""] if _ASKS_FOR_AGENT.search(text) else [])
    around = next(filter(is_suite, file.parents), None)
    named = (absolute(root / path) if path else around for path in paths)
    return {each.parent if each and each.name in SKILL_NAMES else each for each in named}
