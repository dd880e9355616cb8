"""A case file as plain values with their line numbers, whether it is JSON lines, JSON or YAML."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_skillopt._case_files import YAML_SUFFIXES
from pytest_skillopt._case_layouts import is_dotnet
from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import read_text
from pytest_skillopt._suites.readers.other_formats import format_of, not_json
from pytest_skillopt._suites.readers.strict_json import (
    DECODER,
    TOO_DEEP,
    explain,
    find_flaw,
    holds_more_than,
)
from pytest_skillopt._suites.strict_yaml import Keys, parse_cases_yaml

MOST_PROBLEMS = 1000
REVIEW_MARK = "# BOOTSTRAP_PENDING_REVIEW"

TASK_KEYS = ("task", "question", "prompt", "query", "intent")
_TRIGGER_LISTS = {
    **dict.fromkeys(("should_trigger", "shouldTrigger"), True),
    **dict.fromkeys(("should_not_trigger", "shouldNotTrigger"), False),
}
_IN_A_TRIGGER_FILE = {
    **dict.fromkeys(("positive", "positives", "positive_cases"), True),
    **dict.fromkeys(("negative", "negatives", "negative_cases", "near_neighbor"), False),
}
_CASE_LISTS = ("data", "evals", "cases", "queries", "tasks")
_OUR_TEXTS = re.compile(
    r"""^(cases/)? (\d+/)? ( (turns/\d+/|messages/\d+/|simulated_user/)?
        ( id | task | question | task_type | reference_text | content | goal | vars/[^/]+
        | (facts | grader/(graders/\d+/)*(expect|patterns|criteria|cmd)) (/\d+)? ) )$""",
    re.VERBOSE,
)
_DOTNET_TEXTS = re.compile(
    r"^(?!scoring/).*/(name|prompt|rubric/\d+|value|substring|pattern|path|content)$"
)
_SPACE = re.compile(r"[ \t\n]*")
_SEPARATOR = re.compile(r"[ \t\n]*[,:]?[ \t\n]*")


@dataclass
class Document:
    path: Path
    records: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    """Each case's line and keys."""
    head: dict[str, Any] = field(default_factory=dict)
    """The object that wraps the list of cases, if there is one."""
    lines: dict[Keys, int] = field(default_factory=dict)
    """In YAML, the line of each key and item."""
    awaits_review: bool = False
    problems: list[Problem] = field(default_factory=list)

    def complain(self, line: int | None, cause: str, fix: str) -> None:
        self.problems.append(Problem(self.path, cause, fix, line))
        if (cause, fix) == TOO_DEEP:  # Past a limit, no time goes on the rest of the file.
            raise InputError(*self.problems)

    def make_room(self, cases: int) -> None:
        if len(self.records) + cases > limits.FILE_CASES:
            cause = f"the file has more than the limit of {limits.FILE_CASES:,} cases"
            raise InputError(Problem(self.path, cause, "split it"))

    def add(self, line: int, value: Any) -> None:
        self.make_room(1)
        if flaw := find_flaw(value):
            self.complain(line, *flaw)
        elif isinstance(value, dict):
            self.records.append((line, value))
        else:
            self.complain(line, "a case must be a JSON object", 'write it as {"task": ...}')

    def add_list(self, items: list[Any], *under: str) -> None:
        """The cases of a YAML list, which lies `under` these keys."""
        self.make_room(len(items))
        for index, value in enumerate(items):
            line = self.lines.get((*under, str(index)), 1)
            if isinstance(value, dict):
                self.add(line, value)
            elif not self.hopeless:
                self.complain(line, "a case must have keys", "write it as `- task: ...`")

    @property
    def hopeless(self) -> bool:
        return len(self.problems) >= MOST_PROBLEMS


def read_yaml(
    path: Path, as_text: re.Pattern[str] | None = None, whole: bool = False
) -> tuple[Document, Any]:
    """A document with no cases yet, and the file's value."""
    value, lines = parse_cases_yaml(read_text(path, limits.YAML_BYTES), path, as_text, whole)
    return Document(path, lines=lines), value


def _read_any_yaml(path: Path) -> Document:
    is_ours = not is_dotnet(read_text(path, limits.YAML_BYTES))
    document, value = read_yaml(path, _OUR_TEXTS if is_ours else _DOTNET_TEXTS, whole=is_ours)
    names = _CASE_LISTS if is_ours else ("scenarios", "stimuli")
    if isinstance(value, list):
        document.add_list(value)
    elif lists := _lists_of_cases(value, names):
        document.head = value | {name: [] for name in lists}
        for name in lists:
            document.add_list(value[name], name)
    elif value is not None:
        document.add_list([value])
    return document


def read_document(path: Path) -> Document:
    if path.suffix in YAML_SUFFIXES:
        return _read_any_yaml(path)
    text = read_text(path)
    _refuse_past_limits(path, text.encode())
    document = Document(path)
    try:
        value = DECODER.decode(text)
    except json.JSONDecodeError as error:
        if other_format := format_of(text):
            raise InputError(not_json(path, other_format)) from None
        if error.msg != "Extra data" and _is_one_value(path, text):
            document.complain(*explain(error))
        else:
            _read_lines(document, text)
    except RecursionError:
        _read_lines(document, text)
    else:
        _read_whole(document, text, value)
    return document


