"""What is said before any call: the models, each suite's plan, and the most that it can cost."""

from collections.abc import Iterator, Sequence

from pytest_skillopt._core.text import count, listing, redacted
from pytest_skillopt._modes.estimate import Estimate, estimate
from pytest_skillopt._modes.mode import Mode, overshoot_notes
from pytest_skillopt._reports.phrases import dollars
from pytest_skillopt._rollouts.budget import NO_CAPS, figure
from pytest_skillopt._suites.settings import ROLES

LARGE_RUN = 200
"""Paid calls, or a fifth as many runs of an agent, past which an uncapped run asks first."""


def header_lines(modes: Sequence[Mode], dry_run: bool) -> Iterator[str]:
    models = None
    for mode in modes:
        described = [f"skillopt {role}: {mode.job.describe(role)}" for role in ROLES]
        del described[: mode.name == "compare"]  # Its plan names each target.
        if described != models:
            yield from map(redacted, models := described)
        plan = mode.plan()
        lines = list(plan.lines)
        if excluded := mode.report.excluded:
            lines.append(f"excluded: {listing(excluded)}")
        if dry_run and plan.most_rollouts and len(modes) > 1:
            lines.append(estimate_line(estimate([mode])))
        # A probe of several skills ends with a table, and its errors are listed then.
        if lines and (dry_run or mode.name != "probe" or len(modes) == 1):
            yield redacted(f"skillopt {mode.name} {mode.suite.name}")
            yield from ("  " + redacted(line).replace("\n", "\n  ") for line in lines)
    if modes and (caps := modes[0].job.run.shared.budget.caps) != NO_CAPS:
        named = (f"max_{k} {figure(k, v)}" for k, v in vars(caps).items() if v != NO_CAPS.calls)
        yield f"skillopt budget: {', '.join(named)}"
        notes = (note for mode in modes for note in overshoot_notes(mode.job))
        yield from (f"  {redacted(note)}" for note in dict.fromkeys(notes))
    if dry_run:
        most = estimate(modes)
        ceiling = modes[0].job.run.shared.budget.ceiling if modes else None
        if ceiling and (most.cost or 0) > ceiling:
            stop = figure("cost", ceiling)
            yield f"skillopt budget: with no terminal, a run stops at {stop} unless max_cost is set"
        yield f"skillopt dry run, nothing was called. In all, {estimate_line(most)}"


def estimate_line(most: Estimate) -> str:
    calls = [count(number, f"{role} call") for role, number in most.calls.items() if number]
    cost = dollars(most.cost)
    if most.cost:
        cost = f"about {cost} if every reply ran to its limit"
    guess = " (counting each Python test as one call, though it may make more)" * most.has_tests
    guess += " (counting two calls for a turn with tools, though it may make more)" * most.has_tools
    return f"at most {', '.join(calls) or '0 calls'}; cost {cost}{guess}"
