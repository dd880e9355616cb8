"""One conversation with the target: its turns, and within each turn the tool loop.

A turn is a generator that makes no call itself, so that a case file, a Python test and an async
test can each wait for the model in their own way.
"""

import inspect
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.files import File
from pytest_skillopt._core.messages import Image, Message, arguments_json
from pytest_skillopt._core.text import count, redacted
from pytest_skillopt._evaluator import ShownMessage
from pytest_skillopt._rollouts.caller import Call
from pytest_skillopt._rollouts.payer import stop_of
from pytest_skillopt._rollouts.tools import OfferedTool, Refusal, result_text
from pytest_skillopt._suites.tools import SKILL_FILE_TOOL
from skillopt_graders import ToolCall, Usage
from skillopt_graders.internal import awaited, visible_text

T = TypeVar("T")

Steps = Generator[Request | Callable[[], Any], Any, T]
"""Yields a request and is sent its `Call`, or yields a tool's function and is sent its result."""

_CALLS_SHOWN = 20
_RESULT_SHOWN = 4000


@dataclass(kw_only=True)
class Conversation:
    opening: Request
    """What every request holds: the skill, and the messages before the first task."""
    tools: Mapping[str, OfferedTool]
    most_calls: int
    """Of the model, in one turn."""
    vars: Mapping[str, str] | None = None
    is_rendered: bool = False
    """`opening` is the whole request. It holds text under test, which no judge is shown."""

    tasks: list[str] = field(default_factory=list)
    responses: list[Response] = field(default_factory=list)
    """One for each finished turn, with all its tool calls and their results."""
    calls: list[Call] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    lines: list[ShownMessage] = field(default_factory=list)
    _said: list[Message] = field(default_factory=list)
    _calls_in_turn: int = 0

    def __post_init__(self) -> None:
        history = () if self.is_rendered else self.opening.history
        self.lines += (ShownMessage(each.role, each.content) for each in history)

    @property
    def is_plain(self) -> bool:
        """One message of text and one reply tell all."""
        used_tools = self.tools and any(call.response.tool_calls for call in self.calls)
        return not (self.opening.history or self.tasks[1:] or self.images or used_tools)

    @property
    def is_stuck(self) -> bool:
        """The model was still calling tools at the limit."""
        return bool(self.tools and self.responses and self.responses[-1].stop == "turn_limit")

    def request(self, task: str, images: Sequence[Image], files: dict[str, File]) -> Request:
        """The first request of the next turn."""
        return replace(
            self.opening,
            prompt=self.opening.prompt if self.is_rendered else task,
            images=tuple(images),
            files=files,
            history=(*self.opening.history, *self._said),
            tools=tuple(each.tool for each in self.tools.values()),
        )

    def turn(self, task: str, images: Sequence[Image], files: dict[str, File]) -> Steps[Response]:
        request = self.request(task, images, files)
        self.tasks.append(task)
        self.images += images
        self._calls_in_turn = 0
        self._show("user", "\n".join([*(f"[image: {each.name}]" for each in images), task]))
        responses: list[Response] = []
        is_last = False
        while not is_last:
            call: Call = yield request
            self.calls.append(call)
            response = call.response
            waiting = self._waiting(response, sum(len(m.tool_calls) for m in request.messages))
            is_last = not waiting or stop_of(response) != "complete"
            is_last |= any(c.name in self.tools and not self.tools[c.name].run for c in waiting)
            if not is_last and len(responses) + 1 == self.most_calls:
                detail = f"still calling tools after {count(self.most_calls, 'call')} of the model"
                response, is_last = replace(response, stop="turn_limit", stop_detail=detail), True
            own = [each for each in response.tool_calls if not self._waits(each)]
            answered = yield from self._answer(response, own, waiting)
            responses.append(replace(response, tool_calls=(*own, *answered)))
            request = replace(request, steps=(*request.steps, *_messages(response, answered)))
        self._said = list(request.messages[len(self.opening.history) :])
        response = as_one(responses)
        if self.responses and self.responses[-1].skill_triggered:  # It stays loaded.
            response = replace(response, skill_triggered=True)
        self.responses.append(response)
        if (hidden := self._calls_in_turn - _CALLS_SHOWN) > 0:
            self._show("note", f"{count(hidden, 'more tool call')}, not shown")
        if not waiting:
            self._show("assistant", visible_text(response.text))
        if stop_of(response) != "complete":
            self._show("note", f"the reply ended early: {stop_of(response).replace('_', ' ')}")
        return response

    def _answer(
        self, response: Response, own: Sequence[ToolCall], waiting: Sequence[ToolCall]
    ) -> Steps[list[ToolCall]]:
        """A call is shown before it is run, since a test's tool may fail an assert."""
        text = visible_text(response.text)
        if waiting and text.strip() and self._calls_in_turn < _CALLS_SHOWN:
            self._show("assistant", text)
        for call in own:
            self._show_call(call)
        answered = []
        for call in waiting:
            is_shown = self._show_call(call)
            finished = stop_of(response) == "complete"
            result = (yield partial(self._run, call)) if finished else Refusal("Not run.")
            output, failed = result_text(result), isinstance(result, Refusal)
            answered.append(replace(call, output=output, failed=failed))
            # A skill's files are left out: a reader has them, or must not be swayed by them.
            if is_shown and output and (failed or call.name != SKILL_FILE_TOOL):
                self._show("error" if failed else "result", redacted(output, _RESULT_SHOWN))
        return answered

    def _waits(self, call: ToolCall) -> bool:
        """An agent, an app or the service itself may have run tools of its own."""
        return bool(self.tools) and not call.output and bool(call.id or call.name in self.tools)

    def _waiting(self, response: Response, made: int) -> list[ToolCall]:
        calls = enumerate(filter(self._waits, response.tool_calls), made)
        return [replace(call, id=call.id or f"call_{number}") for number, call in calls]

    def _run(self, call: ToolCall) -> Any:
        if call.name not in self.tools:
            return Refusal(f"There is no such tool. The tools are: {', '.join(self.tools)}.")
        if call.failed:
            return Refusal("The arguments are not a JSON object.")
        run = self.tools[call.name].run
        return run(call.arguments) if run else ""

    def _show(self, role: str, text: str) -> None:
        self.lines.append(ShownMessage(role, text, len(self.tasks)))

    def _show_call(self, call: ToolCall) -> bool:
        self._calls_in_turn += 1
        if has_room := self._calls_in_turn <= _CALLS_SHOWN:
            self._show("call", f"{call.name} {arguments_json(call)}")
        return has_room


