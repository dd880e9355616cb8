"""A Tessl scenario: `task.md` with `criteria.json`, and perhaps `scenario.json`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import read_text
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers.input_files import InputFiles
from pytest_skillopt._suites.readers.record import ReadContext, Record, Text, Texts, brief, validate
from pytest_skillopt._suites.readers.strict_json import DECODER, TOO_DEEP, explain, find_flaw
from pytest_skillopt._suites.readers.translation import Translation, folder_id, problems_in
from skillopt_graders.internal import SpecError

_COPIED_UNASKED = ("inputs", "resources")


class _Item(Record):
    name: str = ""
    description: Text
    max_score: Annotated[float, Field(ge=0)]


class _Criteria(Record):
    type: Literal["weighted_checklist"] = "weighted_checklist"
    context: str = ""
    checklist: list[_Item]


class _Scenario(Record):
    include: Texts = Field(default_factory=list)
    fixtures: dict[str, Any] = Field(default_factory=dict)
    fixture: Any = None
    setup: Any = None


def read_tessl_case(path: Path, context: ReadContext) -> Case:
    folder, case = path.parent, Translation()
    with problems_in(path):
        criteria = validate(_Criteria, _object_in(path))
    for item in criteria.checklist:
        if item.max_score:
            case.add(": ".join(filter(None, [item.name, item.description])), item.max_score)
    if not (task := read_text(folder / "task.md").strip()):
        raise InputError(Problem(folder / "task.md", "the task is empty", "write it"))

    with problems_in(setup := folder / "scenario.json"):
        scenario = validate(_Scenario, _object_in(setup) if setup.is_file() else {})
        included = [*scenario.include, *(n for n in _COPIED_UNASKED if (folder / n).is_dir())]
        places = [(name, name) for name in included]
        for name, fixture in ({"fixture": scenario.fixture} | scenario.fixtures).items():
            match fixture:
                case {"type": "directory", "path": str(source), "installPath": str(place)}:
                    places.append((place, source))
                case {} | str():
                    case.refuse(f"its fixture {brief(name)} is not a `directory`: make it one")
        files, missing = InputFiles(path, context, [folder]).laid_over(places)
    case.refuse(missing)
    if scenario.setup or (folder / "setup.sh").is_file():
        case.refuse("its setup script is not run: commit what it makes, under `resources/`")
    return case.case(
        id=folder_id(path),
        task=task,
        source=path,
        own_folder=folder,
        reference_text=criteria.context,
        files=files,
    )


def _object_in(path: Path) -> dict[str, Any]:
    try:
        value = DECODER.decode(read_text(path))
    except json.JSONDecodeError as error:
        line, cause, fix = explain(error)
        raise InputError(Problem(path, cause, fix, line)) from None
    except RecursionError:
        raise SpecError(TOO_DEEP) from None
    if flaw := find_flaw(value):
        raise SpecError(flaw)
    if not isinstance(value, dict):
        raise SpecError(("the file is not a JSON object", "write it as {...}"))
    return value
