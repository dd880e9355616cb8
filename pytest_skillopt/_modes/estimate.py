"""What a run can cost, worked out before any call."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from pytest_skillopt._core.messages import IMAGE_TOKENS, text_of
from pytest_skillopt._core.text import estimate_tokens
from pytest_skillopt._evaluator import draws_of
from pytest_skillopt._modes.mode import Mode, Plan
from pytest_skillopt._rollouts.runner import judge_calls, usual_calls
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import NO_SKILL, Subject
from skillopt_graders import Usage

# Usual sizes, in tokens.
QUESTION = 1_500
"""What the optimizer is told, besides the skill and the rollouts."""
_REPLY = 400
_AGENT_ROLLOUT = 25_000
"""An agent's own prompt and tools, sent on each of about two turns."""
_WINDOW = 32_000

_AGENT_WEIGHT = 5


@dataclass(frozen=True)
class Calls:
    """One role's calls, and the tokens of each."""

    count: int
    sent: int
    received: int

    @property
    def tokens(self) -> int:
        return self.count * (self.sent + self.received)


def calls_by_role(
    cases: Sequence[Case],
    *,
    rollouts: int,
    optimizer_calls: int,
    subject: Subject = NO_SKILL,
    skill_tokens: int = 0,
    minibatch: int = 0,
    on_agent: bool = False,
    longest_reply: int | None = None,
    further_judge_calls: int = 0,
) -> dict[str, Calls]:
    """The usual calls for such work. Given the target's `longest_reply`, the most of them."""
    tasks = list(map(_input_tokens, cases)) or [0]
    judged = list(map(judge_calls, cases)) or [0]
    turns = [usual_calls(case, subject) for case in cases] or [1]
    if longest_reply is None:
        task, reply = math.ceil(fmean(tasks)), _REPLY
        of_judge = math.ceil(rollouts * sum(judged) / len(judged)) + further_judge_calls
    else:  # A judge whose answer cannot be read is asked once more.
        task, reply = max(tasks), longest_reply
        of_judge = 2 * (rollouts * max(judged) + further_judge_calls)
    of_target = math.ceil(rollouts * (fmean(turns) if longest_reply is None else max(turns)))
    earlier = (max(turns) - 1) * reply // 2
    evidence = minibatch * (task + reply)
    return {
        "target": Calls(
            of_target, skill_tokens + task + earlier + _AGENT_ROLLOUT * on_agent, reply
        ),
        "optimizer": Calls(optimizer_calls, QUESTION + skill_tokens + evidence, _REPLY),
        "judge": Calls(of_judge, _REPLY + task + reply, _REPLY),
    }


@dataclass
class Estimate:
    """The most that it can take, if nothing is stored yet."""

    calls: Counter[str] = field(default_factory=Counter)
    """By role."""
    cost: float | None = 0
    has_tests: bool = False
    """A Python test counts as one call, since only running it tells more."""
    has_tools: bool = False
    """A turn with tools counts as two calls, for the same reason."""


def estimate(modes: Iterable[Mode]) -> Estimate:
    total = Estimate()
    for mode, plan, subject in (share for each in modes for share in _shares(each)):
        job = mode.job
        total.has_tests |= any(case.python for case in job.suite.cases)
        total.has_tools |= any(usual_calls(c, subject) > c.most_turns for c in job.suite.cases)
        most = calls_by_role(
            job.suite.cases,
            rollouts=plan.most_rollouts,
            optimizer_calls=plan.most_optimizer_calls,
            subject=subject,
            skill_tokens=estimate_tokens(subject.chat_prompt),
            minibatch=mode.settings.minibatch_size or mode.settings.batch_size,
            longest_reply=job.runner.reply_tokens_of(subject),
            further_judge_calls=plan.further_judge_calls,
        )
        for role, calls in most.items():
            if not calls.count:
                continue
            model = job.runner.target_of(subject) if role == "target" else job.model(role)
            sent = calls.sent
            if role == "optimizer":
                sent = min(sent, (model.context_window or _WINDOW) // 2)
            received = calls.received if role == "target" else model.reply_tokens(purpose=role)
            price = model.price(Usage(input_tokens=sent, output_tokens=received))
            # An agent takes as many turns as it likes, so the size of its task says little.
            unknown = price is None or total.cost is None or (model.backend.agentic and price)
            total.cost = None if unknown else (total.cost or 0) + (price or 0) * calls.count
            total.calls[role] += calls.count
    return total


def usual_paid_calls(mode: Mode) -> int:
    """What a run will likely pay for, with an agent's rollout counted as several calls."""
    return sum(_usual_paid_calls(*share) for share in _shares(mode))


def _shares(mode: Mode) -> list[tuple[Mode, Plan, Subject]]:
    """Each subject's part of the plan, since each may have a target with its own price."""
    plan = mode.plan()
    subjects = plan.subjects or [mode.suite.subject]
    most, usual = (each // len(subjects) for each in (plan.most_rollouts, plan.usual_rollouts))
    return [(mode, replace(plan, most_rollouts=most, usual_rollouts=usual), s) for s in subjects]


def _usual_paid_calls(mode: Mode, plan: Plan, subject: Subject) -> int:
    models = mode.job.models | {"target": mode.job.runner.target_of(subject)}
    usual = calls_by_role(
        mode.cases(),
        rollouts=plan.usual_rollouts - (_stored(mode) if mode.name == "test" else 0),
        optimizer_calls=plan.most_optimizer_calls // 2,
        subject=subject,
        further_judge_calls=plan.further_judge_calls,
    )
    weights = {"target": _AGENT_WEIGHT if models["target"].backend.agentic else 1}
    paid = (role for role, model in models.items() if model.backend.paid)
    return sum(usual[role].count * weights.get(role, 1) for role in paid)


def _input_tokens(case: Case) -> int:
    text = text_of(case.messages) + "".join(turn.task for turn in case.all_turns)
    return estimate_tokens(text) + IMAGE_TOKENS * sum(len(turn.images) for turn in case.all_turns)


def _stored(mode: Mode) -> int:
    runner, found = mode.job.runner, 0
    cases = [case for case in mode.cases() if not (case.python or case.files)]
    for draw in draws_of(mode.suite.subject, cases, mode.settings.trials):
        found += runner.target.is_stored(runner.first_request(draw, {}))
    return found
