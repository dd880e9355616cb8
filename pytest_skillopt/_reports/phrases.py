"""The wordings that every view shares."""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from pytest_skillopt._core.places import shell_word
from pytest_skillopt._core.text import count, listing, one_line
from pytest_skillopt._gate.min_score import ScoreCheck
from pytest_skillopt._reports.report import (
    Advice,
    CoverageDetails,
    Gating,
    Judging,
    NamedCriterion,
    Probing,
    Report,
    Training,
)
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.history import Step

UNCOUNTED = (
    "Model calls inside your program are not counted. "
    "A Python function can report them, as the `usage` of a Response."
)
HOW_TO_RETIRE = "If that is on purpose, add this to the suite's skillopt.yaml:"


def score(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "under $0.0001"
    return f"${cost:,.{4 if 0 < cost < 0.1 else 2}f}"


def age(then: datetime) -> str:
    minutes = (datetime.now(UTC) - then).total_seconds() / 60
    for unit, size in (("day", 1440), ("hour", 60)):
        if minutes >= 2 * size:
            return count(round(minutes / size), unit)
    return count(max(1, round(minutes)), "minute")


def step_outcome(step: Step) -> str:
    if step.decision:
        return f"{'accepted' if step.accepted else 'rejected'}, {step.decision}"
    if step.edits:
        return "waiting for the gate"
    if step.dropped:
        return "nothing kept"
    return "nothing to fix" if step.train_score == 1 and not step.calls else "nothing proposed"


def titled_steps(report: Report) -> list[tuple[str, Step, str]]:
    """Steps and slow updates in the order that they ran, each with its title and outcome."""
    slow = report.training.slow_updates if report.training else []
    titled = [(f"step {step.number}", step, step_outcome(step)) for step in report.steps]
    titled += [("slow update", step, step_outcome(step)) for step in slow]
    titled.sort(key=lambda entry: entry[1].number)
    if titled and report.verdict == "incomplete" and titled[-1][2] == "nothing proposed":
        titled[-1] = (*titled[-1][:2], "nothing proposed before the run stopped")
    return titled


def edited_file(edit: Edit, training: Training | None) -> str:
    """Empty for the main prompt, if that is all that was trained."""
    if training is None:
        return ""
    file = edit.file or training.main_file
    return file if len(training.trained_files) > 1 or file != training.main_file else ""


def file_flags(report: Report) -> dict[str, list[str]]:
    """By its path in the diff, whether a trained file is `new` or `code`."""
    files = report.training.files if report.training else {}
    return {
        file.path or name: ["new"] * file.created + ["code"] * file.code
        for name, file in files.items()
    }


def changed_code(report: Report) -> str:
    paths = [path for path, flags in file_flags(report).items() if "code" in flags]
    advice = "A model wrote it, and once adopted it runs with your rights, so read the diff first."
    return f"Training changed code: {listing(paths)}. {advice}" if paths else ""


def edit_text(edit: Edit, training: Training | None, limit: int = 160) -> str:
    content, target = one_line(edit.content, limit), one_line(edit.target, 60)
    wordings = {
        "insert_after": f'insert after "{target}": {content}',
        "replace": f'replace "{target}" with: {content}',
        "delete": f'delete "{target}"',
    }
    if edit.op == "create":
        return f"create {one_line(edit.file)}: {content}"
    text = wordings.get(edit.op, f"{one_line(edit.op, 20)}: {content}")
    return f"in {one_line(file)}, {text}" if (file := edited_file(edit, training)) else text


def sensitivity(report: Report) -> str:
    """The size of decline that a gate could have seen, unless the summary gives it."""
    sentence = str(report.gate.sensitivity or "") if report.gate else ""
    return "" if sentence in report.summary else sentence


def min_score(check: ScoreCheck) -> str:
    result = "within noise of it" if check.score < check.min_score else "reached"
    result = "missed" if check.below else result
    return f"{result}, with {check.score:.2f} on {count(check.draws, 'draw')}"


def without_diff(changed: Iterable[str], paths: Collection[str]) -> list[str]:
    """The changes that no diff shows, such as the target's. A name may be from a skill's folder."""
    return [name for name in changed if not any(f"/{path}".endswith(f"/{name}") for path in paths)]


def gate_lists(gate: Gating) -> dict[str, list[str]]:
    changes, regraded = gate.changes, set(gate.changes.regraded)
    lists = {
        "changed expectations, which the base fails and the head passes": gate.changed_expectations,
        "changed at first, but new draws did not confirm it": gate.noisy,
        "fail on both sides, so they cannot show a regression": gate.failing_on_both,
        "cases removed by this change": changes.removed,
        "graders altered": changes.regraded,
        "settings altered": changes.settings,
        "cases altered": [name for name in changes.altered if name not in regraded],
        "new cases": changes.new,
    }
    return {title: names for title, names in lists.items() if names}


def takers(report: Report) -> dict[str, list[str]]:
    """The trigger cases, by the skills that the agent loaded for them."""
    cases, found = {case.id for case in report.cases}, dict[str, dict[str, None]]()
    for each in report.rollouts:
        if each.version == report.subject and each.case in cases and each.skills is not None:
            found.setdefault(" and ".join(each.skills) or "no skill", {})[each.case] = None
    return {f"taken by {name}": list(found[name]) for name in sorted(found)}


def advice(advice: Advice) -> str:
    return (
        f"{advice.action.replace('_', ' ')} ({advice.reason}). Its name and description take about "
        f"{count(advice.description_tokens, 'token')}, and its body {advice.body_tokens:,}."
    )


def judge_findings(judging: Judging) -> dict[str, dict[str, list[NamedCriterion]]]:
    """By kind, and then by criterion, since cases often share one."""
    kinds = {
        "passes an empty reply": judging.pass_empty,
        "the judge disagrees with itself": judging.inconsistent,
        "passes with no skill": judging.pass_without_skill,
    }
    grouped: dict[str, dict[str, list[NamedCriterion]]] = {}
    for kind, findings in kinds.items():
        for each in findings:
            grouped.setdefault(kind, {}).setdefault(each.criterion, []).append(each)
    return grouped


def judge_sentences(report: Report, judging: Judging) -> list[str]:
    said = []
    if judging.checked:
        cases = f"{len(judging.checked):,} of {count(judging.judged_cases, 'rubric case')}"
        found = "" if judge_findings(judging) else ", and nothing was found"
        said.append(f"The judge was checked on {cases}{found}.")
    if judging.agreement:
        said.append(f"Of your marks that were picked at random, it agrees on {judging.agreement}.")
    elif judging.checked:
        command = show_command(report).replace("show", "review", 1)
        said.append(f"To see how often you agree with it, run `{command}`.")
    if judging.overruled:
        said.append(f"Your marks reversed {count(judging.overruled, 'verdict')} in this run.")
    return said


def verdict_reason(verdict: Mapping[str, Any]) -> str:
    if verdict["passed"] != verdict["judged"]:
        return f"Your mark overrules the judge, who said: {verdict['reason']}"
    return str(verdict["reason"]) + " (Your mark agrees.)" * bool(verdict["marked"])


def probe_lists(probe: Probing) -> dict[str, list[str]]:
    lists = {
        "pass with no skill at all": probe.pass_without_skill,
        "tasks that contain their own answer": probe.give_away,
    }
    return {title: names for title, names in lists.items() if names}


def coverage_lists(details: CoverageDetails) -> dict[str, list[str]]:
    title = "fail with the whole skill, so they guard nothing"
    return {title: details.failing} if details.failing else {}


def show_command(report: Report) -> str:
    """The start of a `skillopt show` command, to be run in the rootdir."""
    return f"skillopt show {shell_word('./' * report.run.startswith('-') + report.run)}"
