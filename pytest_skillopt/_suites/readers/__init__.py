"""Case files of every format become the one `Case`. The content decides which format it is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from pytest_skillopt._case_layouts import layout_of
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers.conversation import CONVERSATION_KEYS
from pytest_skillopt._suites.readers.document import Document, read_document
from pytest_skillopt._suites.readers.dotnet import ScenarioReader, StimulusReader
from pytest_skillopt._suites.readers.evals import CHECK_KEYS, EvalsReader, looks_like_a_check
from pytest_skillopt._suites.readers.gbrain import GbrainReader
from pytest_skillopt._suites.readers.native import NativeReader
from pytest_skillopt._suites.readers.plugin_eval import read_plugin_case
from pytest_skillopt._suites.readers.promptfoo_config import is_promptfoo
from pytest_skillopt._suites.readers.record import ReadContext, all_that_lacks, brief
from pytest_skillopt._suites.readers.sleep_tasks import SleepTasksReader, case_from_task
from pytest_skillopt._suites.readers.tessl import read_tessl_case
from pytest_skillopt._suites.readers.triggers import TriggerReader, respell
from skillopt_graders.internal import SpecError

__all__ = ["ReadContext", "case_from_task", "read_cases", "read_dicts"]

_MOST_ALIKE = 10
_FOLDER_READERS = {"plugin_eval": read_plugin_case, "tessl": read_tessl_case}


class _Reader(Protocol):
    def __init__(self, document: Document, context: ReadContext) -> None: ...

    def read(self, keys: dict[str, Any], line: int, number: int) -> Case: ...


def read_cases(path: Path, context: ReadContext) -> list[Case]:
    """The file's cases, or one InputError that lists all that is wrong with it."""
    if is_promptfoo(path):
        from pytest_skillopt._suites.readers.promptfoo import read_promptfoo  # Jinja loads slowly.

        return read_promptfoo(path, context)
    if read_folder := _FOLDER_READERS.get(layout_of(path) or ""):
        return [read_folder(path, context)]
    document = read_document(path)
    if "trigger" in path.name and not any("grader" in keys for _, keys in document.records):
        respell(document)
    return _cases_in(document, context)


def read_dicts(values: Sequence[Any], source: Path, context: ReadContext) -> list[Case]:
    """Cases given in Python, read as the lines of a file at `source` would be."""
    document = Document(source)
    for number, value in enumerate(values, 1):
        if not isinstance(value, Mapping):
            document.complain(number, f"{brief(value)} is not a dict", 'write {"task": ...}')
            continue
        keys = {str(key): item for key, item in value.items()}
        if isinstance(turns := keys.get("turns"), list | tuple):
            keys["turns"] = [_with_plain_paths(t) if isinstance(t, dict) else t for t in turns]
        document.add(number, _with_plain_paths(keys))
    return _cases_in(document, context) if values else []


def _with_plain_paths(keys: dict[str, Any]) -> dict[str, Any]:
    return keys | {
        key: str(paths) if isinstance(paths, Path) else list(map(str, paths))
        for key in ("files", "images")
        if isinstance(paths := keys.get(key), list | tuple | Path)
    }


def _unless_a_conversation(case: Case, keys: dict[str, Any]) -> Case:
    """Another format would leave these keys out, and the case would pass without testing them."""
    unread = [f"`{key}`" for key in CONVERSATION_KEYS if keys.get(key)]
    why = f"{', '.join(unread)} can be read only beside a `grader`: move it to cases.jsonl"
    return replace(case, lacks=all_that_lacks(case.lacks, why)) if unread else case


def _cases_in(document: Document, context: ReadContext) -> list[Case]:
    reader = _reader_for(document)(document, context)
    is_ours, cases = isinstance(reader, NativeReader), []
    lines: dict[str, int] = {}
    for number, (line, keys) in enumerate(document.records):
        if document.hopeless:
            break
        try:
            case = reader.read(keys, line, number)
            cases.append(case if is_ours else _unless_a_conversation(case, keys))
            name = cases[-1].id
        except SpecError as error:
            for cause, fix in error.problems:
                document.complain(line, cause, fix)
            name = str(keys.get("id") or keys.get("task_id") or "")
        if name in lines:
            cause = f"the id {brief(name)} is repeated: line {lines[name]} has it too"
            document.complain(line, cause, "give each case its own id")
        elif name:
            lines[name] = line
    if not cases and not document.problems:
        document.complain(None, "the file has no cases", "add one, or remove the file")
    if document.problems:
        raise InputError(*_summary(document))
    return cases


def _reader_for(document: Document) -> type[_Reader]:
    if document.lines and document.head.keys() & {"scenarios", "stimuli"}:
        return StimulusReader if "stimuli" in document.head else ScenarioReader
    keys = {key for _, record in document.records for key in record}
    if "grader" in keys:
        return NativeReader
    if "intent" in keys or "tasks" in document.head:
        return SleepTasksReader
    if {"task_id", "judge"} <= keys:
        return GbrainReader
    has_checks = not keys.isdisjoint(CHECK_KEYS)
    if "should_trigger" in keys:
        has_more = has_checks or "files" in keys or any(map(looks_like_a_check, keys))
        return EvalsReader if has_more else TriggerReader
    # In our own files, a forgotten grader must not turn into paid calls to the judge.
    if has_checks and not document.path.name.endswith(("cases.jsonl", "cases.yaml", "cases.yml")):
        return EvalsReader
    if "query" in keys:
        return TriggerReader
    if "evals" in document.head or document.path.name == "evals.json":
        return EvalsReader
    return NativeReader


def _summary(document: Document) -> list[Problem]:
    """The problems by line. One that the whole file shares is shown thrice, and then counted."""
    by_fix = defaultdict(list)
    for problem in sorted(document.problems, key=lambda problem: problem.line or 0):
        by_fix[problem.fix].append(problem)
    problems = []
    for fix, alike in by_fix.items():
        if len(alike) > _MOST_ALIKE:
            cause = f"{alike[3].cause} (and {len(alike) - 4:,} more like it)"
            alike[3:] = [Problem(document.path, cause, fix, alike[3].line)]
        problems += alike
    problems.sort(key=lambda problem: problem.line or 0)
    if document.hopeless:
        cause = f"reading stopped after {len(document.problems):,} problems"
        fix = "if this file belongs to another tool, move it away from the skill"
        problems.append(Problem(document.path, cause, fix))
    return problems
