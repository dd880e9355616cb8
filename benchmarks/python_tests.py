"""Python tests of two dependent calls each, beside the ideal time. The service is simulated.

    python -m benchmarks.python_tests

The clock runs from the first test to the last, so imports and collection are left out.
"""

import json
import os
import subprocess
import sys
import tempfile
from math import ceil
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.simulation.tables import judged, markdown

SECONDS = 0.2
CONFTEST = f"""
import json, time, pytest
from pytest_skillopt import Backend, Response

calls = []

class Slow(Backend):
    def complete(self, request):
        calls.append(request)
        time.sleep({SECONDS})
        return Response(request.prompt + "!")

def pytest_skillopt_backends():
    return {{"slow": Slow}}

@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    start, cpu = time.perf_counter(), time.process_time()
    yield
    spent = {{"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}}
    (session.path / "spent.json").write_text(json.dumps(spent | {{"calls": len(calls)}}))
"""
TESTS = """
import pytest

@pytest.mark.skill
@pytest.mark.usefixtures(*{fixtures})
@pytest.mark.parametrize("task", [str(number) for number in range({tests})])
def test_two_calls(agent, task):
    assert agent(agent(task).text).text == task + "!!"
"""
FIXTURES = {"With `agent` alone": ["agent"], "With two more fixtures": ["monkeypatch", "tmp_path"]}


def _run(tests: int, workers: int, fixtures: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {"pytest.ini": "", "SKILL.md": "# Echo", "conftest.py": CONFTEST}
        files["test_it.py"] = TESTS.format(tests=tests, fixtures=fixtures)
        for file, text in files.items():
            (folder / file).write_text(text)
        command = [sys.executable, "-m", "pytest", "-p", "pytest_skillopt.plugin", "--skillopt"]
        command += ["--skillopt-target=slow", f"--skillopt-workers={workers}"]
        env = {"PATH": os.defpath, "HOME": name, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return json.loads((folder / "spent.json").read_text())


def measure(quick: bool = False) -> dict[str, Any]:
    tests, workers, repeats = (16, 8, 1) if quick else (64, 32, 5)
    result: dict[str, Any] = {"tests": tests, "workers": workers, "repeats": repeats}
    for label, fixtures in FIXTURES.items():
        runs = [_run(tests, workers, fixtures) for _ in range(repeats)]
        result[label] = {name: median(run[name] for run in runs) for name in runs[0]}
    return result


def table(result: dict[str, Any]) -> str:
    ideal = ceil(2 * result["tests"] / result["workers"]) * SECONDS

    def row(label: str) -> list[str]:
        run = result[label]
        times = (f"{seconds:.2f} s" for seconds in (ideal, run["seconds"], run["cpu"]))
        ratio = run["seconds"] / ideal
        target = judged([ratio], "{}", at_most=1.5)
        return [label, f"{run['calls']:.0f}", *times, f"{ratio:.2f}", target]

    work = "{tests} tests of two 200 ms calls, {workers} in flight, median of {repeats}"
    header = [work.format(**result), "Calls", "Ideal", "Taken", "CPU", "Ratio", "Target"]
    return markdown(header, *map(row, FIXTURES))


if __name__ == "__main__":
    print(table(measure(quick="--quick" in sys.argv)))
