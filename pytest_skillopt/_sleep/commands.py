"""What each verb does, and what it says."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._sleep import proposals, views
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.redactor import REDACTION_IS_OFF, Redactor, write_json, write_json_lines
from pytest_skillopt._sleep.scheduling import Scheduler
from pytest_skillopt._sleep.state import load_state, locked, save_state
from pytest_skillopt._sleep.task_sources import harvest_tasks
from pytest_skillopt._sleep.tasks import case_lines, tasks_file


@dataclass(frozen=True)
class Commands:
    """Each method returns the exit code."""

    config: Config
    redactor: Redactor
    as_json: bool = False

    def harvest(self, output: Path | None) -> int:
        if output and os.path.lexists(output):
            cause = "the file exists, and harvest never overwrites"
            raise InputError(Problem(output.absolute(), cause, "name a new file, or remove it"))
        tasks, harvest = harvest_tasks(self.config, self.redactor)
        source = self.config.transcript_source or self.config.agent
        document = tasks_file(tasks, self.config.project, source, len(harvest.read))
        lines = views.harvest_lines(tasks, harvest)
        if output and not tasks:
            lines.append(f"{output} was not written.")
        elif output and output.suffix == ".jsonl":
            write_json_lines(output, case_lines(tasks))
            lines.append(f"Wrote {output}. Read it before you commit it: it quotes what you typed.")
        elif output:
            write_json(output, document)
            lines.append(
                f'Wrote {output}. Read it, set "reviewed": true, and give it as --tasks-file.'
            )
        return self._show(lines, document | {"skipped": harvest.skipped})

    def night(self, tasks_file: Path | None, *, dry_run: bool) -> int:
        from pytest_skillopt._sleep.night import run_night

        report = run_night(self.config, self.redactor, tasks_file, dry_run=dry_run)
        self._show(views.morning_lines(report), report.model_dump(mode="json"))
        return 1 if report.error or report.waiting or report.blocked else 0

    def status(self) -> int:
        state = load_state(self.config)
        staged = {
            str(folder): "adopted" if proposals.is_adopted(folder) else "staged"
            for folder in proposals.proposals(self.config, state)
        }
        scheduled = Scheduler(self.config, self.redactor).scheduled()
        nights = [night.model_dump(exclude={"files"}) for night in state.nights]
        data: dict[str, Any] = {
            "project": str(self.config.project),
            "nights": nights,
            "proposals": staged,
        }
        data |= {"waiting": state.waiting, "scheduled": scheduled}
        return self._show(views.status_lines(state, staged, scheduled), data)

    def adopt(self, staging: Path | None, *, with_cases: bool = False) -> int:
        with locked(self.config):
            state = load_state(self.config)
            folder = self._chosen(staging, proposals.proposals(self.config, state), "staged")
            paths = proposals.adopt(
                folder, self.config, state, self.redactor, with_cases=with_cases
            )
        undo = views.command("undo", self.config.project)
        lines = [*(f"Updated {path}" for path in paths), f"To take it back: {undo}"]
        return self._show(lines, {"staging": str(folder), "adopted": list(map(str, paths))})

    def undo(self, staging: Path | None) -> int:
        with locked(self.config):
            state = load_state(self.config)
            adopted = list(filter(proposals.can_be_undone, proposals.proposals(self.config, state)))
            folder = self._chosen(staging, adopted, "adopted")
            paths = proposals.undo(folder, self.config, state)
            for night in state.nights:
                night.undone |= night.name == folder.name
            save_state(state, self.config)
        lines = [f"{'Restored' if path.exists() else 'Removed'} {path}" for path in paths]
        return self._show(lines, {"staging": str(folder), "restored": list(map(str, paths))})

    def schedule(
        self, options: Sequence[str], hour: int, minute: int, *, only_print: bool, yes: bool
    ) -> int:
        scheduler = Scheduler(self.config, self.redactor)
        entry = scheduler.entry(options, hour, minute)
        if only_print:
            scheduler.warn_of_missing_keys()
            return self._show([entry], {"line": entry, "scheduled": False})
        if not yes and not scheduler.agrees(entry):
            self._show(["Nothing was scheduled."], {"line": entry, "scheduled": False})
            return 1
        lines = scheduler.add(entry, f"{hour:02}:{minute:02}")
        return self._show(lines, {"line": entry, "scheduled": True})

    def unschedule(self, *, every_project: bool) -> int:
        removed, what = Scheduler(self.config, self.redactor).remove(every_project=every_project)
        return self._show([f"Removed {what}."], {"removed": removed})

    def _chosen(self, staging: Path | None, folders: Sequence[Path], what: str) -> Path:
        if staging is None and not folders:
            cause = f"no proposal is {what} for this project"
            raise InputError(Problem(str(self.config.project), cause, "see `sleep status`"))
        return folders[-1] if staging is None else staging.resolve()

    def _show(self, lines: list[str], data: dict[str, Any]) -> int:
        if not self.redactor.redacting:
            self.redactor.warn(REDACTION_IS_OFF)
        if self.as_json:
            self.redactor.say_json(data)
        else:
            self.redactor.say("\n".join(lines))
        return 0
