"""One role's model, and the questions that an optimizer or a judge is asked."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import UnusableReplyError
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.text import one_line, redacted
from pytest_skillopt._evaluator import MAX_ANSWER_TOKENS, Answer, Question
from pytest_skillopt._rollouts.caller import Caller
from pytest_skillopt._rollouts.payer import stop_of
from skillopt_graders.internal import visible_text

T = TypeVar("T")

_MOST_WITHOUT_ANSWER = 3
"""Paid replies in a row that are all thinking, after which the run pays for no more."""


class Model(Caller):
    """One role's model, for one suite."""

    _without_answer = 0

    @property
    def small(self) -> bool:
        return self.backend.small

    @property
    def context_window(self) -> int | None:
        return self.backend.context_window

    def reply_tokens(self, answer_tokens: int = MAX_ANSWER_TOKENS, purpose: str = "reflect") -> int:
        """The limit that is sent with a question whose answer needs this much room."""
        limit = self.backend.reply_tokens(purpose)
        if self.backend.spec.max_reply_tokens:
            return limit
        usual = min(limit, answer_tokens) if self.small else limit
        return usual + max(0, answer_tokens - MAX_ANSWER_TOKENS)

    def ask(self, question: Question[T]) -> Answer[T]:
        """Ask, and once more if the reply cannot be used, unless it was all thinking."""
        images = question.images if self.backend.takes_images else ()
        prompt = question.prompt
        if question.images:
            names = [redacted(image.name) for image in images]
            prompt = render_prompt(__package__, "images", prompt=prompt, names=names)
        if question.images and not images:
            role, name = _role(question.purpose), self.backend.spec.model
            self._notes[f"The {role}, {name}, takes no images, so it was shown none."] = None
        request = Request(
            purpose=question.purpose,
            system=question.system,
            prompt=prompt,
            images=images,
            schema=question.schema,
            trial=question.trial,
            max_tokens=self.reply_tokens(question.max_tokens, question.purpose),
        )
        keys: tuple[str, ...] = ()
        for _ in range(2):
            key, response = self._answer_to(request, question.max_tokens)
            keys += (key,)
            try:
                if stop_of(response) != "complete" and question.schema:
                    raise ValueError(f"it was not finished ({_why_stopped(response)})")
                # A JSON reader finds the reasoning itself, since JSON's strings may hold any tag.
                text = response.text if question.schema else visible_text(response.text)
                return Answer(question.read(text), keys)
            except ValueError as error:
                complaint = one_line(str(error), 300)
            again = render_prompt(__package__, "again", prompt=prompt, why=complaint)
            request = replace(request, prompt=again)
        if not self.backend.deterministic:
            for key in keys:
                self._shared.store.forget(key)
            if self.tally.reused.pop(keys[-1], None):  # A killed run had no time to forget them.
                return self.ask(question)
        complaint += f"; it began {one_line(visible_text(response.text), 80)!r}"
        if stop_of(response) == "cut_off":
            complaint += f"; `{_limit_setting(request)}` sets the limit"
        return Answer(None, keys, complaint)

    def ask_for(self, question: Question[T]) -> T:
        """Like `ask`, for a question that must be answered."""
        return self.ask_with_key(question)[0]

    def ask_with_key(self, question: Question[T]) -> tuple[T, str]:
        """With the key of the call that answered it."""
        answer = self.ask(question)
        if answer.value is None:
            raise UnusableReplyError(
                f"the {question.purpose} reply could not be read, twice: {answer.complaint}"
            )
        return answer.value, answer.keys[-1]

    def ask_all(self, questions: Sequence[Question[T]]) -> list[Answer[T]]:
        return self._shared.pool.run_all(partial(self.ask, each) for each in questions)

    def refuse_cost_cap_without_price(self) -> None:
        if math.isfinite(self._shared.budget.caps.cost):
            self.require_price("max_cost")

    def _answer_to(self, request: Request, answer_tokens: int) -> tuple[str, Response]:
        """A reply that is all thinking stays stored, so that it is not paid for again."""
        if self._without_answer < _MOST_WITHOUT_ANSWER:
            key, response, _ = self.call(request, least_limit=answer_tokens)
            answered = stop_of(response) != "cut_off" or bool(visible_text(response.text).strip())
            if key not in self.tally.reused:
                self._without_answer = 0 if answered else self._without_answer + 1
            if answered:
                return key, response
        raise UnusableReplyError(
            f"{self.backend.spec.model} was cut off before any answer: its thinking took all "
            f"{request.max_tokens:,} tokens of a {request.purpose} reply\n"
            f"    fix: raise `{_limit_setting(request)}`, or lower the model's reasoning effort"
        )


def _role(purpose: str) -> str:
    return "judge" if purpose in ("judge", "user") else "optimizer"


def _limit_setting(request: Request) -> str:
    return f"{_role(request.purpose)}.max_reply_tokens"


def _why_stopped(response: Response) -> str:
    detail = (
        f": {response.stop_detail}" if response.stop == "refused" and response.stop_detail else ""
    )
    return stop_of(response).replace("_", " ") + detail
