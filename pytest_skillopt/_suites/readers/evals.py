"""`evals.json`, in the spellings that public repositories use."""

import re
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers.document import Document
from pytest_skillopt._suites.readers.evals_checks import read_check
from pytest_skillopt._suites.readers.input_files import InputFiles
from pytest_skillopt._suites.readers.record import (
    IdMaker,
    Items,
    Label,
    ReadContext,
    Record,
    Text,
    Texts,
    all_that_lacks,
    brief,
    is_misspelling,
    read_split,
    validate,
)
from pytest_skillopt._suites.readers.rules import checklist
from pytest_skillopt._suites.readers.searches import UnknownCheckError
from skillopt_graders import Grader, rubric, skill_triggered
from skillopt_graders.internal import FORBIDS, SpecError

CHECK_KEYS = (
    *("assertions", "expectations", "expected_behavior", "expected_output", "ground_truth"),
    *("must_have", "must_not", "must_not_have"),
    *("expected_references", "expected_script", "expected_skill"),
)

_LIKE_A_CHECK = (
    *("expect", "assert", "check", "criteri", "rubric", "grader", "judge"),
    *("must_", "required_", "forbidden_", "allowed_"),
)
_MOST_FILES_NAMED = 20
_NO_CHECKS = "it has no checks: add `expectations` or an `expected_output`"
_AMBIGUOUS = (
    "`should_trigger: false` beside checks of an action is ambiguous, since some tools invert such "
    'checks: add `"expected_skill": null` if they must hold, or move them to `must_not`'
)
_NEGATION = re.compile(r"(?i)\b(?:not?|never|neither|without|avoid\w*)\b|n['’]t\b|not_|absent_")


def _spelt(*names: str) -> Any:
    return Field("", validation_alias=AliasChoices(*names))


class _Eval(Record):
    id: Label = _spelt("id", "name", "eval_name", "slug")
    prompt: Text = Field(validation_alias=AliasChoices("prompt", "question", "task", "query"))
    task_type: Label = _spelt("task_type", "category", "scenario_type", "case_set")
    split: str = ""
    expected_output: str = ""
    ground_truth: str = ""
    assertions: Items = Field(default_factory=list)
    expectations: Items = Field(default_factory=list)
    expected_behavior: Items = Field(default_factory=list)
    must_have: Texts = Field(default_factory=list)
    must_not: Texts = Field(default_factory=list)
    must_not_have: Texts = Field(default_factory=list)
    expected_references: Texts = Field(default_factory=list)
    expected_script: str = ""
    expected_skill: str = ""
    acceptable_skills: Texts = Field(default_factory=list)
    should_trigger: bool | None = None
    files: Texts = Field(default_factory=list)
    scaffold: str = ""
    fixture: str = ""
    project_path: str = ""


class _Source(Record):
    source: Text = Field(alias="from")
    to: str = ""


class EvalsReader:
    def __init__(self, document: Document, context: ReadContext) -> None:
        self._path = document.path
        self._make_id = IdMaker("eval")
        head = document.head
        self._own_names = [context.skill_name, context.skill_dir.name]
        self._own_names += [head.get("skill_name", ""), head.get("skill", "")]
        folders = [context.skill_dir, document.path.parent]
        if isinstance(fixtures := head.get("fixture_root"), str) and "\0" not in fixtures:
            folders += [folder / fixtures for folder in (*folders, context.root)]
        self._files = InputFiles(document.path, context, folders)

    def read(self, keys: dict[str, Any], line: int, number: int) -> Case:
        record = validate(_Eval, keys)
        projects = filter(None, (record.scaffold, record.fixture, record.project_path))
        files, missing_files = self._files.expand([*record.files, *projects])
        seeded, no_setup = self._seeded(keys.get("setup"))
        graders, unknown = _graders(record)
        should_trigger = _should_trigger(record, keys, has_checks=bool(graders))
        ambiguous = "expected_skill" not in keys and _may_be_inverted(record, graders)
        if should_trigger is not None:
            graders.insert(0, skill_triggered(should_trigger))
        return Case(
            id=record.id or self._make_id(record.prompt),
            task=_task(record.prompt, list(files)),
            grader=None if unknown else checklist(graders),
            source=self._path,
            line=line,
            task_type=record.task_type,
            reference_text=_reference(record),
            split=read_split(record.split),
            files=files | seeded,
            trigger=should_trigger is not None,
            lacks=all_that_lacks(
                missing_files,
                no_setup,
                self._other_skill(record),
                _AMBIGUOUS if ambiguous else "",
                *(f"its check {check} is unknown: write it as a sentence" for check in unknown),
                "" if graders or unknown else _NO_CHECKS,
            ),
            metadata=record.metadata,
        )

    def _seeded(self, setup: Any) -> tuple[dict[str, Path], str]:
        """Skeval's starting files, and what the case lacks."""
        match setup:
            case {"kind": "seeded", "sources": list(sources)}:
                is_flat = setup.get("mountMode") == "flatten-contents"
                each = [validate(_Source, s if isinstance(s, dict) else {}) for s in sources]
                places = [(s.to or ("." if is_flat else s.source), s.source) for s in each]
                return self._files.laid_over(places)
            case {"kind": kind} if kind != "empty":
                return {}, f"its `setup` of the kind {brief(kind)} is not read: use `files`"
        return {}, ""

    def _other_skill(self, record: _Eval) -> str:
        names = [record.expected_skill, *record.acceptable_skills]
        if not record.expected_skill or record.should_trigger is False:
            return ""
        if any(name in self._own_names for name in names):
            return ""
        return f"it expects the skill {brief(names[0])}: move it to that skill's suite"


