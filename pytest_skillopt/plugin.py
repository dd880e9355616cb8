"""The pytest entry point. It imports the rest only when a project shows that it wants it.

PYTEST_DONT_REWRITE
"""

import argparse
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from pytest_skillopt import hookspecs
from pytest_skillopt._flags import FLAGS, MODES

if TYPE_CHECKING:
    from pytest_skillopt import Agent, Case
    from pytest_skillopt._session.collection import Collection
    from skillopt_graders import Grader

_COLLECTION = pytest.StashKey["Collection"]()
_ASKING = (*(flag for flag, _ in MODES.values()), "--skillopt-dry-run", "--skillopt-set")


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("skillopt", "test, gate and train agent skills")
    for flag, about in MODES.values():
        group.addoption(flag, action="store_true", help=about)
    for name, keywords in FLAGS.items():
        group.addoption(f"--skillopt-{name}", **keywords)
    # For the `skillopt` command: leave out the ordinary tests, and read one case file alone.
    for flag in ("--skillopt-only", "--skillopt-standalone"):
        group.addoption(flag, action="store_true", help=argparse.SUPPRESS)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if options.skillopt_only or options.skillopt_gate:
        from pytest_skillopt._session.pytest_private import stop_rewriting_our_asserts

        stop_rewriting_our_asserts(early_config)
        from pytest_skillopt._session.import_failures import ImportFailures

        ImportFailures.of(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "skill(path, task_type='', split=None, blocking=None): a case of the skill in that folder",
    )
    if _asked_for(config, config.rootpath):
        _collection(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix == ".py":
        return None
    from pytest_skillopt._case_files import (
        can_be_named,
        is_case_file,
        is_promptfoo_name,
        suite_folder_of,
    )

    root, near = parent.config.rootpath, file_path.parent
    if (parent.session.isinitpath(file_path) and can_be_named(file_path)) or (
        (is_case_file(file_path) or is_promptfoo_name(file_path.name))
        and _asked_for(parent.config, root, near, near.parent, suite_folder_of(file_path) or root)
    ):
        return _collection(parent.config).case_file(file_path, parent)
    return None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker("skill"):
        _collection(metafunc.config).prepare_test(metafunc)


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.get_closest_marker("skill"):
        _collection(item.config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Under xdist, only the workers collect, so the controller cannot tell if it will be needed."""
    from pytest_skillopt._session.distributed import brief_worker

    brief_worker(node)


@pytest.fixture
def agent(request: pytest.FixtureRequest) -> "Agent":
    """Call it with a task, to get the target's reply under the skill. Needs the `skill` marker."""
    from pytest_skillopt._session.agent import agent_for

    return agent_for(request)


@pytest.fixture
def grader(case: "Case") -> "Grader | None":
    """The grader of `case`, in a test that is parametrized over a suite's case files."""
    return case.grader


@pytest.fixture(scope="session")
def graders() -> ModuleType:
    """The built-in graders, such as `graders.contains_all([...]).check(reply)`."""
    import skillopt_graders

    return skillopt_graders


def _asked_for(config: pytest.Config, *folders: Path) -> bool:
    """Whether suites may be wanted: by a flag, or by a settings file that names `collect`."""
    if any(map(config.getoption, _ASKING)):
        return True
    files = (folder / "skillopt.yaml" for folder in folders)
    return any(file.is_file() and b"collect" in file.read_bytes() for file in files)


def _collection(config: pytest.Config) -> "Collection":
    if _COLLECTION not in config.stash:
        from pytest_skillopt._session.pytest_private import stop_rewriting_our_asserts

        stop_rewriting_our_asserts(config)
        from pytest_skillopt._session.collection import Collection

        config.stash[_COLLECTION] = Collection(config)
    return config.stash[_COLLECTION]
