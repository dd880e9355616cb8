"""The judge's verdicts in a run: the user's marks are applied to them, and they are kept."""

import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pytest_skillopt._core.files import File
from pytest_skillopt._core.messages import Image
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.redaction import PLACEHOLDER, redact, redact_alike
from pytest_skillopt._evaluator import Question, RolloutSpec
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._rollouts.store import StoredCall
from pytest_skillopt._suites.marks import JudgeInput, Marks
from skillopt_graders.internal import Block, Ruling, blocks_in, rulings_on

T = TypeVar("T")

_MARKED_FAILED = "so marked in a review of this reply"


@dataclass(frozen=True, kw_only=True)
class Judgment:
    """The verdict on one criterion. Its fields are the keys in `report.json`."""

    criterion: str
    passed: bool
    """As it was scored."""
    judged: bool
    """As the judge gave it. Only a mark makes the two differ."""
    reason: str
    marked: bool
    reply: str
    """The digest by which a mark knows the reply."""
    call: str
    """The judge's call in the store. Empty for a judge that is a rubric's own function."""


class Judgments:
    def __init__(self, marks: Marks) -> None:
        self.marks = marks
        self._made: dict[Hashable, dict[tuple[str, str], Judgment]] = {}
        self._calls: dict[tuple[str, int, str], str] = {}

    def of(self, draw: RolloutSpec) -> list[Judgment]:
        return list(self._made.get(draw.name, {}).values())

    def forget(self, draw: RolloutSpec) -> None:
        self._made.pop(draw.name, None)

    def note_call(self, draw: RolloutSpec, prompt: str, key: str) -> None:
        self._calls[draw.case.id, draw.trial, _opening_tag(prompt)] = key[:16]

    def settle(
        self, draw: RolloutSpec, prompt: str, work: Sequence[Block], rulings: dict[str, Ruling]
    ) -> dict[str, Ruling]:
        """The rulings that count. Secrets are left out of the digest, which is committed."""
        reply = File(json.dumps([redact(text) for _, text in work]).encode()).digest[:16]
        call = self._calls.get((draw.case.id, draw.trial, _opening_tag(prompt)), "")
        made, settled = self._made.setdefault(draw.name, {}), {}
        for criterion, (judged, reason) in rulings.items():
            mark = self.marks.by_verdict.get((reply, redact(criterion)))
            passed = mark.passed if mark else judged
            settled[criterion] = Ruling(passed, _MARKED_FAILED if judged > passed else reason)
            made[reply, criterion] = Judgment(
                criterion=criterion,
                passed=passed,
                judged=judged,
                reason=reason,
                marked=bool(mark),
                reply=reply,
                call=call,
            )
        return settled


def _opening_tag(prompt: str) -> str:
    """It holds a hash of all the blocks, and stays the same when secrets are hidden."""
    return prompt.partition("\n")[0]


def judge_question(
    system: str, prompt: str, schema: dict[str, Any], read: Callable[[str], T], trial: int = 0
) -> Question[T]:
    system, prompt = redact_alike(system, prompt)
    if PLACEHOLDER.search(prompt):
        prompt = render_prompt(__package__, "secrets_hidden", prompt=prompt)
    return Question(
        purpose="judge", system=system, prompt=prompt, schema=schema, read=read, trial=trial
    )


def material_of(call: StoredCall, criteria: Sequence[str]) -> JudgeInput:
    """What the judge was shown in this call, but for any images."""
    blocks = [block for block in blocks_in(call.prompt) if block[0] != "criteria"]
    return JudgeInput(criteria=list(criteria), blocks=blocks)


def ask_again(
    judge: Model, material: JudgeInput, images: tuple[Image, ...] = (), trial: int = 0
) -> dict[str, Ruling]:
    """A judge's own rulings, by criterion. No mark applies."""

    def ask(system: str, prompt: str, schema: dict[str, Any], read: Callable[[str], T]) -> T:
        question = judge_question(system, prompt, schema, read, trial)
        return judge.ask_for(replace(question, images=images))

    return rulings_on(material.blocks, material.criteria, ask)[1]
