"""The data from which the page's script draws the grid of cases by skill version."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pytest_skillopt._core.text import printable
from pytest_skillopt._reports.phrases import show_command, verdict_reason
from pytest_skillopt._reports.report import Report, RolloutRecord


def grid_of(report: Report) -> dict[str, Any]:
    """`before` is the version that the report's subject is set beside."""
    before = next((version.id for version in report.versions if version.id != report.subject), None)
    # These two come first, so that other candidates cannot push them off the screen.
    versions = sorted(report.versions, key=lambda each: each.id not in (before, report.subject))
    return {
        "versions": [version.model_dump() for version in versions],
        "subject": report.subject,
        "before": None if report.training and not report.training.diff else before,
        "unscored": "… waiting" if report.paused else "! error",
        "command": printable(show_command(report)),
    }


def rows_of(report: Report) -> Iterator[dict[str, Any]]:
    rollouts = defaultdict(list)
    for rollout in report.rollouts:
        rollouts[rollout.case].append(rollout)
    results = {case.id: case for case in report.cases}
    splits = {name: split for split, names in report.splits.items() for name in names}
    findings = _findings(report)
    for name in dict.fromkeys([*results, *rollouts]):
        result = results.get(name)
        yield _filled(
            id=printable(name),
            type=printable((result or rollouts[name][0]).task_type),
            split=splits.get(name),
            finding=findings.get(name),
            task=printable(report.tasks.get(name, "")),
            error=printable(result.detail) if result and result.status == "error" else "",
            rollouts=[_rollout(rollout) for rollout in rollouts[name]],
        )


def _findings(report: Report) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    if gate := report.gate:
        found = {
            "new": gate.changes.new,
            "altered": gate.changes.altered,
            "new expectation": gate.changed_expectations,
            "noise": gate.noisy,
            "fixed": [flip.case for flip in gate.fixed],
            "broke": [flip.case for flip in gate.broke],
            "retired": list(gate.retired),
        }
    return {name: finding for finding, names in found.items() for name in names}


def _rollout(record: RolloutRecord) -> dict[str, Any]:
    return _filled(
        version=record.version,
        trial=record.trial,
        hard=record.hard,
        soft=record.soft,
        reply=printable(record.reply),
        detail=printable(record.detail),
        parts=[(printable(name), passed) for name, passed in record.parts.items()],
        verdicts=[
            (printable(each["criterion"]), each["passed"], printable(verdict_reason(each)))
            for each in record.verdicts
        ],
        stop=None if record.stop == "complete" else record.stop.replace("_", " "),
        tools=list(map(printable, record.tool_calls)),
        files=list(map(printable, record.files)),
        conversation=[(m["role"], printable(m["text"]), m["turn"]) for m in record.conversation],
        failed=record.failed_turns,
        skills=None if record.skills is None else [*map(printable, record.skills or ["none"])],
        stored=bool(record.calls),
    )


def _filled(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, "", [])}