def _task(prompt: str, files: list[str]) -> str:
    """These prompts say "the attached file", and leave it to the runner to say where that is."""
    names = files if len(files) <= _MOST_FILES_NAMED else [*files[:_MOST_FILES_NAMED], "…"]
    return f"{prompt}\n\nInput files: {', '.join(names)}" if files else prompt


def _reference(record: _Eval) -> str:
    return "\n\n".join(filter(str.strip, (record.expected_output, record.ground_truth)))


def _should_trigger(record: _Eval, keys: dict[str, Any], has_checks: bool) -> bool | None:
    """None where the case is about what the skill does, not about whether it is loaded."""
    if record.should_trigger is not None:
        return record.should_trigger
    if "expected_skill" in keys and not record.expected_skill:
        return False
    return True if record.expected_skill and not has_checks else None


def _may_be_inverted(record: _Eval, graders: list[Grader]) -> bool:
    """One who writes a check as "does not ..." means the checks as they stand."""
    if record.should_trigger is not False:
        return False
    makes_a_file = any("workspace" in g._needs() and g.type != "rubric" for g in graders)
    if makes_a_file or record.expected_script or record.expected_references:
        return True
    checks = [*record.assertions, *record.expectations, *record.expected_behavior]
    forbids = record.must_not or record.must_not_have or _NEGATION.search(str(checks))
    return bool(checks) and not forbids


def _graders(record: _Eval) -> tuple[list[Grader], list[str]]:
    """The case's graders, and the checks that we do not know."""
    checks: list[Grader | str] = []
    unknown = [
        brief(key)
        for key, value in record.metadata.items()
        if value not in ("", [], {}) and looks_like_a_check(key)
    ]
    problems: list[tuple[str, str]] = []
    for check in (*record.assertions, *record.expectations, *record.expected_behavior):
        try:
            checks.append(read_check(check))
        except UnknownCheckError as error:
            unknown.append(str(error))
        except SpecError as error:
            problems += error.problems
    if problems:
        raise SpecError(*problems)
    checks += (f"The reply has or does this: {thing}" for thing in record.must_have)
    if not checks and (reference := _reference(record)):
        checks.append(f"The reply agrees with this description of a good one: {reference}")
    forbidden = (*record.must_not, *record.must_not_have)
    checks += (FORBIDS + thing for thing in forbidden)
    checks += (f"The agent read {document}" for document in record.expected_references)
    if record.expected_script:
        checks.append(f"The agent ran or wrote the script {record.expected_script}")
    graders = [check for check in checks if isinstance(check, Grader)]
    if criteria := list(dict.fromkeys(check for check in checks if isinstance(check, str))):
        graders.append(rubric(criteria))
    return graders, unknown


def looks_like_a_check(key: str) -> bool:
    return key.lower().startswith(_LIKE_A_CHECK) or any(
        is_misspelling(key, known) for known in ("assertions", "expectations", "should_trigger")
    )