def take(steps: Steps[T], ask: Callable[[Request], Call]) -> T:
    """Run a turn to its end, waiting for each call."""
    __tracebackhide__ = True
    value: Any = None
    while True:
        try:
            step = steps.send(value)
        except StopIteration as end:
            result: T = end.value
            return result
        value = ask(step) if isinstance(step, Request) else awaited(step())


async def take_async(steps: Steps[T], ask: Callable[[Request], Awaitable[Call]]) -> T:
    __tracebackhide__ = True
    value: Any = None
    while True:
        try:
            step = steps.send(value)
        except StopIteration as end:
            result: T = end.value
            return result
        value = ask(step) if isinstance(step, Request) else step()
        value = await value if inspect.isawaitable(value) else value


def as_one(responses: Sequence[Response]) -> Response:
    """The last one, with the tool calls, the usage and the time of all."""
    if len(responses) == 1:
        return responses[0]
    times = [each.seconds for each in responses]
    return replace(
        responses[-1],
        tool_calls=tuple(call for each in responses for call in each.tool_calls),
        usage=_total([each.usage for each in responses]),
        seconds=None if None in times else sum(filter(None, times)),
    )


def _total(usages: Sequence[Usage | None]) -> Usage | None:
    if None in usages:
        return None
    amounts = {name: [getattr(each, name) for each in usages] for name in vars(Usage())}
    totals: dict[str, Any] = {k: None if None in v else sum(v) for k, v in amounts.items()}
    return Usage(**totals)


def _messages(response: Response, answered: Sequence[ToolCall]) -> list[Message]:
    calls = tuple(ToolCall(each.name, each.arguments, id=each.id) for each in answered)
    return [
        Message("assistant", visible_text(response.text), tool_calls=calls, state=response.state),
        *(Message("tool", c.output, tool_call_id=c.id, failed=c.failed) for c in answered),
    ]
