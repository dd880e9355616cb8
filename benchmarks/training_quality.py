"""What training learns for its calls, beside `gate: strict` and GEPA.

    python -m benchmarks.training_quality [--quick]

The target and the proposer are simulated. The trainers are the product's own and the real GEPA.
"""

import json
import math
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from statistics import fmean, stdev
from typing import Any

from benchmarks.peers import ROOT, peer_python
from benchmarks.simulation.our_side import train
from benchmarks.simulation.tables import markdown, met
from benchmarks.simulation.world import NOISES, Outcome, World, does_nothing
from pytest_skillopt._training.history import History

SEEDS = range(100)
BUDGETS = (150, 300, 600)
SIZES_AT_BUDGETS = (12, 20, 4)
SIZES_AT_DEFAULTS = (12, 40)
GATES = ("prove", "strict")
GEPA = "gepa==0.1.4"
GEPA_MINIBATCHES = {"GEPA": 3, "GEPA, batch 8": 8}
"""Its default, and our own batch size."""
_UNTIL_THE_BUDGET = {"epochs": 20, "patience": 1000}
"""GEPA goes on until it is stopped, so our schedule must not end a run early either."""
_UNJUDGED_SIZE = 4
_MOST_IDLE_KEPT = 0.05
_WHERE = ("Cases a split", "Noise")
_DEFAULTS_HEADER = (
    *_WHERE,
    "An idle edit is kept, when all are idle (at most 5%)",
    "The same, among helpful and harmful ones (at most 5%)",
    "Runs that keep any line, when all are idle",
    "True score (at least `strict`'s)",
    "Target calls",
)

Cell = dict[str, Any]
Summary = dict[str, float]


def at_budgets(size: int, noise: str, seeds: Sequence[int]) -> Cell:
    """For each trainer and budget, the mean outcome and how far `prove` is ahead of it."""
    runs = {gate: [list(_ours(seed, size, noise, gate)) for seed in seeds] for gate in GATES}
    runs |= {name: _gepa(seeds, size, noise, batch) for name, batch in GEPA_MINIBATCHES.items()}
    by_budget = {name: list(zip(*each, strict=True)) for name, each in runs.items()}
    trainers = {
        name: [_summary(*pair) for pair in zip(each, by_budget["prove"], strict=True)]
        for name, each in by_budget.items()
    }
    return {"size": size, "noise": noise, "trainers": trainers}


def at_defaults(size: int, noise: str, seeds: Sequence[int]) -> Cell:
    """With the usual proposer, and with one whose every edit does nothing."""

    def runs(gate: str, only_useless: bool) -> list[tuple[Outcome, History]]:
        return [train(World(s, size, NOISES[noise], only_useless), gate=gate) for s in seeds]

    usual = {gate: runs(gate, only_useless=False) for gate in GATES}
    outcomes = {gate: [outcome for outcome, _ in each] for gate, each in usual.items()}
    trainers = {}
    for gate in GATES:
        idle = runs(gate, only_useless=True)
        trainers[gate] = _summary(outcomes[gate], outcomes["prove"]) | {
            "kept_among_others": fmean(_idle_edits_kept(history for _, history in usual[gate])),
            "kept_alone": fmean(_idle_edits_kept(history for _, history in idle)),
            "idle_runs_changed": fmean(outcome.useless > 0 for outcome, _ in idle),
        }
    return {"size": size, "noise": noise, "trainers": trainers}


def _idle_edits_kept(histories: Iterable[History]) -> list[bool]:
    """For each edit that does nothing and was tried, whether it is in the final skill."""
    return [
        edit.content in history.best.text.splitlines()
        for history in histories
        for edit in history.edits()
        if does_nothing(edit.content) and edit.status != "refused"
    ]


def _ours(seed: int, size: int, noise: str, gate: str) -> Iterator[Outcome]:
    outcome = None
    for smaller, budget in zip((0, *BUDGETS), BUDGETS, strict=False):
        # A run that never came within one gate of its budget is the same under a larger one.
        if outcome is None or outcome.calls + size >= smaller:
            world = World(seed, size, NOISES[noise])
            outcome, _ = train(world, budget, gate=gate, **_UNTIL_THE_BUDGET)
        yield outcome


def _gepa(seeds: Sequence[int], size: int, noise: str, minibatch: int) -> list[list[Outcome]]:
    options = {"reflection_minibatch_size": minibatch}
    shared = {"size": size, "noise": noise, "budgets": BUDGETS, "options": options}
    done = subprocess.run(
        [peer_python("gepa", [GEPA]), "-m", "benchmarks.simulation.gepa_side"],
        input=json.dumps([{"seed": seed, **shared} for seed in seeds]),
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        check=True,
    )
    return [[Outcome(*outcome) for outcome in run] for run in json.loads(done.stdout)]


