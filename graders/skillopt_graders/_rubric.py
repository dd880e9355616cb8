"""The `rubric` grader."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.resources import files
from types import SimpleNamespace
from typing import Annotated, Any, TypeVar

from pydantic import Field

from skillopt_graders._awaiting import awaited
from skillopt_graders._evidence import criteria_block, evidence_for, judge_prompt, work_in
from skillopt_graders._fields import Texts
from skillopt_graders._grader import (
    UNFINISHED,
    Grade,
    Grader,
    GraderError,
    Need,
    has_no_answer,
    shortened,
)
from skillopt_graders._reading import object_in, object_schema
from skillopt_graders._reply import Block, Context, Judge, Reply, Ruling, TextWith

T = TypeVar("T")

FORBIDS = "The reply neither has nor does this: "
"""Starts a criterion that is known to be a prohibition."""

_FURTHER_PROMPTS = {
    "judge_extra.md": {"whole-reply", "stop"},
    "judge_tools.md": {"tool-output", "skill-file"},
}
"""Each is sent only with the blocks that it explains, so that other verdicts stay in the store."""

_VERDICT = object_schema(
    criterion={"type": "integer"}, reason={"type": "string"}, passed={"type": "boolean"}
)
_SCHEMA = object_schema(verdicts={"type": "array", "items": _VERDICT})


class Rubric(Grader):
    """The judge finds that every criterion is met. Partial credit."""

    type: str = "rubric"
    criteria: Texts

    def grade(self, reply: Reply) -> Grade:
        judge = self._judge_for(reply._context)
        criteria = list(dict.fromkeys(self.criteria))
        if has_no_answer(reply):
            return Grade(0, 0.0, "there is no answer", parts=dict.fromkeys(criteria, False))
        context = reply._context
        prompt, rulings = rulings_on(evidence_for(reply, criteria), criteria, judge, context.redact)
        if context.settle:
            rulings = context.settle(prompt, work_in(reply), rulings)
        parts = {criterion: ruling.passed for criterion, ruling in rulings.items()}
        missed = [
            f"not met: {shortened(criterion, 400)} ({shortened(reason, 400)})"
            for criterion, (passed, reason) in rulings.items()
            if not passed
        ]
        soft = sum(parts.values()) / len(parts)
        return Grade(int(not missed), soft, "\n".join(missed), parts=parts)

    def _needs(self) -> frozenset[Need]:
        return frozenset({"judge", "workspace"})

    def _judge_for(self, context: Context) -> Judge:
        if context.judge is None:
            raise GraderError("outside a suite, a rubric needs a judge: rubric(..., judge=...)")
        return context.judge


class JudgedRubric(Rubric):
    """A rubric that was given its judge in Python. A case file cannot choose a service."""

    judge: Annotated[str, Field(min_length=1)] | Callable[[Any], object] = Field(exclude=True)

    def _needs(self) -> frozenset[Need]:
        return super()._needs() if isinstance(self.judge, str) else frozenset({"workspace"})

    def _judge_for(self, context: Context) -> Judge:
        if callable(self.judge):
            return partial(_ask_function, self.judge, context.redact)
        if context.judge is None:
            return partial(_named_judge(), self.judge)
        # Any other model's calls would escape the run's budget and its report.
        if context.judge_name != self.judge:
            raise GraderError(f"a suite has one judge for all rubrics: set `judge: {self.judge}`")
        return context.judge


def rulings_on(
    blocks: Sequence[Block],
    criteria: Sequence[str],
    judge: Judge,
    redact: Callable[[str], str] = str,
) -> tuple[str, dict[str, Ruling]]:
    """Ask the judge once. Returns its prompt, and its ruling on each criterion."""
    shown = {name for name, _ in blocks}
    further = [name for name, explained in _FURTHER_PROMPTS.items() if shown & explained]
    system = "".join(map(_prompt, ["judge.md", *further]))
    prompt = judge_prompt([*blocks, criteria_block(criteria)], redact)
    try:
        verdicts = judge(system, prompt, _SCHEMA, partial(_read, count=len(criteria)))
    except ValueError as error:
        raise GraderError(f"the judge's verdicts cannot be read: {error}") from error
    rulings = {}
    for criterion, (passed, reason) in zip(criteria, verdicts, strict=True):
        unproven = passed and criterion.startswith(FORBIDS) and "stop" in shown
        rulings[criterion] = Ruling(False, UNFINISHED) if unproven else Ruling(passed, reason)
    return prompt, rulings


def _ask_function(
    function: Callable[[Any], object],
    redact: Callable[[str], str],
    system: str,
    prompt: str,
    schema: dict[str, Any],
    read: Callable[[str], T],
) -> T:
    prompt = redact(prompt)
    request = SimpleNamespace(purpose="judge", system=system, prompt=prompt, schema=schema)
    try:
        answer = awaited(function(TextWith(f"{system}\n\n{prompt}", request)))
    except Exception as error:  # Even its AssertionError says nothing about the reply.
        raise GraderError(f"the judge raised {shortened(repr(error), 400)}") from error
    if not isinstance(text := getattr(answer, "text", answer), str):
        raise GraderError(f"the judge returned {shortened(repr(answer))}, not a model's reply")
    return read(text)


@cache
def _named_judge() -> Any:
    """This package knows no model service. `pytest_skillopt` offers its own by an entry point."""
    from importlib.metadata import entry_points

    return entry_points(group="skillopt_graders")["judge"].load()


@cache
def _prompt(name: str) -> str:
    return files("skillopt_graders").joinpath(name).read_text(encoding="utf-8")


def _read(text: str, count: int) -> list[tuple[bool, str]]:
    """Whether each criterion passed and why, in the criteria's order."""
    match object_in(text, "verdicts"):
        case {"verdicts": list(items)}:
            verdicts = sorted(map(_verdict, items))
        case _:
            raise ValueError('the reply must be an object with a list of "verdicts"')
    if [number for number, _, _ in verdicts] != list(range(1, count + 1)):
        raise ValueError(f"there must be exactly one verdict for each criterion from 1 to {count}")
    return [(passed, reason) for _, passed, reason in verdicts]


def _verdict(item: object) -> tuple[int, bool, str]:
    match item:
        case {"criterion": int(number), "reason": str(reason), "passed": bool(passed)}:
            if reason.strip():
                return number, passed, reason.strip()
    raise ValueError('a verdict has a "criterion" number, a "reason", and "passed": true or false')
