"""The end of a run that pytest had no part in: each failure, the summaries and the exit code."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_skillopt._cli.terminal import Terminal
from pytest_skillopt._core.places import near
from pytest_skillopt._core.text import listing
from pytest_skillopt._library.execution import Execution
from pytest_skillopt._library.outcomes import (
    Outcome,
    case_name,
    has_verdict,
    outcome_of,
    verdict_file,
    verdict_outcome,
)
from pytest_skillopt._library.summary import write_summary
from pytest_skillopt._modes.mode import Mode
from pytest_skillopt._reports.terminal import inert_line
from pytest_skillopt._suites.suite import suite_name


@dataclass(frozen=True)
class _Result:
    node_id: str
    """What pytest would call it."""
    place: str
    outcome: Outcome


def show_results(
    terminal: Terminal,
    execution: Execution,
    interrupted: bool = False,
    unprobed: Sequence[Path] = (),
) -> int:
    modes = [] if interrupted else execution.modes
    results = [result for mode in modes for result in _results(mode)]
    errors = [each for each in results if each.outcome.kind == "error"]
    failures = [each for each in results if each.outcome.kind == "failed"]
    _show(terminal, "ERRORS", errors)
    _show(terminal, "FAILURES", failures)
    write_summary(terminal, execution.reports, execution.options, unprobed)
    if interrupted:
        return 1
    if errors or failures:
        terminal.write_sep("=", "short test summary info")
    for each in (*failures, *errors):
        first_line = each.outcome.message.partition("\n")[0]
        terminal.write_line(
            inert_line(f"{each.outcome.kind.upper()} {each.node_id} - {first_line}")
        )
    terminal.write_totals(Counter(each.outcome.kind for each in results))
    with suppress(OSError, ValueError):
        _note_for_last_failed(execution.options.root, results, [*failures, *errors])
    return int(bool(errors or failures) or not all(report.ok for report in execution.reports))


def _results(mode: Mode) -> Iterator[_Result]:
    suite = mode.suite
    judged_whole = has_verdict(mode.name, suite)
    for case in mode.cases():
        node_id = f"{suite_name(suite.root, case.source)}::{case_name(case)}"
        outcome = outcome_of(mode.job.results.get(case.id, []), miss_is_expected=judged_whole)
        yield _Result(node_id, f"{near(case.source)}:{case.line or 1}", outcome)
    if judged_whole:
        node_id = f"{verdict_file(suite)}::verdict"
        yield _Result(node_id, near(suite.skill_path), verdict_outcome(mode.report))


def _show(terminal: Terminal, title: str, results: Sequence[_Result]) -> None:
    """An error that many cases share, such as a bad key, is shown once."""
    by_message: dict[str, list[_Result]] = {}
    for each in results:
        by_message.setdefault(each.outcome.message, []).append(each)
    if results:
        terminal.write_sep("=", title)
    for message, alike in by_message.items():
        names = listing((each.node_id.partition("::")[2] for each in alike), 4)
        terminal.write_sep("_", inert_line(f"{names} ({alike[0].place})"), red=True, bold=True)
        terminal.write_line(message)


def _note_for_last_failed(root: Path, results: Sequence[_Result], bad: Sequence[_Result]) -> None:
    """`--lf` goes to pytest, which reads its cache to learn what failed in this run."""
    cache = root / ".pytest_cache"
    file = cache / "v/cache/lastfailed"
    before = dict(json.loads(file.read_bytes())) if file.exists() else {}
    ran = {each.node_id for each in results}
    now = dict.fromkeys([*(before.keys() - ran), *(each.node_id for each in bad)], True)
    if now != before:
        file.parent.mkdir(parents=True, exist_ok=True)
        if not (cache / ".gitignore").exists():
            (cache / ".gitignore").write_text("*\n")
        file.write_text(json.dumps(now, indent=2, sort_keys=True))
