"""One night: harvest, mine, fit, train, stage."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import datetime
from itertools import count as numbers
from pathlib import Path

from pytest_skillopt._core.errors import InputError, PausedError, SkilloptError
from pytest_skillopt._core.files import make_private_folder
from pytest_skillopt._core.text import clip, fenced, printable
from pytest_skillopt._modes.run import Run
from pytest_skillopt._sleep import proposals, views
from pytest_skillopt._sleep.checkouts import head_of
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.learning import Learning
from pytest_skillopt._sleep.mining import Exchange
from pytest_skillopt._sleep.night_report import NightReport
from pytest_skillopt._sleep.redactor import Redactor, write_json, write_text
from pytest_skillopt._sleep.state import PastNight, State, load_state, locked, save_state
from pytest_skillopt._sleep.task_sources import (
    CollectedTasks,
    gather,
    identified_requests,
    is_known,
    read_tasks_file,
)
from pytest_skillopt._sleep.training import settings_for
from pytest_skillopt._sleep.transcripts.harvest import Harvest
from pytest_skillopt._sleep.vendors import refuse_other_vendors


def run_night(
    config: Config, redactor: Redactor, tasks_file: Path | None, *, dry_run: bool
) -> NightReport:
    """A dry run of `mock` takes no lock, so that it writes nothing at all."""
    if not tasks_file:
        refuse_other_vendors(config)
    with nullcontext() if dry_run and config.is_mock else locked(config):
        state = load_state(config)
        if not dry_run:
            proposals.clear_unfinished(config, state)
        night = Night(config, redactor, state, dry_run=dry_run)
        night.work(tasks_file)
        if not dry_run:
            night.keep()
        return night.report


class Night:
    def __init__(self, config: Config, redactor: Redactor, state: State, *, dry_run: bool) -> None:
        self.config = config
        self.redactor = redactor
        self.state = state
        self.harvest = Harvest(config, redactor, state.done)
        self.gathered = CollectedTasks()
        self.report = NightReport(
            name=_unused_name(config, state),
            project=str(config.project),
            backend=config.spec.model,
            dry_run=dry_run,
            redacted=config.redact_secrets,
            max_tokens=config.max_tokens_per_night,
        )
        self.learning = Learning(config, redactor, self.report)

    def work(self, tasks_file: Path | None) -> None:
        """Bad input is raised. Any other failure ends up in the report."""
        config, learning = self.config, self.learning
        if config.replay_mode == "fresh":
            head_of(config.project)
        if tasks_file:
            self.gathered = read_tasks_file(tasks_file, config, self.redactor, self.state)
        if not self.report.dry_run:
            self._begin()
        exchanges = [] if tasks_file else self._new_exchanges()
        settings = [settings_for(config)]
        with Run(config.project, settings, default_caps=not config.has_own_cap) as run:
            try:
                if not tasks_file:
                    self.gathered = gather(learning.mine(run, exchanges), config, self.state)
                self.report.notes += self.gathered.notes
                self._keep_splits()
                if self.gathered.cases or self.gathered.tasks:
                    learning.learn(run, self.gathered.cases)
                else:
                    self.report.outcome = "no_tasks"
            except InputError:
                raise
            except PausedError as pause:
                self.report.waiting = str(pause)
            except SkilloptError as error:
                message = clip(self.redactor.redacted(str(error)), 20_000)
                self.report.error = _in_sleeps_names(message)
        learning.close(run)

    def keep(self) -> None:
        """Write the night's folder, and last the state, which is what makes it count."""
        config, report, learning = self.config, self.report, self.learning
        parent = (proposals.staging_of if learning.proposed else proposals.reports_of)(config)
        folder = parent / report.name
        report.folder = str(folder)
        try:
            make_private_folder(config.folder)
        except OSError as error:
            raise SkilloptError(f"cannot write in {config.folder}: {error.strerror}") from None
        write_json(folder / "diagnostics.json", self.redactor.redacted(learning.diagnostics()))
        if learning.proposed:
            self._stage(folder)
        self._write_report(folder)
        if learning.proposed and config.auto_adopt and not (report.error or learning.needs_review):
            try:
                proposals.adopt(folder, config, self.state, self.redactor)
                report.adopted = True
            except SkilloptError as error:
                report.error = str(error)
            self._write_report(folder)
        self._remember()

    def _stage(self, folder: Path) -> None:
        """The state names the files first, since only it lets `adopt` and `undo` write them."""
        proposed, tasks = self.learning.proposed, self.gathered.tasks
        self.state.nights[-1].files |= {kind: each.live.path for kind, each in proposed.items()}
        if proposed.keys() - self.config.live_files:
            save_state(self.state, self.config)
        proposals.stage(folder, proposed.values(), tasks, self.config)
        trained = {file.path: file for file in self.report.files if file.lines}
        for each in proposed.values():
            trained[str(each.live.path)].offered_cases = sum(t.id in each.cases for t in tasks)

    def _begin(self) -> None:
        """So that `status` never shows the night before in place of one that was killed."""
        night = PastNight(name=self.report.name, outcome="unfinished", files=self.config.live_files)
        self.state.nights.append(night)
        save_state(self.state, self.config)

    def _keep_splits(self) -> None:
        """Before training sees a task, so that its split outlasts a failed or killed night."""
        if not (self.config.is_mock or self.report.dry_run):
            self.state.keep_splits(self.gathered.splits)
            save_state(self.state, self.config)

    def _new_exchanges(self) -> Sequence[Exchange]:
        report, state = self.report, self.state
        requests = identified_requests(self.harvest, state)
        archive = {task.id: task for task in state.archived(state.splits, self.config.sources)}
        report.transcripts, report.skipped = len(self.harvest.read), dict(self.harvest.skipped)
        if not self.harvest.read:
            report.notes.append(views.no_transcripts(self.harvest))
        if requests.cut:
            report.cut.append(f"the {requests.cut:,} oldest corrected requests")
        return [exchange for exchange in requests.exchanges if not is_known(exchange, archive)]

    def _write_report(self, folder: Path) -> None:
        text = printable(self.redactor.without_secrets("\n".join(views.morning_lines(self.report))))
        write_text(folder / "report.md", f"# Sleep, {self.report.name}\n\n{fenced(text)}\n")
        data = self.redactor.without_secrets(self.report.model_dump(mode="json"))
        write_json(folder / "report.json", data)

    def _remember(self) -> None:
        state, report, tasks = self.state, self.report, self.gathered.tasks
        replayed = [key for ids in report.splits.values() for key in ids]
        replayed = [key for key in replayed if key not in self.learning.postponed]
        if not (self.config.is_mock or report.error or report.waiting):
            if tasks:
                state.remember(tasks, {task.id for task in tasks}.difference(replayed))
            state.mark_done(self.harvest.read)
        past = PastNight(
            name=report.name,
            outcome=report.outcome,
            tasks=replayed if report.outcome == "proposed" else [],
            lines=report.line_count,
            tokens=report.cost.tokens,
            files={kind: each.live.path for kind, each in self.learning.proposed.items()},
        )
        state.nights[-1] = past
        save_state(state, self.config)


def _in_sleeps_names(message: str) -> str:
    message = re.sub(r"\bmax_(?:cost\b|tokens(?= \())", r"\g<0>_per_night", message)
    return re.sub(r"\b(?:optimizer|judge)\.(?=max_reply_tokens)", "", message)


def _unused_name(config: Config, state: State) -> str:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    taken = {night.name for night in state.nights}
    taken |= {path.name for path in config.folder.glob(f"*/{stamp}*")}
    names = (stamp if number == 1 else f"{stamp}-{number}" for number in numbers(1))
    return next(name for name in names if name not in taken)