def _refuse_past_limits(path: Path, data: bytes) -> None:
    """Decoding takes time and memory for each line and value, so they are counted first."""
    _refuse_long_lines(path, data)
    if data.count(b"\n") > limits.FILE_LINES:
        cause = f"the file has more than the limit of {limits.FILE_LINES:,} lines"
        raise InputError(Problem(path, cause, "split it"))
    if holds_more_than(data, limits.FILE_VALUES):
        cause = f"the file has more than the limit of {limits.FILE_VALUES:,} JSON keys and values"
        raise InputError(Problem(path, cause, "split it, or put large inputs in `files`"))


def _refuse_long_lines(path: Path, data: bytes) -> None:
    start = 0
    while len(data) - start > limits.LINE_BYTES:
        end = data.rfind(b"\n", start, start + limits.LINE_BYTES + 1)
        if end < 0:
            cause = f"the line is longer than the limit of {limits.LINE_BYTES:,} bytes"
            fix = "put each case on its own line, and large inputs in `files`"
            raise InputError(Problem(path, cause, fix, data.count(b"\n", 0, start) + 1))
        start = end + 1


def _is_one_value(path: Path, text: str) -> bool:
    first_line = text.lstrip().partition("\n")[0].rstrip()
    if path.suffix == ".json":
        return bool(first_line)
    return first_line.startswith("[") or first_line.endswith("[")


def _read_lines(document: Document, text: str) -> None:
    """Read each block apart, so that a broken line does not hide the next."""
    opening = re.search(r"(?m)^[ \t]*(?=\{)", text)
    indent = opening[0] if opening else ""
    document.make_room(text.count(f"\n{indent}{{"))
    line = 1
    start = 0
    for boundary in re.finditer(rf"\n(?=(?:{indent})?[{{#/])|\Z", text):
        block = text[start : boundary.end()]
        _read_block(document, block, line)
        if document.hopeless:
            return
        line += block.count("\n")
        start = boundary.end()


def _read_block(document: Document, block: str, line: int) -> None:
    start = end = 0
    while (position := _skip(_SPACE, block, end)) < len(block) and not document.hopeless:
        line += block.count("\n", start, position)
        start = position
        if block.startswith(REVIEW_MARK, start) and not document.awaits_review:
            document.awaits_review = True
            end = start + len(REVIEW_MARK)
            continue
        try:
            value, end = DECODER.raw_decode(block, start)
        except json.JSONDecodeError as error:
            line_in_block, cause, fix = explain(error)
            document.complain(line - block.count("\n", 0, start) + line_in_block - 1, cause, fix)
            return
        except RecursionError:
            document.complain(line, *TOO_DEEP)
            return
        document.add(line, value)


def _read_whole(document: Document, text: str, value: Any) -> None:
    start = _skip(_SPACE, text, 0)
    line = text.count("\n", 0, start) + 1
    if isinstance(value, list):
        document.make_room(len(value))
        _read_list(document, text, start)
    elif lists := _lists_of_cases(value, [*_CASE_LISTS, *_trigger_lists(document.path)]):
        document.make_room(sum(len(value[name]) for name in lists))
        for name in lists:
            value[name] = []
        document.head = value
        if flaw := find_flaw(value):
            document.complain(line, *flaw)
        members = _members(text, start)
        for (_, name), (position, _) in zip(members, members, strict=True):
            if name in lists:
                _read_list(document, text, position, name)
    else:
        document.add(line, value)


def _trigger_lists(path: Path) -> dict[str, bool]:
    """Lists of requests, and whether those in each should load the skill."""
    return _TRIGGER_LISTS | (_IN_A_TRIGGER_FILE if "trigger" in path.name else {})


def _lists_of_cases(value: Any, names: Iterable[str]) -> list[str]:
    if not isinstance(value, dict) or any(key in value for key in ("grader", *TASK_KEYS)):
        return []
    return [name for name in names if isinstance(value.get(name), list)]


def _read_list(document: Document, text: str, opening: int, name: str = "") -> None:
    line = 1
    start = 0
    for position, value in _members(text, opening):
        line += text.count("\n", start, position)
        start = position
        if name not in ("", *_CASE_LISTS):
            keys = value if type(value) is dict else {"query": value}
            value = {"should_trigger": _trigger_lists(document.path)[name], **keys}
        document.add(line, value)
        if document.hopeless:
            return


def _members(text: str, opening: int) -> Iterator[tuple[int, Any]]:
    """The items of a valid array, or an object's keys and values in turn, with their offsets."""
    position = _skip(_SPACE, text, opening + 1)
    while text[position] not in "]}":
        value, end = DECODER.raw_decode(text, position)
        yield position, value
        position = _skip(_SEPARATOR, text, end)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
