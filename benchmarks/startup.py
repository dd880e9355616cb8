"""How much later pytest starts, in a project that does not use the plugin, once it is installed.

    python -m benchmarks.startup

The wheel is measured, not the checkout: pytest reads the file list of every plugin's distribution,
to rewrite its asserts. The runs take turns, and each ratio is the median over the rounds.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import pytest

from benchmarks.simulation.tables import judged, markdown

CHECKOUT = Path(__file__).resolve().parents[1]
ROWS = {
    "bare": "pytest alone",
    "again": "The same again, to show the noise",
    "off": "Installed, but off (`-p no:skillopt`): pytest's own reading of it",
    "plugin": "With the plugin",
    "anyio": "With anyio's plugin too, which the Anthropic SDK brings",
}


def _install(target: Path, *what: str) -> Path:
    command = [sys.executable, "-m", "pip", "install", "-q", "--target", str(target), *what]
    subprocess.run(command, check=True, capture_output=True)
    return target


def _run(project: Path, folders: list[Path], off: bool) -> tuple[float, float]:
    """Wall and CPU seconds. `-S` hides this environment's own packages."""
    env = {"HOME": str(project), "PYTHONPATH": os.pathsep.join(map(str, folders))}
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-S", "-m", "pytest", *["-pno:skillopt"] * off]
    done = subprocess.run(command, cwd=project, env=env, check=True, capture_output=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert (b"skillopt-" in done.stdout) == (len(folders) > 1 and not off), done.stdout
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(quick: bool = False) -> dict[str, Any]:
    rounds = 3 if quick else 60
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        bare = _install(top / "pytest", f"pytest=={pytest.__version__}")
        plugin = _install(top / "plugin", "--no-deps", "--no-build-isolation", str(CHECKOUT))
        sides = {"bare": [bare], "again": [bare], "off": [bare, plugin], "plugin": [bare, plugin]}
        sides["anyio"] = [bare, plugin, _install(top / "anyio", "anyio")]
        (project := top / "project").mkdir()
        (project / "test_it.py").write_text("def test_it(): pass")
        _filling_the_caches, *times = (
            {side: _run(project, sides[side], off=side == "off") for side in sides}
            for _ in range(1 + rounds)
        )
    result: dict[str, Any] = {"rounds": rounds}
    for side in sides:
        result[side] = {
            "seconds": median(each[side][0] for each in times),
            "wall": median(each[side][0] / each["bare"][0] for each in times) - 1,
            "cpu": median(each[side][1] / each["bare"][1] for each in times) - 1,
        }
    return result


def table(result: dict[str, Any]) -> str:
    def row(side: str) -> list[str]:
        seconds, wall, cpu = (result[side][key] for key in ("seconds", "wall", "cpu"))
        target = judged([wall], "{:.0%}", at_most=0.03 if side == "plugin" else None)
        return [ROWS[side], f"{seconds * 1000:.0f} ms", f"{wall:+.1%}", f"{cpu:+.1%}", target]

    header = [f"One empty test, {result['rounds']} rounds", "Time", "Slower", "In CPU", "Target"]
    return markdown(header, *map(row, ROWS))


if __name__ == "__main__":
    print(table(measure(quick="--quick" in sys.argv)))
