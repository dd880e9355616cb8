"""A suite's Python tests need pytest, so a script must not score the suite as if it had none.

Importing the project's tests could run anything, so their text is read. It never chooses what runs.
"""

from pytest_skillopt._api.suites import Given
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import near
from pytest_skillopt._core.text import listing
from pytest_skillopt._library.discovery import Search, suites_tested_by
from pytest_skillopt._library.rootdir import PytestConfig


def python_test_notes(config: PytestConfig, given: Given) -> list[str]:
    """Raises for a test that plainly belongs to the suite, and names any that may."""
    # A folder with no sign of a project may be someone's whole home.
    tops = [config.root] if config.file or (config.root / ".git").exists() else []
    found = Search.of(config, None).find([given.folder, *tops])
    folders = {
        file: suites_tested_by(file, config.root) for file in found.test_files + found.conftests
    }
    tests = [file for file in folders if given.folder in folders[file]]
    if tests and not given.case_file:
        cause = "this suite has Python tests, which only pytest can run"
        fix = "use the `skillopt` command, or name a case file in place of the folder"
        raise InputError(Problem(tests[0], cause, fix))
    names = listing([near(file) for file in folders if folders[file] & {given.folder, None}])
    return [f"Python tests need pytest, so these were not run: {names}."] if names else []
