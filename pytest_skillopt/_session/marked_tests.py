"""From a test marked `skill` to its suite and its case."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict, ValidationError

from pytest_skillopt._case_files import has_skill
from pytest_skillopt._core.errors import InputError, Problem, did_you_mean
from pytest_skillopt._session.pytest_private import fixtures_of, has_fixture
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import SKILL_NAMES
from pytest_skillopt._suites.suite import Suite


class Marker(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: Path | None = None
    task_type: str = ""
    split: Literal["train", "selection", "val", "test"] | None = None
    blocking: bool | None = None


def marker_of(test: pytest.Item) -> Marker:
    """A parameter's marker adds to its test's, and that to its class's and its module's."""
    values: dict[str, object] = {}
    for mark in (m for node in test.listchain() for m in node.own_markers if m.name == "skill"):
        values |= dict(zip(["path", "a second argument"], mark.args, strict=False), **mark.kwargs)
    try:
        return Marker.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
        name = str(detail["loc"][0])
        unknown = detail["type"] == "extra_forbidden"
        fix = did_you_mean(name, Marker.model_fields) if unknown else detail["msg"]
        raise _problem(test, f"the skill marker has a bad argument: {name}", fix) from None


def folder_of(test: pytest.Item) -> Path:
    if (path := marker_of(test).path) is None:
        return next(filter(has_skill, test.path.parents), test.path.parent)
    path = Path(os.path.normpath(test.config.rootpath / path))
    return path.parent if path.name in SKILL_NAMES else path


def lacks_its_marker(item: pytest.Item) -> bool:
    """Such a test is never passed over as an ordinary one: it runs, and says what it lacks."""
    agents = [each for each in fixtures_of(item) if each.argname == "agent"]
    is_ours = bool(agents) and agents[-1].func.__module__ == "pytest_skillopt.plugin"
    return is_ours and not item.get_closest_marker("skill")


def check_test(test: pytest.Function, skill_by_flag: bool) -> None:
    """If a flag gives the skill, the marker's folder needs none."""
    folder = folder_of(test)
    if not (has_skill(folder) or (skill_by_flag and folder.is_dir())):
        fix = (
            f"name the skill's folder, relative to the rootdir ({test.config.rootpath}). For a "
            "plain prompt file, put `skill: FILE` in that folder's skillopt.yaml"
        )
        raise _problem(test, f"there is no SKILL.md in {folder}", fix)
    if {"subtests", "agent"} <= {*test.fixturenames}:
        cause = "a subtest's failure does not fail its test, so it could not be graded"
        raise _problem(test, cause, "use plain asserts, or parametrize")


def asks_for_cases(metafunc: pytest.Metafunc) -> bool:
    """Whether the test's `case` is ours to fill, and not a fixture or parameter of its own."""
    own = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize") if mark.args]
    names = [
        n.strip() for each in own for n in (each.split(",") if isinstance(each, str) else each)
    ]
    return "case" in metafunc.fixturenames and not (
        "case" in names or has_fixture(metafunc, "case")
    )


def lines_for(test: pytest.Function, suite: Suite) -> tuple[Case, ...]:
    if not suite.all_cases:
        cause = f"{test.name} asks for `case`, but {suite.name} has no case file"
        raise _problem(test, cause, "put a cases.jsonl beside its SKILL.md")
    return suite.all_cases


def line_of(test: pytest.Function) -> Case | None:
    """The line of a case file that the test is parametrized with."""
    case = test.callspec.params.get("case") if hasattr(test, "callspec") else None
    return case if isinstance(case, Case) else None


def case_of(test: pytest.Function) -> Case:
    marker = marker_of(test)
    line = line_of(test)
    base = line or Case(id="", task="", grader=None, source=test.path, line=_line_number(test))
    return replace(
        base,
        id=test.nodeid,
        python=True,
        line_id=base.id,
        task_type=base.task_type or marker.task_type,
        split=base.split or ("selection" if marker.split == "val" else marker.split),
    )


def _line_number(test: pytest.Item) -> int:
    return (test.reportinfo()[1] or 0) + 1


def _problem(test: pytest.Item, cause: str, fix: str) -> InputError:
    return InputError(Problem(test.path, cause, fix, _line_number(test)))