def _summary(outcomes: Sequence[Outcome], proved: Sequence[Outcome]) -> Summary:
    """A seed gives every trainer the same world, so scores are compared seed by seed."""
    leads = [ours.score - theirs.score for ours, theirs in zip(proved, outcomes, strict=True)]
    means = dict(zip(Outcome._fields, map(fmean, zip(*outcomes, strict=True)), strict=True))
    return means | {"lead": round(fmean(leads), 9), "error": stdev(leads) / math.sqrt(len(leads))}


def measure(quick: bool = False) -> dict[str, Any]:
    seeds = SEEDS[:3] if quick else SEEDS
    return {
        "seeds": len(seeds),
        "at_defaults": [at_defaults(*cell, seeds) for cell in product(SIZES_AT_DEFAULTS, NOISES)],
        "at_budgets": [at_budgets(*cell, seeds) for cell in product(SIZES_AT_BUDGETS, NOISES)],
    }


def table(result: dict[str, Any]) -> str:
    budgets = " / ".join(map(str, BUDGETS))
    cells, names = result["at_budgets"], [*GATES, *GEPA_MINIBATCHES]
    return "\n\n".join(
        [
            f"At the default settings, `prove` / `strict`, {result['seeds']} seeds. "
            "An idle edit is one that does nothing.",
            markdown(_DEFAULTS_HEADER, *map(_defaults_row, result["at_defaults"])),
            f"True score at {budgets} target calls:",
            markdown(
                [*_WHERE, *names, "At least as high as all"],
                *([*_figures(c, "score", "{:.3f}"), _judge(c, _lower_score)] for c in cells),
            ),
            "Useless lines in the final skill, at the same budgets:",
            markdown(
                [*_WHERE, *names, "Under half as many as each"],
                *([*_figures(c, "useless", "{:.1f}"), _judge(c, _more_useless)] for c in cells),
            ),
            "Harmful lines in the final skill:",
            markdown([*_WHERE, *names], *(_figures(c, "harmful", "{:.1f}") for c in cells)),
            "Optimizer calls, which the budgets do not count:",
            markdown([*_WHERE, *names], *(_figures(c, "optimizer_calls", "{:.0f}") for c in cells)),
        ]
    )


def _defaults_row(cell: Cell) -> list[str]:
    prove, strict = (cell["trainers"][gate] for gate in GATES)

    def both(key: str, form: str) -> str:
        return f"{form.format(prove[key])} / {form.format(strict[key])}"

    def kept(key: str) -> str:
        return f"{both(key, '{:.1%}')}: {met(prove[key] <= _MOST_IDLE_KEPT)}"

    return [
        str(cell["size"]),
        cell["noise"],
        kept("kept_alone"),
        kept("kept_among_others"),
        both("idle_runs_changed", "{:.0%}"),
        f"{both('score', '{:.3f}')}, {_lead(strict)}: {met(strict['lead'] >= 0)}",
        both("calls", "{:.0f}"),
    ]


def _figures(cell: Cell, key: str, form: str) -> list[str]:
    columns = (" / ".join(form.format(s[key]) for s in each) for each in cell["trainers"].values())
    return [str(cell["size"]), cell["noise"], *columns]


def _judge(cell: Cell, loss: Callable[[Summary, dict[str, Summary]], str | None]) -> str:
    losses = []
    for index, budget in enumerate(BUDGETS):
        peers = {name: each[index] for name, each in cell["trainers"].items()}
        if found := loss(peers.pop("prove"), peers):
            losses.append(f"at {budget}, {found}")
    verdict = "no target" if cell["size"] == _UNJUDGED_SIZE else met(not losses)
    return "; ".join([verdict, *losses])


def _lower_score(ours: Summary, peers: dict[str, Summary]) -> str | None:
    name = min(peers, key=lambda name: peers[name]["lead"])
    return f"{_lead(peers[name])} on {name}" if peers[name]["lead"] < 0 else None


def _more_useless(ours: Summary, peers: dict[str, Summary]) -> str | None:
    name = min(peers, key=lambda name: peers[name]["useless"])
    fewest = peers[name]["useless"]
    if ours["useless"] < fewest / 2:
        return None
    return f"{ours['useless']:.2f} to {fewest:.2f} for {name}"


def _lead(peer: Summary) -> str:
    return f"{peer['lead']:+.3f} ± {peer['error']:.3f}"


if __name__ == "__main__":
    print(table(measure("--quick" in sys.argv)))
