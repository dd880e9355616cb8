"""Asking a model whether a night's edits go against the user's standing preferences."""

import json
from collections.abc import Sequence

from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._evaluator import Question
from pytest_skillopt._sleep.night_report import AcceptedEdit
from skillopt_graders.internal import object_in, object_schema


def conflict_question(preferences: str, edits: Sequence[AcceptedEdit]) -> Question[str]:
    """The answer is the preference that is broken, or empty."""
    shown = [edit.model_dump(include={"added", "removed"}) for edit in edits]
    return Question(
        purpose="judge",
        system=render_prompt(__package__, "check_preferences"),
        prompt=json.dumps({"preferences": preferences, "edits": shown}, ensure_ascii=False),
        schema=object_schema(conflict={"type": "boolean"}, preference={"type": "string"}),
        read=_read,
    )


def _read(reply: str) -> str:
    answer = object_in(reply, "conflict")
    if not isinstance(answer.get("conflict"), bool):
        raise ValueError("`conflict` must be true or false")
    return str(answer.get("preference") or "one of them") if answer["conflict"] else ""
