"""The most that a run can cost, if nothing is stored yet."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_skillopt._bench import MAX_ANSWER_TOKENS
from pytest_skillopt._core.text import estimate_tokens
from pytest_skillopt._modes.mode import Mode
from pytest_skillopt._rollouts.runner import needs_judge
from skillopt_graders import Usage

_AGENT_WEIGHT = 5
_QUESTION_TOKENS = 2000


@dataclass
class Estimate:
    calls: Counter[str] = field(default_factory=Counter)
    """By role. A Python test counts as one call, since only running it tells more."""
    cost: float | None = 0
    usual_paid_weight: int = 0
    """The paid rollouts of a usual run, with an agent's counted several times."""


def estimate(modes: Iterable[Mode]) -> Estimate:
    total = Estimate()
    for mode in modes:
        job, plan, settings = mode.job, mode.plan(), mode.settings
        target = job.model("target").backend
        task = max((estimate_tokens(case.task) for case in job.suite.cases), default=0)
        skill = estimate_tokens(job.suite.skill.prompt)
        reply = settings.max_reply_tokens or target.default_max_tokens
        judged = any(map(needs_judge, job.suite.cases))
        evidence = _QUESTION_TOKENS + skill + settings.minibatch_size * (task + min(reply, 1000))
        for role, calls, sent, received in (
            ("target", plan.most_rollouts, skill + task, reply),
            ("optimizer", plan.most_optimizer_calls, evidence, MAX_ANSWER_TOKENS),
            ("judge", 2 * plan.most_rollouts * judged, task + reply, MAX_ANSWER_TOKENS),
        ):
            if not calls:
                continue
            model = job.model(role)
            price = model.price(Usage(input_tokens=sent, output_tokens=received))
            # An agent takes as many turns as it likes, so the size of its task says little.
            unknown = price is None or total.cost is None or (model.backend.agentic and price)
            total.cost = None if unknown else (total.cost or 0) + (price or 0) * calls
            total.calls[role] += calls
        if any(model.backend.paid for model in job.models.values()):
            total.usual_paid_weight += plan.usual_rollouts * (
                _AGENT_WEIGHT if target.agentic else 1
            )
    return total
