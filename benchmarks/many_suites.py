"""The same cases as many small suites and as one large suite, in every mode, from start to exit.

The service is simulated, and passes half of the cases. The optimizer proposes nothing. Each suite
trains with its own optimizer calls, so their number differs, and time per call is given too.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.service import Measured, Service, quickest, simulated_service
from benchmarks.simulation.tables import judged, markdown

SMALL = 4
AS_QUICK = 1.1
SPLIT = "--skillopt-set=split=2:1:1"
"""By default a large suite keeps most of its cases for the test split, which a probe never runs."""
MODES = {
    "test": ["--skillopt", "--skillopt-set=min_score=0.5"],
    "probe": ["--skillopt-probe", SPLIT],
    "gate": ["--skillopt-gate", "--skillopt-base=HEAD"],
    "train": ["--skillopt-train", SPLIT],
}


def _project(service: Service, name: str, suites: int, size: int) -> Path:
    """A repository in which every skill has changed since the last commit."""
    project = service.folder / name
    for index in range(suites):
        service.suite(f"{name}/skill-{index}", range(index * size, (index + 1) * size))
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    env = {"PATH": os.environ["PATH"], "HOME": str(service.folder)}
    for command in (["init"], ["add", "."], ["commit", "-m", "Add the skills"]):
        subprocess.run([*git, *command], cwd=project, env=env, check=True, capture_output=True)
    for path in project.glob("*/SKILL.md"):
        path.write_text(f"{path.read_text()}\nReply with the queue alone.\n")
    return project


def _both(service: Service, mode: str, suites: int, repeats: int) -> list[Measured]:
    shapes: dict[tuple[int, int], list[Measured]] = {(1, suites * SMALL): [], (suites, SMALL): []}
    for repeat in range(repeats):
        for shape, runs in shapes.items():
            project = _project(service, f"{mode}-{shape[0]}-{repeat}", *shape)
            runs.append(service.pytest(project, *MODES[mode]))
    return [quickest(runs, runs[0].calls) for runs in shapes.values()]


def measure(quick: bool = False) -> dict[str, Any]:
    suites, repeats = (5, 1) if quick else (50, 2)
    with simulated_service() as service:
        modes = {mode: _both(service, mode, suites, repeats) for mode in MODES}
    return {"suites": suites, "modes": modes}


def table(result: dict[str, Any]) -> str:
    def row(mode: str, one: Measured, many: Measured) -> list[str]:
        ratio = many.seconds / one.seconds
        ratios = [f"{ratio:.2f}", f"{ratio * one.calls / many.calls:.2f}"]
        runs = [f"{run.seconds:.1f} s, {run.calls} calls" for run in (one, many)]
        return [mode, *runs, *ratios, judged([ratio], "{:g}", at_most=AS_QUICK)]

    suites = result["suites"]
    shapes = [f"One suite of {suites * SMALL}", f"{suites} suites of {SMALL}"]
    return markdown(
        ["8 workers", *shapes, "Ratio", "Ratio per call", "Target for the ratio"],
        *(row(mode, *runs) for mode, runs in result["modes"].items()),
    )


if __name__ == "__main__":
    print(table(measure("--quick" in sys.argv)))
