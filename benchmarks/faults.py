"""The fault campaign: training, the gate and Sleep, as real processes, under seeded faults.

    python -m benchmarks.faults [--quick] [--runs N] [--seed N] [--jobs N]

The models are simulated, on loopback. `tests/support/campaign` holds the method. Linux only.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.simulation.tables import markdown, met

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.campaign.faults import KINDS
from support.campaign.invariants import INVARIANTS
from support.campaign.launcher import Launcher
from support.campaign.scenarios import SCENARIOS
from support.campaign.trials import Ground, Trial, schedule

RUNS = 200
QUICK_RUNS = 12


def _trials(name: str, plan: list[tuple[str, str, int]]) -> list[Trial]:
    trials = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        ground = stack.enter_context(Ground(name, folder, stack.enter_context(Launcher())))
        for kind, seed in (entry[1:] for entry in plan if entry[0] == name):
            trials.append(trial := ground.trial(ground.draw(kind, seed)))
            if trial.findings:
                print(trial, trial.output, sep="\n", file=sys.stderr)
    return trials


def measure(
    quick: bool = False, runs: int = RUNS, seed: int = 0, jobs: int | None = None
) -> dict[str, Any]:
    plan = schedule(QUICK_RUNS if quick else runs, seed)
    with ThreadPoolExecutor(jobs or os.cpu_count()) as pool:
        trials = [t for each in pool.map(lambda n: _trials(n, plan), SCENARIOS) for t in each]

    def totals(kind: str) -> dict[str, int]:
        own = [trial for trial in trials if trial.fault.kind == kind]
        sums = {key: sum(getattr(t, key) for t in own) for key in ("hit", "stopped", "paid_twice")}
        return {"runs": len(own), **sums, "broken": sum(bool(t.findings) for t in own)}

    return {
        "runs": len(trials),
        "kinds": {kind: totals(kind) for kind in KINDS},
        "broken": {name: sum(name in dict(t.findings) for t in trials) for name in INVARIANTS},
    }


def table(result: dict[str, Any]) -> str:
    invariants = markdown(
        ["Invariant", f"Runs that broke it, of {result['runs']}", "Target"],
        *([name, str(runs), f"0: {met(not runs)}"] for name, runs in result["broken"].items()),
    )
    kinds = markdown(
        ["Fault", "Runs", "It came about", "It stopped the run", "Calls paid twice", "Broken"],
        *([kind, *map(str, totals.values())] for kind, totals in result["kinds"].items()),
    )
    return f"{invariants}\n\n{kinds}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--seed", type=int, default=0, help="the first run's")
    parser.add_argument("--jobs", type=int, help="scenarios at once")
    result = measure(**vars(parser.parse_args()))
    print(table(result))
    sys.exit(any(result["broken"].values()))
