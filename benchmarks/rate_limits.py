"""Too many workers for a service that allows 8 calls at once, beside just enough of them.

The service is simulated. It answers a ninth call with a 429 and no `retry-after`.
"""

import sys
from typing import Any

from benchmarks.service import passing, quickest, simulated_service
from benchmarks.simulation.tables import judged, markdown

ALLOWED, TOO_MANY = 8, 64


def measure(quick: bool = False) -> dict[str, Any]:
    """A run with an error does not exit with 0, which ends the benchmark."""
    cases, repeats = (80, 1) if quick else (400, 3)
    runs: dict[int, list[Any]] = {ALLOWED: [], TOO_MANY: []}
    with simulated_service(allows=ALLOWED) as service:
        for repeat in range(repeats):
            for workers, own in runs.items():
                project = service.suite(f"{workers}-{repeat}", passing(cases))
                own.append(service.pytest(project, "--skillopt", f"--skillopt-workers={workers}"))
    return {"cases": cases, "runs": {n: quickest(own, cases) for n, own in runs.items()}}


def table(result: dict[str, Any]) -> str:
    def row(workers: int) -> list[str]:
        run = result["runs"][workers]
        ratio = run.seconds / result["runs"][ALLOWED].seconds
        target = judged([ratio], "{:g}", at_most=1.3) if workers == TOO_MANY else ""
        return [
            f"{workers} workers",
            f"{run.seconds:.1f} s",
            f"{run.refused}",
            f"{ratio:.2f}",
            target,
        ]

    header = [f"{result['cases']} cases, no errors", "Time", "429s", "Ratio", "Target"]
    return markdown(header, row(ALLOWED), row(TOO_MANY))


if __name__ == "__main__":
    print(table(measure("--quick" in sys.argv)))
