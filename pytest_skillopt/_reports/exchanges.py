"""From a report to the stored calls behind it, and from those to files that are safe to write."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import PurePosixPath

from pytest_skillopt._core.errors import InputError, Problem, did_you_mean
from pytest_skillopt._core.files import File
from pytest_skillopt._core.redaction import redact, redact_all
from pytest_skillopt._core.text import listing, printable, redacted
from pytest_skillopt._reports.phrases import verdict_reason
from pytest_skillopt._reports.report import Report, RolloutRecord
from pytest_skillopt._reports.terminal import inert_line, labelled
from pytest_skillopt._rollouts.store import StoredCall

_NAME_BYTES = 200
_SHORTEST_DIGEST = 4
_CASES_LISTED = 8


def find_rollout(
    report: Report, case: str, version: str | None, trial: int | None
) -> RolloutRecord:
    """By default, the first trial under the version that the verdict is about."""
    found = [r for r in report.rollouts if case in (r.case, printable(r.case))]
    if not found:
        known = dict.fromkeys(r.case for r in report.rollouts)
        fix = did_you_mean(case, known) if known else "let a run finish first"
        if fix.startswith("use one of") and len(known) > _CASES_LISTED:
            fix = f"use one of {listing(known, _CASES_LISTED)}"
        raise InputError(Problem("--case", f"this run has no rollout of {case!r}", fix))

    labels = {each.id: each.label for each in report.versions}
    if version is None:
        ran = [r.version for r in found]
        wanted = next((id for id in (report.subject, *labels) if id in ran), ran[0])
    elif version == "best" and report.training:
        wanted = report.training.best
    else:
        wanted = next((id for id, label in labels.items() if label == version), version)
    chosen = [r for r in found if r.version.startswith(wanted) and len(wanted) >= _SHORTEST_DIGEST]
    if not chosen:
        names = dict.fromkeys(repr(labels.get(r.version, r.version)) for r in found)
        cause = f"{case} did not run under {version!r}"
        raise InputError(Problem("--version", cause, f"use one of {listing(names)}"))

    if drawn := [r for r in chosen if trial in (None, r.trial)]:
        return min(drawn, key=lambda rollout: rollout.trial)
    trials = listing(str(r.trial) for r in chosen)
    raise InputError(Problem("--trial", f"{case} has no trial {trial}", f"use one of {trials}"))


def describe(report: Report, rollout: RolloutRecord) -> str:
    label = next((v.label for v in report.versions if v.id == rollout.version), rollout.version)
    outcome = {None: "error", 0: "failed", 1: "passed"}[rollout.hard]
    return f"case {rollout.case} ({label}, trial {rollout.trial}, {outcome})"


def verdict_lines(rollout: RolloutRecord) -> Iterator[str]:
    for verdict in rollout.verdicts:
        yield inert_line(f"{'met' if verdict['passed'] else 'not met'}: {verdict['criterion']}")
        yield labelled("reason:", redacted(verdict_reason(verdict)), "    ")


def keys_of_step(report: Report, number: int) -> list[str]:
    """With those of the slow update that followed it."""
    slow = report.training.slow_updates if report.training else []
    if not (steps := [step for step in (*report.steps, *slow) if step.number == number]):
        fix = f"use 1 to {len(report.steps)}" if report.steps else "name a training's folder"
        raise InputError(Problem("--step", f"this run has no step {number}", fix))
    return [key for step in steps for key in step.calls]


def files_of(calls: Sequence[StoredCall]) -> dict[str, File]:
    """Several calls get a numbered folder each. No file is executable."""
    files: dict[str, File] = {}
    for number, call in enumerate(calls, 1):
        folder = f"{number:02}-{_safe_name(call.purpose)}/" if len(calls) > 1 else ""
        response = call.response
        texts = {"system.md": call.system, "prompt.md": call.prompt, "reply.md": response.text}
        if response.tool_calls:
            tools = redact_all([asdict(tool) for tool in response.tool_calls])
            texts["tool_calls.json"] = json.dumps(tools, indent=1, default=str)
        if call.messages[1:]:
            sent = redact_all([message.to_dict(whole_images=False) for message in call.messages])
            texts["messages.json"] = json.dumps(sent, indent=1, ensure_ascii=False, default=str)
        images = (image for message in call.messages for image in message.images)
        files |= {f"{folder}image-{n}{i.suffix}": File(i.data) for n, i in enumerate(images, 1)}
        if not call.system:
            del texts["system.md"]
        files |= {folder + name: File(redacted(text).encode()) for name, text in texts.items()}
        workspace = _workspace(response._workspace_after(call.files))
        files |= {f"{folder}workspace/{name}": file for name, file in workspace.items()}
    return files


def _workspace(files: Mapping[str, File]) -> dict[str, File]:
    safe: dict[str, File] = {}
    places = {PurePosixPath(): PurePosixPath()}
    taken: set[str] = set()
    for name, file in files.items():
        path = PurePosixPath(name.lstrip("/"))
        for part in (*reversed(path.parents), path):
            if part not in places:
                place = places[part.parent] / _safe_name(part.name)
                while str(place).casefold() in taken:
                    place = place.with_name(f"_{place.name}")
                places[part] = place
                taken.add(str(place).casefold())
        text = redact(file.data.decode(errors="surrogateescape"))
        safe[str(places[path])] = File(text.encode(errors="surrogateescape"))
    return safe


def _safe_name(name: str) -> str:
    """An agent chose it. A `.git` of its making could run commands for whoever enters."""
    name = re.sub(r"[^\w.+@, -]|^-", "_", redact(name))
    name = name.encode()[-_NAME_BYTES:].decode(errors="ignore")
    return f"_{name}" if name.lower() in ("", ".", "..", ".git") else name
