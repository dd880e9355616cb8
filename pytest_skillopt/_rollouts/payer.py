"""Paying for one call: reserve its worst case, make it, and count all that was billed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from pytest_skillopt._backends.prices import cost_of
from pytest_skillopt._core import limits
from pytest_skillopt._core.calls import Request, Response, RolloutUsage
from pytest_skillopt._core.errors import (
    BackendError,
    BudgetError,
    CaseError,
    FatalError,
    InputError,
    Problem,
    SkilloptError,
)
from pytest_skillopt._core.messages import IMAGE_TOKENS, text_of
from pytest_skillopt._core.text import estimate_tokens
from pytest_skillopt._rollouts.budget import Account, Spend
from pytest_skillopt._rollouts.service import Service
from pytest_skillopt._rollouts.shared import RunResources
from pytest_skillopt._rollouts.tally import Tally
from pytest_skillopt._suites.model_spec import APP_SERVICES, FUNCTION_SERVICES
from pytest_skillopt._suites.settings import Settings
from skillopt_graders import Stop, Usage
from skillopt_graders.internal import ends_in_reasoning

_FRAMING_TOKENS = 200
"""Room for what a service wraps round our text."""
_TOOL_PROMPT_TOKENS = 600
"""And for what it tells a model that has tools."""
_FIRST_AGENT_CALL_DOLLARS = 1


class Payer:
    def __init__(self, service: Service, shared: RunResources, account: Account) -> None:
        self.backend = service.backend
        self.tally = Tally()
        self._service = service
        self._shared = shared
        self._account = account

    @property
    def unbounded(self) -> bool:
        """Whether a call cannot be stopped at a given token."""
        return self.backend.agentic or self.backend.spec.service in APP_SERVICES

    def price(self, usage: Usage) -> float | None:
        if not self.backend.paid and not self.backend.spec.price:
            return 0.0
        return cost_of(self.backend.spec, usage)

    @property
    def has_price(self) -> bool:
        return self.backend.reports_cost or self.price(Usage(input_tokens=1)) is not None

    def require_price(self, setting: str) -> None:
        if not self.has_price:
            cause = f"the price of {self.backend.spec.model} is unknown, so this cannot be checked"
            fix = "give its role a `price: {input: 3, output: 15}`, in dollars per million tokens"
            raise InputError(Problem(setting, cause, fix))

    def refuse_uncheckable_limits(self, settings: Settings) -> None:
        if settings.max_cost_increase is not None:
            self.require_price("max_cost_increase")
        if settings.max_latency_increase is not None and self.backend.spec.service == "handoff":
            cause = "replies that are handed off cannot be timed"
            raise InputError(Problem("max_latency_increase", cause, "remove the limit"))

    def usage_of(self, keys: Sequence[str]) -> RolloutUsage:
        """At today's prices and with no prompt cache, so that two sides of a gate are alike."""
        calls = [call for key in keys for call in self._shared.store.find(key)]
        if len(calls) < len(keys):
            raise FatalError("calls of this run were deleted from the store. Run it again.")
        usages = [
            call.response.usage
            or _estimated_usage(call.system + text_of(call.messages), call.response)
            for call in calls
        ]
        return RolloutUsage(
            tokens=sum(usage.input_tokens + usage.output_tokens for usage in usages),
            cost=_total(
                [
                    self.price(replace(usage, cache_read_tokens=0, cache_write_tokens=0))
                    for usage in usages
                ]
            ),
            latency=_total([call.response.seconds for call in calls]),
            estimated=any(call.response.usage is None for call in calls),
            finished=min((call.created for call in calls), default=0),
        )

    def spend_on(self, input_tokens: int, output_tokens: int) -> Spend:
        """One call of this size."""
        capped = math.isfinite(self._shared.budget.caps.cost)
        cost = self._dearest(input_tokens, output_tokens) if capped else 0
        return Spend(1, input_tokens + output_tokens, cost)

    def worst_case(self, request: Request) -> Spend:
        """No token is shorter than a byte. An agent has no bound, so its largest call stands in."""
        if self.backend.agentic:
            return self.spend_on(_size(request) // 4, 0).at_least(self.tally.largest)
        return self.spend_on(_size(request), request.max_tokens)

    def pay(self, request: Request, least_limit: int) -> Response:
        """A reply's limit that a cap has no room for is lowered, as far as `least_limit`."""
        if part := self.backend.cannot_take(request):
            raise CaseError(
                f"{self.backend.spec.service} cannot take {part}\n    fix: use a target that can"
            )
        budget, unbounded = self._shared.budget, self._service if self.unbounded else None
        sent, refusal = request, None
        reserved: list[Spend] = []

        def reserve() -> Request:
            nonlocal sent, refusal
            while not reserved:
                try:
                    reserved.append(
                        budget.reserve_call(self._account, self._claim(sent), unbounded)
                    )
                except BudgetError as error:
                    if sent.max_tokens <= least_limit:
                        raise
                    refusal = refusal or error
                    sent = replace(sent, max_tokens=max(least_limit, sent.max_tokens // 2))
            return sent

        def settle(spent: Spend) -> None:
            if reserved:
                budget.settle(reserved.pop(), spent, unbounded)

        def bill(usage: Usage, estimated: bool = False) -> None:
            settle(self.tally.add(usage, self.price(usage), estimated=estimated))

        try:
            reserve()
            self._shared.halt.check()
            try:
                response = self._complete(reserve, bill)
            except BackendError:
                if reserved:
                    settle(self.tally.add(Usage(), 0.0))
                raise
            usage = response.usage or _estimated_usage(request.all_text, response)
            if response.usage is None and self.backend.spec.service in FUNCTION_SERVICES:
                usage = replace(usage, cost=0.0)  # The report says that these are not counted.
            bill(usage, estimated=response.usage is None)
        finally:
            settle(Spend())
        if refusal and stop_of(response) == "cut_off":
            raise refusal  # The cap cut it off, which says nothing of the skill.
        return _fit_to_store(response)

    def _complete(self, reserve: Callable[[], Request], bill: Callable[[Usage], None]) -> Response:
        try:
            return self._service.complete(reserve, bill)
        except SkilloptError:
            raise
        except Exception as error:
            name = self.backend.spec.service
            raise BackendError(f"the {name} backend failed: {error!r}") from error

    def _claim(self, request: Request) -> Spend:
        """Under the ceiling, a likely cost: the worst case would hold up runs that cost cents."""
        worst = self.worst_case(request)
        if (ceiling := self._shared.budget.ceiling) is None:
            return worst
        most = self._dearest(_size(request), request.max_tokens)
        if largest := self.tally.largest.cost:
            likely = largest if self.backend.agentic or not most else min(most, 2 * largest)
        elif self.backend.agentic and (most or self.backend.reports_cost) and not self.tally.calls:
            likely = _FIRST_AGENT_CALL_DOLLARS
        else:
            likely = min(most, ceiling / 2)
        return replace(worst, cost=likely)

    def _dearest(self, input_tokens: int, output_tokens: int) -> float:
        """The dearest rate for input may be that of writing to a cache."""
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        usages = (usage, replace(usage, cache_write_tokens=input_tokens))
        return max(self.price(each) or 0 for each in usages)


def stop_of(response: Response) -> Stop:
    """Some servers call a reply complete that ends inside its reasoning."""
    cut = response.stop == "complete" and ends_in_reasoning(response.text)
    return "cut_off" if cut else response.stop


def _fit_to_store(response: Response) -> Response:
    data = response.text.encode(errors="replace")
    if len(data) > limits.REPLY_BYTES:
        raise BackendError(f"the reply is over the limit of {limits.REPLY_BYTES:,} bytes")
    return replace(response, text=data.decode())


def _estimated_usage(sent: str, response: Response) -> Usage:
    return Usage(input_tokens=estimate_tokens(sent), output_tokens=estimate_tokens(response.text))


def _total(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else math.fsum(filter(None, amounts))


def _size(request: Request) -> int:
    rest = sum(_FRAMING_TOKENS + IMAGE_TOKENS * len(message.images) for message in request.messages)
    tools = _TOOL_PROMPT_TOKENS if request.tools else 0
    return len(request.all_text.encode(errors="replace")) + rest + tools
