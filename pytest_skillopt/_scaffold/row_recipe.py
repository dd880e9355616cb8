"""How one row of a user's data becomes a task and a grader."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._modes.extensions import BUILT_INS
from pytest_skillopt._scaffold.tables import TableRow, as_text, read_rows, unpacked
from pytest_skillopt._scaffold.traces import Trace, is_trace, read_trace, text_of_parts
from pytest_skillopt._suites.readers.record import brief
from skillopt_graders.internal import SpecError, parse_grader

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}]*[^{}\s])\s*\}\}")
_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TOTAL = re.compile(r"(?i)(grand |sub ?)?(totals?|sum|average)[\W\d]*")
_OF_SEVERAL = ("contains_all", "contains_any", "not_contains", "regex_all")
_AGREES = "The reply agrees in substance with the reference."


class Example(NamedTuple):
    line: int
    trace: Trace
    label: str
    items: tuple[str, ...]
    """The label's items, if it is a list."""
    criteria: tuple[str, ...]
    blanks: tuple[str, ...]
    """The templates' columns in which this row has nothing."""
    says_total: bool

    @property
    def input(self) -> str:
        return "\n".join([*(text for _, text in self.trace.messages), self.trace.task])


@dataclass(frozen=True, kw_only=True)
class RowRecipe:
    input: str | None
    task: str | None
    """A template, in place of `input`."""
    label: str | None
    grader: str
    rubric: tuple[str, ...]

    def examples(self, path: Path) -> list[Example]:
        inputs = [self.input] if self.input else _PLACEHOLDER.findall(self.task or "")
        if not inputs:
            raise InputError(Problem("--task", "it names no column", "write each as {{column}}"))
        if self.label and self.label.casefold().split() in [n.casefold().split() for n in inputs]:
            cause = (
                "it is the same column as --input" if self.input else "--task would give it away"
            )
            raise InputError(Problem("--label", cause, "name another"))
        names = [*inputs, *filter(None, [self.label]), *_PLACEHOLDER.findall("".join(self.rubric))]
        examples = []
        for row in read_rows(path, list(dict.fromkeys(names))):
            try:
                examples.append(self._example(row, inputs))
            except SpecError as error:
                raise InputError(Problem(path, *error.problems[0], row.line)) from None
        return examples

    def checks(self, example: Example) -> dict[str, Any]:
        """A case's `grader`, and the reference that its judge gets."""
        if self.grader == "rubric":
            rubric = {"type": "rubric", "criteria": list(example.criteria or [_AGREES])}
            return {"grader": rubric} | ({"reference_text": example.label} if example.label else {})
        key = "patterns" if self.grader == "regex_all" else "expect"
        own = {"type": self.grader, key: list(example.items) or example.label}
        both = {"type": "all", "graders": [own, {"type": "rubric", "criteria": example.criteria}]}
        return {"grader": both if example.criteria else own}

    def _example(self, row: TableRow, inputs: list[str]) -> Example:
        texts = {name: as_text(value) for name, value in row.values.items()}
        if self.input:
            trace = _trace_in(self.input, row.values[self.input])
        else:
            trace = Trace(_filled(self.task or "", texts) if any(map(texts.get, inputs)) else "")
        label, items = self._label(row.values[self.label]) if self.label else ("", ())
        if (
            self.label
            and self.label.startswith((f"{self.input}.", f"{self.input}["))
            and label == trace.task
        ):
            label, items = "", ()  # The log ends before the reply.
        criteria = tuple(_filled(each, texts) for each in self.rubric)
        blanks = tuple(n for n, text in texts.items() if not text and n != self.label)
        if any(not texts[name] for name in _PLACEHOLDER.findall("".join(self.rubric))):
            criteria = ()
        says_total = any(map(_TOTAL.fullmatch, texts.values()))
        example = Example(row.line, trace, label, items, criteria, blanks, says_total)
        if label and self.grader == "number" and not _PLAIN_NUMBER.fullmatch(label):
            raise SpecError((f"{brief(label)} is not a plain number", "write it like 1234.5"))
        if label and self.grader != "exact":
            parse_grader(self.checks(example)["grader"], BUILT_INS.graders)
        return example

    def _label(self, value: Any) -> tuple[str, tuple[str, ...]]:
        items = unpacked(value)
        if self.grader in _OF_SEVERAL and isinstance(items, list) and not _nests(items):
            texts = tuple(filter(None, map(as_text, items)))
            return ", ".join(texts), texts
        if not isinstance(value, list | dict):
            return as_text(value), ()
        if isinstance(value, list) and _nests(value) and (text := text_of_parts(value)) is not None:
            return text, ()
        if self.grader == "rubric":
            return as_text(value), ()
        fix = f"name a text in it, as in {self.label}.KEY, or for a list add --grader contains_any"
        raise SpecError((f"{self.label!r} holds a list or an object", fix))


def _trace_in(name: str, value: Any) -> Trace:
    if is_trace(logged := unpacked(value)):
        return read_trace(logged)
    if value and isinstance(value, list | dict):
        fix = f"name a text or a list of messages in it, as in {name}.KEY, or use --task"
        raise SpecError((f"{name!r} holds a list or an object", fix))
    return Trace("" if value in ([], {}) else as_text(value))


def _nests(items: list[Any]) -> bool:
    return any(isinstance(each, list | dict) for each in items)


def _filled(template: str, texts: dict[str, str]) -> str:
    """A shell makes a line end hard to type, so `\\n` is one."""
    template = re.sub(r"\\([n\\])", lambda found: found[1].replace("n", "\n"), template)
    return _PLACEHOLDER.sub(lambda found: texts.get(found[1], ""), template).strip()
