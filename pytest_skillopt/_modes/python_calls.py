"""What a running Python test needs of the engine, in this process or in a child."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import CaseError, SkilloptError
from pytest_skillopt._core.messages import Message
from pytest_skillopt._evaluator import RolloutSpec
from pytest_skillopt._rollouts.caller import Call
from pytest_skillopt._rollouts.conversation import Conversation
from pytest_skillopt._rollouts.runner import Runner
from pytest_skillopt._suites.variables import unfilled
from skillopt_graders import Reply
from skillopt_graders.internal import Judge


@dataclass(frozen=True, kw_only=True)
class RolloutCalls:
    """For one rollout. Each function is a `partial`, so that a child process can call it."""

    agentic: bool
    has_min_score: bool
    conversation: Callable[[Mapping[str, str] | None, tuple[Message, ...], bool], Conversation]
    """A new one, from its `vars`, its earlier messages and whether it may have several turns."""
    key: Callable[[Request, int], str]
    """From the request, and how often the test sent the same before."""
    call: Callable[[Request, int], Call]
    stored: Callable[[str], Call | None]
    reply: Callable[[str, Response, Path | None, Judge], Reply]
    ask_judge: Callable[..., Any]
    submit: Callable[[Callable[[], Any]], Future[Any]]
    halted: Callable[[], SkilloptError | None]

    @classmethod
    def of(cls, runner: Runner, draw: RolloutSpec) -> "RolloutCalls":
        target = runner.target_of(draw.subject)

        def conversation(
            values: Mapping[str, str] | None, messages: tuple[Message, ...], has_turns: bool
        ) -> Conversation:
            for cause, fix in unfilled(runner.suite.subject.prompts, values):
                if draw.subject.root == runner.suite.subject.root:
                    raise CaseError(f"{draw.case.id}: {cause}\n    fix: {fix}")
            case = replace(draw.case, vars=values, messages=messages, tools=())
            return runner.conversation(replace(draw, case=case), has_turns)

        return cls(
            agentic=target.backend.agentic,
            has_min_score=runner.suite.settings.min_score is not None,
            conversation=partial(conversation),
            key=partial(target.key),
            call=partial(target.call),
            stored=partial(target.stored),
            reply=partial(runner.reply, draw),
            ask_judge=partial(runner.ask_judge, draw),
            submit=partial(runner.shared.pool.submit),
            halted=partial(getattr, runner.shared.halt, "reason"),
        )
