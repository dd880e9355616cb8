"""Mining by a model: which corrections last, which requests they cover, and how to check them."""

import json
from collections.abc import Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.redaction import holds_secret
from pytest_skillopt._core.secret_search import MARK
from pytest_skillopt._evaluator import Question
from pytest_skillopt._sleep.corrections import CORRECTION_CHARS, Kind, checks_for
from pytest_skillopt._sleep.mining import Exchange
from pytest_skillopt._sleep.tasks import Check, Task
from skillopt_graders.internal import object_in, object_schema

REQUEST_CHARS = 400
REPLY_CHARS = 600


class _Check(BaseModel):
    kind: Kind
    value: str | int


class _Lesson(BaseModel):
    corrected: list[int]
    also: list[int] = []
    checks: list[_Check] = []
    criterion: str


class _Lessons(BaseModel):
    lessons: list[_Lesson]


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


_TEXT, _NUMBERS = {"type": "string"}, _list({"type": "integer"})
_CHECK = object_schema(kind=_TEXT | {"enum": list(get_args(Kind))}, value=_TEXT)
_LESSON = object_schema(corrected=_NUMBERS, also=_NUMBERS, checks=_list(_CHECK), criterion=_TEXT)
SCHEMA = object_schema(lessons=_list(_LESSON))


def within(exchanges: Sequence[Exchange], size: int) -> list[Exchange]:
    """The first exchanges, as many as a prompt of this many bytes holds."""
    kept = []
    for exchange in exchanges:
        size -= len(_entry(len(exchanges), exchange).encode())
        if size < 0:
            break
        kept.append(exchange)
    return kept


def lessons_question(exchanges: Sequence[Exchange], preferences: str = "") -> Question[list[Task]]:
    entries = (_entry(number, exchange) for number, exchange in enumerate(exchanges, 1))
    return Question(
        purpose="mine",
        system=render_prompt(__package__, "mine", preferences=preferences),
        prompt="[\n" + ",\n".join(entries) + "\n]",
        schema=SCHEMA,
        read=lambda reply: _tasks(reply, exchanges),
    )


def said_next(exchange: Exchange) -> list[str]:
    is_short = 0 < len(exchange.next_typed) <= CORRECTION_CHARS
    return exchange.task.corrections or [exchange.next_typed] * is_short


def _entry(number: int, exchange: Exchange) -> str:
    entry: dict[str, Any] = {"number": number, "request": exchange.task.request[:REQUEST_CHARS]}
    if follow_ups := exchange.task.follow_ups:
        entry["follow_ups"] = [typed[:REQUEST_CHARS] for _, typed in follow_ups]
    if said := said_next(exchange):
        entry |= {"reply": exchange.reply[:REPLY_CHARS], "next": said}
    return json.dumps(entry, ensure_ascii=False)


def _tasks(reply: str, exchanges: Sequence[Exchange]) -> list[Task]:
    """Requests and corrections are the user's own words, whatever the model says."""
    try:
        lessons = _Lessons.model_validate(object_in(reply, "lessons")).lessons
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    tasks: dict[int, Task] = {}
    for lesson in lessons:
        numbers = lesson.corrected + lesson.also
        if not all(1 <= number <= len(exchanges) for number in numbers):
            raise ValueError(f"requests are numbered from 1 to {len(exchanges)}")
        if not lesson.criterion.strip():
            raise ValueError("every lesson needs a criterion")
        is_said = any(said_next(exchanges[number - 1]) for number in lesson.corrected)
        texts = [lesson.criterion, *(str(check.value) for check in lesson.checks)]
        if not is_said or any(map(holds_secret, texts)):
            continue
        checks = _checks(lesson)
        for number in dict.fromkeys(numbers):
            exchange = exchanges[number - 1]
            blank: dict[str, Any] = {"corrections": [], "checks": [], "criteria": []}
            task = tasks.setdefault(number, exchange.task.model_copy(update=blank))
            task.checks = list(dict.fromkeys(task.checks + checks))
            task.criteria = [*task.criteria, lesson.criterion.strip()]
            if number in lesson.corrected:
                task.corrections = said_next(exchange)
            elif not task.corrections:  # It tests the rule in the file that is to hold it.
                task.skill_path = exchanges[lesson.corrected[0] - 1].task.skill_path
    return list(tasks.values())


def _checks(lesson: _Lesson) -> list[Check]:
    usable = [check for check in lesson.checks if MARK not in str(check.value)]
    try:
        return [made for check in usable for made in checks_for(check.kind, str(check.value))]
    except ValueError:
        raise ValueError("a check's value is empty, or is no number where one is due") from None
