"""What `compare` found, and the table and sentences in which every view says it."""

from typing import Literal

from pydantic import BaseModel

from pytest_skillopt._core.text import count
from pytest_skillopt._gate.difference import Difference, Scored, points

NO_SKILL_LABEL = "no skill"
OWN_LABEL = "current skill"
Answer = Literal["yes", "cannot_tell", "no"]


class Cell(BaseModel):
    """One skill on one target."""

    target: str
    skill: str
    version: str
    score: float
    credit: float
    """The score with partial credit."""
    tokens: float
    cost: float | None
    """The means for one rollout, whichever run paid for it. None is unknown."""
    latency: float | None
    """The median, in seconds."""
    difference: Difference | None = None
    """From the reference, which has none."""
    can_replace: Answer | None = None
    most_lost: float | None = None

    @property
    def name(self) -> str:
        return f"{self.target} with {'the ' * (self.skill == OWN_LABEL)}{self.skill}"


class Comparing(BaseModel):
    cells: list[Cell]
    answers: list[str] = []
    """For each other target, or else each other skill, whether it can replace the reference."""

    def cell(self, target: str, skill: str) -> Cell:
        return next(each for each in self.cells if (each.target, each.skill) == (target, skill))

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(each.target for each in self.cells))

    @property
    def skills(self) -> list[str]:
        return list(dict.fromkeys(each.skill for each in self.cells))

    def figures(self, cell: Cell) -> dict[str, str]:
        """All but its score, by title."""
        in_part = any(each.credit != each.score for each in self.cells)
        against, cost = cell.difference, cell.cost and 1000 * cell.cost
        figures = {"points (95% interval)": _points(against.passes if against else None)}
        if in_part:
            figures["partial credit"] = f"{cell.credit:.2f}"
            scored = (against.credit or against.passes) if against else None
            figures["credit points"] = _points(scored)
        return figures | {
            "cost of 1,000 cases": _known(cost, "${:.4f}" if 0 < (cost or 0) < 0.1 else "${:,.2f}"),
            "tokens a case": f"{cell.tokens:,.0f}",
            "median latency": _known(cell.latency, "{:,.2f} s"),
        }

    def table(self) -> list[list[str]]:
        rows = [["", *self.skills]]
        for target in self.targets:
            cells = [self.cell(target, skill) for skill in self.skills]
            figures = list(map(self.figures, cells))
            rows.append([target, *(f"{cell.score:.2f}" for cell in cells)])
            rows += ([f"  {name}", *(each[name] for each in figures)] for name in figures[0])
        return rows


def answer(cell: Cell, reference: Cell, margin: float, flattered: bool) -> str:
    assert cell.difference
    assert cell.most_lost is not None
    found, before, after = cell.difference, cell.name, f"replace {reference.name}"
    verdict = {
        "yes": f"Yes: {before} can {after}.",
        "no": f"No: {before} cannot {after}.",
        "cannot_tell": f"These cases cannot tell whether {before} can {after}.",
    }[cell.can_replace or "cannot_tell"]
    facts = f"It scores {cell.score:.2f} against {reference.score:.2f}"
    if found.credit:
        facts += f" ({cell.credit:.2f} against {reference.credit:.2f} with partial credit)"
    facts += f" on {count(found.passes.gain.cases, 'case')}"
    if cell.cost is not None and reference.cost:
        ratio = cell.cost / reference.cost
        facts += (
            f", at {ratio:.0%} of the cost" if ratio < 2 else f", at {ratio:.1f} times the cost"
        )
    if flattered:
        doubt = "Training has used these cases, so they flatter a trained skill. Add new ones."
    elif cell.can_replace == "no":
        doubt = "That loss is beyond noise."
    elif cell.can_replace == "yes" and found.finding == "better" and not cell.most_lost:
        doubt = "That gain is beyond noise."
    else:
        doubt = f"A loss of up to {points(cell.most_lost)} could have gone unseen"
        more = f": add cases to rule out {points(margin)}"
        doubt += more * (cell.most_lost > margin) + "."
    return f"{verdict} {facts}. {doubt}"


def _known(amount: float | None, form: str) -> str:
    return "unknown" if amount is None else form.format(amount)


def _points(scored: Scored | None) -> str:
    if scored is None:
        return "reference"
    gain = scored.gain
    return "{:+d} ({:+d} to {:+d})".format(
        *(round(100 * n) for n in (gain.mean, gain.low, gain.high))
    )
