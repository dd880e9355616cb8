"""The runs of a suite over time: listing them, and deleting old ones."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.places import near
from pytest_skillopt._reports import phrases
from pytest_skillopt._reports.folder import (
    REPORT,
    RUN_FILES,
    TRAINING_REPORT,
    read_report,
    runs_at_top,
)
from pytest_skillopt._reports.report import Report, total_cost
from pytest_skillopt._reports.runs import KEPT_PATTERN, is_kept_folder, kept_folder
from pytest_skillopt._reports.tables import aligned
from pytest_skillopt._reports.terminal import inert_line
from skillopt_graders.internal import lock


def runs_in(folder: Path) -> dict[Path, Report]:
    """Each run, oldest first and without its cases, by the path that names it to a command."""
    runs = {}
    for kept in filter(is_kept_folder, folder.glob(KEPT_PATTERN)):
        with suppress(InputError):
            runs[kept] = read_report(kept / REPORT, with_cases=False)
    for path, report in runs_at_top(folder).items():
        if all(report.started != other.started for other in runs.values()):
            runs[path] = report
    return dict(sorted(runs.items(), key=lambda run: run[1].started.timestamp()))


def table(folder: Path, runs: Mapping[Path, Report]) -> Iterator[str]:
    best = runs_at_top(folder).get(folder / TRAINING_REPORT)
    rows = [("started (UTC)", "mode", "verdict", "score", "cost", "run")]
    for path, report in runs.items():
        place = near(path) + " (current best)" * bool(best and best.started == report.started)
        started, cost = f"{report.started:%Y-%m-%d %H:%M}", total_cost(report.usage)
        rows.append(
            (started, report.mode, report.outcome, _score(report), phrases.dollars(cost), place)
        )
    return map(inert_line, aligned(rows))


def prune(folder: Path, before: float) -> int:
    """Delete the runs that started before a time, and return their number.

    The last run and the current training stay, as does a run that holds any file of the user's.
    """
    with lock(folder):
        current = {kept_folder(folder, report) for report in runs_at_top(folder).values()}
        old = [
            path
            for path, report in runs_in(folder).items()
            if report.started.timestamp() < before and path not in current
            if is_kept_folder(path) and not path.is_symlink()
            if all(each.name in RUN_FILES for each in path.iterdir())
        ]
        for path in old:
            shutil.rmtree(path)
    return len(old)


def _score(report: Report) -> str:
    """Before and after, in a mode that compares two versions."""
    if report.coverage:
        guarded = sum(rule.status == "guarded" for rule in report.coverage)
        return f"{guarded}/{len(report.coverage)} guarded"
    if report.training:
        split = "selection" if report.score("best", "test") is None else "test"
        scores: list[object] = [report.score(version, split) for version in ("seed", "best")]
    elif report.mode == "probe":
        split, scores = "selection", [report.score("seed", "selection")]
    else:
        versions = ("base", "head") if report.mode == "gate" else ("skill",)
        split, scores = "", [report.scores.get(version) for version in versions]
    shown = " -> ".join(f"{score:.2f}" for score in scores if isinstance(score, float))
    return f"{shown} ({split})" if shown and split else shown or phrases.score(None)
