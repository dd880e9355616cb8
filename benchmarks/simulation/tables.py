"""Markdown tables that give each figure's target, and whether it was met."""

from collections.abc import Sequence


def markdown(header: Sequence[str], *rows: Sequence[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def met(reached: bool) -> str:
    return "met" if reached else "**missed**"


def judged(
    values: Sequence[float], form: str, at_most: float | None = None, at_least: float | None = None
) -> str:
    if at_most is not None:
        return f"at most {form.format(at_most)}: {met(max(values) <= at_most)}"
    if at_least is not None:
        return f"at least {form.format(at_least)}: {met(min(values) >= at_least)}"
    return "none"
