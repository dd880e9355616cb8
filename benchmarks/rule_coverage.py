"""What `skillopt coverage` costs beside one removal per rule, and how often it is wrong.

    python -m benchmarks.rule_coverage [--quick]

The target is simulated, and the search is the product's own. It was tuned on other seeds.
"""

import random
import sys
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.simulation.evaluator import FAIL, PASS, SimulatedEvaluator, case_named
from benchmarks.simulation.tables import markdown
from pytest_skillopt._coverage.search import find_guards
from pytest_skillopt._evaluator import RolloutSpec
from pytest_skillopt._suites.skill import Subject
from skillopt_graders import Grade

RULES = [f"- rule {number:02}" for number in range(34)]
SKILL = Subject("simulated", "\n".join(RULES))
SEEDS = range(3_000_000, 3_000_200)


class World(NamedTuple):
    cases: int = 12
    guarded: int = 2
    guards: int = 2
    """The cases that need each guarded rule."""
    rates: tuple[float, float] = (1, 0)
    """The chances of a pass with a case's rules, and without one."""
    coin_flips: int = 0
    """Further cases, which pass half the time under any skill."""
    deterministic: bool = False
    trials: int = 1


NOISY = World(cases=9, coin_flips=3, rates=(0.95, 0.05))
WORLDS = {
    "Deterministic": World(deterministic=True),
    "Deterministic, every case needs both rules": World(guards=12, deterministic=True),
    "Steady": World(),
    "Steady, 4 cases": World(cases=4),
    "Steady, 40 cases": World(cases=40),
    "Steady, every case needs both rules": World(guards=12),
    "Steady, 10 rules guarded": World(guarded=10, guards=1),
    "90% and 10%": World(rates=(0.9, 0.1)),
    "90% and 10%, one case for each rule": World(rates=(0.9, 0.1), guards=1),
    "80% and 20%": World(rates=(0.8, 0.2)),
    "80% and 20%, `trials: 3`": World(rates=(0.8, 0.2), trials=3),
    "95% and 50%": World(rates=(0.95, 0.5)),
    "95% and 5%, a quarter are coin flips": NOISY,
    "The same with 40 cases": NOISY._replace(cases=30, coin_flips=10),
    "Every case is a coin flip": World(cases=0, guarded=0, coin_flips=12),
}


def run(world: World, luck: random.Random) -> dict[str, float]:
    guarded, total = luck.sample(RULES, world.guarded), world.cases + world.coin_flips
    names = luck.sample([str(number) for number in range(total)], total)
    needs: dict[str, list[str]] = {name: [] for name in names[: world.cases]}
    for place in range(world.guarded * world.guards):
        needs[names[place % world.cases]].append(guarded[place // world.guards])

    def grade(draw: RolloutSpec) -> Grade:
        chance = 0.5
        if draw.case.id in needs:
            chance = world.rates[any(r not in draw.subject.text for r in needs[draw.case.id])]
        return PASS if luck.random() < chance else FAIL

    target = SimulatedEvaluator(grade, world.deterministic)
    found = find_guards(target, SKILL, list(map(case_named, sorted(names))), trials=world.trials)
    called = {rule.text for rule, cases in found.cases.items() if cases}
    return {
        "calls": target.calls / (total * len(RULES)),
        "any_wrong": bool(called - set(guarded)),
        "wrong": len(called - set(guarded)) / (len(RULES) - len(guarded)),
        "missed": len(set(guarded) - called) / max(1, len(guarded)),
        "unexplained": bool(found.unexplained),
    }


def measure(quick: bool = False) -> dict[str, Any]:
    seeds, rows = SEEDS[:2] if quick else SEEDS, {}
    for name, world in WORLDS.items():
        runs = [run(world, random.Random(seed)) for seed in seeds]
        rows[name] = {key: fmean(each[key] for each in runs) for key in runs[0]}
        rows[name]["most_calls"] = max(each["calls"] for each in runs)
    return {"runs": len(seeds), "rows": rows}


def table(result: dict[str, Any]) -> str:
    columns = {
        "calls": "Calls, of one removal per rule",
        "most_calls": "At worst",
        "wrong": "Wrongly guarded",
        "any_wrong": "Runs with any",
        "missed": "Guarded, but missed",
        "unexplained": "Runs with an unexplained case",
    }
    return markdown(
        [f"34 rules, 2 guarded, 12 cases, {result['runs']} runs", *columns.values()],
        *([name, *(f"{row[key]:.1%}" for key in columns)] for name, row in result["rows"].items()),
    )


if __name__ == "__main__":
    print(table(measure("--quick" in sys.argv)))
