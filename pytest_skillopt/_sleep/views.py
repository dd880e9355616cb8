"""Sleep's results as lines of plain text, short enough for one screen."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from pytest_skillopt._core.places import command_line
from pytest_skillopt._core.text import count, one_line
from pytest_skillopt._sleep.night_report import AcceptedEdit, Cost, NightReport, TrainedFile
from pytest_skillopt._sleep.redactor import REDACTION_IS_OFF
from pytest_skillopt._sleep.state import Outcome, State
from pytest_skillopt._sleep.tasks import Task
from pytest_skillopt._sleep.transcripts.harvest import Harvest

NIGHTS_SHOWN = 10
HEADLINES: dict[Outcome, str] = {
    "proposed": "a proposal",
    "nothing_learned": "nothing was learned, so nothing is staged",
    "no_tasks": "no new corrections to learn from",
    "too_few_tasks": "too few tasks to hold any out, so nothing was trained",
    "planned": "mock calls no model, so this is only what a real night would do",
    "paused": "paused for a handoff answer",
    "failed": "the night did not finish, so its transcripts wait for the next",
}


def command(verb: str, project: Path | str) -> str:
    return command_line(["skillopt", "sleep", verb, "--project", str(project)])


def no_transcripts(harvest: Harvest) -> str:
    config = harvest.config
    homes = ", ".join(str(config.home_of(agent)) for agent in config.sources)
    return f"No new transcripts of this project in {homes}; see --source and --lookback-hours."


def morning_lines(report: NightReport) -> list[str]:
    headline = HEADLINES[report.outcome]
    if report.outcome == "proposed":
        done = "adopted" if report.adopted else "proposed"
        headline = f"{count(report.line_count, 'edit')} {done}"
    sizes = {name: len(ids) for name, ids in report.splits.items() if ids}
    lines = [f"Sleep on {report.project}: {headline}"]
    lines += [REDACTION_IS_OFF] * (not report.redacted)
    lines += [f"Error: {report.error}"] * bool(report.error)
    lines += [f"Waiting: {report.waiting}"] * bool(report.waiting)
    for file in [file for file in report.files if file.lines or file.withheld] or report.files:
        lines += ["", *_file_lines(file, report.project, file.sizes or sizes)]
    lines.append("")
    if report.transcripts or report.skipped:
        lines.append(f"Read:  {_read(report.transcripts, report.skipped)}")
    if sizes:
        held_out = sum(sizes.values()) - sizes.get("train", 0)
        lines.append(f"Tasks: {sizes.get('train', 0)} to train on, {held_out} held out")
    lines += [f"Cut:   {'; '.join(report.cut)}"] * bool(report.cut)
    if report.outcome == "planned" and report.planned:
        lines.append(f"Plan:  {_cost(report.planned, report.max_tokens)}")
    elif report.cost.calls or report.cost.reused:
        lines.append(f"Cost:  {_cost(report.cost, report.max_tokens)}, on {report.backend}")
    lines += [f"Note:  {note}" for note in report.notes]
    return [*lines, *_next_step(report)]


def _next_step(report: NightReport) -> list[str]:
    if report.outcome == "planned":
        return ["Next:  give --backend claude, codex, copilot or a model spec"]
    if report.outcome == "paused":
        return ["Next:  write each answer, then run the same command again"]
    if report.dry_run:
        return ["This was a dry run: nothing is staged."]
    if report.outcome != "proposed":
        return [f"Files: {report.folder}"] * bool(report.files or report.error)
    if report.adopted:
        return [f"Files: {report.folder}", f"Undo:  {command('undo', report.project)}"]
    lines = [f"Files: {report.folder}", f"Adopt: {command('adopt', report.project)}"]
    if offered := sum(file.offered_cases for file in report.files):
        lines.append(
            f"Cases: add --with-cases to keep {count(offered, 'task')} as tests beside the skill"
        )
    return lines


def _file_lines(file: TrainedFile, project: str, sizes: Mapping[str, int]) -> list[str]:
    def passing(split: str) -> str:
        scores = [file.scores.get(side, {}).get(split) for side in ("seed", "best")]
        passed = [str(round(score * sizes[split])) for score in scores if score is not None]
        return f"{' -> '.join(passed if file.lines else passed[:1]) or '?'} of {sizes[split]}"

    head = f"{file.path.removeprefix(project + '/')}: held-out tasks passing {passing('selection')}"
    head += f", test tasks {passing('test')}" if file.lines and "test" in sizes else ""
    head += f"; {count(file.turned_down, 'edit')} turned down" if file.turned_down else ""
    edits = [text for line in file.lines for text in _edit_lines(line)]
    edits += [f"  Not proposed: {file.withheld}"] * bool(file.withheld)
    suite = [f"  No worse on its own suite of {count(file.suite_cases, 'case')}."] * bool(
        file.suite_cases
    )
    return [head, *edits, *_quoted("now fails", file.broke), *suite]


def _edit_lines(line: AcceptedEdit) -> list[str]:
    return [
        *(f"  - {text}" for text in line.removed.splitlines()),
        *(f"  + {text}" for text in line.added.splitlines()),
        *_quoted("you said", line.corrections),
        *_quoted("now passes", line.fixed),
    ]


def _quoted(label: str, texts: Sequence[str]) -> list[str]:
    more = f" (and {len(texts) - 1} more)" if len(texts) > 1 else ""
    return [f"      {label + ':':<11} {one_line(text, 64)}{more}" for text in texts[:1]]


def _read(transcripts: int, skipped: Mapping[str, int]) -> str:
    counts = ", ".join(f"{what} {number:,}" for what, number in skipped.items())
    return count(transcripts, "transcript") + (f" (skipped: {counts})" if counts else "")


def _cost(cost: Cost, cap: int) -> str:
    reused = f" ({cost.reused:,} more reused)" if cost.reused else ""
    tokens = f"{'about ' * cost.estimated}{cost.tokens:,} of {cap:,} tokens"
    dollars = f", ${cost.dollars:.2f}" if cost.dollars else ""
    return f"{count(cost.calls, 'call')}{reused}, {tokens}{dollars}"


def harvest_lines(tasks: Sequence[Task], harvest: Harvest) -> list[str]:
    lines = [f"{count(len(tasks), 'task')} from {_read(len(harvest.read), harvest.skipped)}"]
    if not harvest.read:
        lines.append(no_transcripts(harvest))
    elif not tasks:
        lines.append('A task is a request that you went on to correct, as with "No, always ...".')
    for (group, skill), members in groupby(tasks, key=lambda task: (task.group, task.skill_path)):
        lines += ["", f"{group}, following {skill}" if skill else group]
        for task in members:
            lines.append(f"  {task.id}  {task.split:<9}  {one_line(task.request, 70)}")
            checked = count(len(task.checks), "check") if task.checks else "judged"
            lines += [f"  {'':17}{checked:<9}  > {one_line(c, 68)}" for c in task.corrections[:1]]
    return lines


def status_lines(state: State, staged: Mapping[str, str], scheduled: list[str] | None) -> list[str]:
    lines = [f"Sleep on {state.project}: {count(len(state.nights), 'night')} so far"]
    by_name = {Path(folder).name: status for folder, status in staged.items()}
    for night in state.nights[-NIGHTS_SHOWN:]:
        what = night.outcome.replace("_", " ")
        if night.outcome == "proposed":
            status = by_name.get(night.name, "no longer there")
            status = "undone" if night.undone and status == "staged" else status
            what = f"{count(night.lines, 'edit')}, {status}"
        elif night.name in by_name:
            what += f", {by_name[night.name]}"
        lines.append(f"  {night.name:<18}  {what:<24}  {count(night.tokens, 'token')}")
    waiting = [folder for folder, status in list(staged.items())[-1:] if status == "staged"]
    lines.append(f"Staged:    {waiting[0] if waiting else 'nothing'}")
    lines += [f"Adopt:     {command('adopt', state.project)}"] * bool(waiting)
    lines.append(f"Waiting:   {count(len(state.waiting), 'task')}")
    if not scheduled:
        return [*lines, f"Scheduled: {'unknown' if scheduled is None else 'no'}"]
    return [*lines, *(f"Scheduled: {line}" for line in scheduled)]
