"""Trigger sets: requests on which the agent should, or should not, load the skill."""

import re
from typing import Any

from pydantic import AliasChoices, Field

from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers.document import TASK_KEYS, Document
from pytest_skillopt._suites.readers.record import (
    IdMaker,
    Label,
    ReadContext,
    Record,
    Text,
    read_split,
    validate,
)
from skillopt_graders import skill_triggered

_VERDICT_KEYS = ("shouldTrigger", "should_activate", "expected_trigger", "expected", "expect")
_VERDICT = re.compile(r"(?:should|do)?(not?)?(?:trigger|select|activate|invoke|load)")


def respell(document: Document) -> None:
    """A `trigger-cases.json` has no one tool behind it, so each author has their own keys."""
    for _, keys in document.records:
        if keys.keys().isdisjoint(TASK_KEYS):
            for key in sorted(keys.keys() & {"text", "input", "request"})[:1]:
                keys["query"] = keys.pop(key)
        for key in () if "should_trigger" in keys else _VERDICT_KEYS:
            word = _VERDICT.fullmatch(re.sub(r"[-_ ]", "", str(keys.get(key)).lower()))
            if word or isinstance(keys.get(key), bool):
                value = keys.pop(key)
                keys["should_trigger"] = not word[1] if word else value
                break


class _Query(Record):
    id: Label = ""
    query: Text = Field(validation_alias=AliasChoices("query", "prompt", "question", "task"))
    should_trigger: bool
    rationale: str = ""
    split: str = ""


class TriggerReader:
    def __init__(self, document: Document, context: ReadContext) -> None:
        self._path = document.path
        self._make_id = IdMaker("trigger")

    def read(self, keys: dict[str, Any], line: int, number: int) -> Case:
        record = validate(_Query, keys)
        return Case(
            id=record.id or self._make_id(record.query),
            task=record.query,
            grader=skill_triggered(record.should_trigger),
            source=self._path,
            line=line,
            task_type="should_trigger" if record.should_trigger else "should_not_trigger",
            reference_text=record.rationale,
            split=read_split(record.split),
            trigger=True,
            metadata=record.metadata,
        )
