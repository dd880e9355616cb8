"""The base of every grader, and what one returns."""

import string
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import BaseModel, ConfigDict

from skillopt_graders._folding import INVISIBLE
from skillopt_graders._reply import Reply

Need = Literal[
    "agent",
    "judge",
    "price",
    "sandbox",
    "sandbox_by_setting",
    "shell",
    "time",
    "tools",
    "workspace",
]

_IN_A_KEY = string.ascii_letters + string.digits + "+/=._-"
_STOPS = {"cut_off": "was cut off", "refused": "refused", "turn_limit": "ran out of turns"}
_MORE_ROOM = "raise `max_reply_tokens`"
UNFINISHED = "an unfinished reply cannot pass a check of what it must not hold or do"


class GraderError(Exception):
    """The grader could not reach a verdict. This is never a score."""


@dataclass(frozen=True)
class Grade:
    hard: int
    soft: float
    detail: str = ""
    """What was missing."""
    parts: Mapping[str, bool] = field(default_factory=dict, kw_only=True)
    """Whether each criterion or sub-grader passed, under a name that is the same for any reply."""


class Grader(BaseModel):
    """A subclass declares its keys as fields, and `type` as a field with a default."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
        defer_build=True,
    )

    type: str

    @abstractmethod
    def grade(self, reply: Reply) -> Grade: ...

    def __call__(self, reply: Reply | str) -> Grade:
        if isinstance(reply, str):
            reply = getattr(reply, "whole", None) or Reply(reply)
        grade = self.grade(reply)
        if reply.stop == "complete" or not isinstance(grade, Grade):
            return grade
        if has_no_answer(reply):
            detail = f"{_why_stopped(reply, 'was cut off before any answer')}; {_MORE_ROOM}"
            return Grade(0, 0.0, detail, parts=dict.fromkeys(grade.parts, False))
        if grade.hard:
            return grade
        return replace(grade, detail=f"{_why_stopped(reply, _STOPS[reply.stop])}: {grade.detail}")

    def check(self, reply: Reply | str) -> Grade:
        """Raise AssertionError, with the detail, unless the reply passes."""
        __tracebackhide__ = True
        grade = self(reply)
        if not grade.hard:
            miss = AssertionError(grade.detail)
            vars(miss)["grade"] = grade  # A test that is trained on keeps its partial credit.
            raise miss
        return grade

    def _needs(self) -> frozenset[Need]:
        """What it takes besides the reply's text. `agent` means that no chat model can pass."""
        return frozenset()

    def _internals(self) -> tuple[str, ...]:
        """Patterns and commands, which an edit may not copy into a skill."""
        return ()

    def _answer(self) -> str | None:
        """The short answer that is wanted, if this grader amounts to one."""
        return None

    def _wanted(self) -> tuple[str, ...]:
        """Literal texts that a passing reply must hold."""
        return ()


def has_no_answer(reply: Reply) -> bool:
    """Whether the target was cut off before it said or did anything, so that nothing can pass."""
    did_something = reply.text.strip() or reply.tool_calls or reply.skill_triggered
    return reply.stop == "cut_off" and not did_something


def is_unfinished(reply: Reply) -> bool:
    return reply.stop in ("cut_off", "turn_limit")


def unless_unfinished(grade: Grade, reply: Reply) -> Grade:
    """The grade of a prohibition, which the missing part of a reply might have broken."""
    if grade.hard and is_unfinished(reply):
        return Grade(0, 0.0, UNFINISHED, parts=dict.fromkeys(grade.parts, False))
    return grade


def _why_stopped(reply: Reply, what: str) -> str:
    reason = f" ({shortened(reply.stop_detail, 400)})" if reply.stop_detail else ""
    return f"the target {what}{reason}"


def all_or_nothing(passed: bool, detail: str) -> Grade:
    return Grade(1, 1.0) if passed else Grade(0, 0.0, detail)


def partial_credit(results: Sequence[tuple[str, bool]], label: str) -> Grade:
    """The share of named checks that passed. The detail is `label`, then those that did not."""
    missed = [name for name, passed in results if not passed]
    detail = f"{label} {quoted(*missed)}" if missed else ""
    soft = (len(results) - len(missed)) / len(results)
    return Grade(int(not missed), soft, detail, parts=dict(results))


def quoted(*texts: str) -> str:
    """Texts for a detail: short, on one line, and with invisible characters escaped."""
    listed = ", ".join(repr(shortened(text)) for text in dict.fromkeys(texts))
    return INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], listed)


def shortened(text: str, limit: int = 200) -> str:
    """The start and the end of a long text, in whole words: half a key would escape redaction."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 2 + 1], text[-(limit // 2) - 1 :]
    return f"{start.rstrip(_IN_A_KEY)[: limit // 2]}…{end.lstrip(_IN_A_KEY)[-(limit // 2) :]}"
