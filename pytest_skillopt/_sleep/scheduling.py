"""Scheduling nights: with launchd on macOS, and elsewhere with cron."""

import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import read_text
from pytest_skillopt._core.places import command_line
from pytest_skillopt._core.redaction import holds_secret
from pytest_skillopt._core.text import count
from pytest_skillopt._sleep import background, cron, launchd
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.redactor import Redactor
from pytest_skillopt._sleep.vendors import refuse_other_vendors
from skillopt_graders.internal import Scratch


@dataclass(frozen=True)
class Scheduler:
    """On macOS it minds the crontab too, where release 0.1.0 put its nights."""

    config: Config
    redactor: Redactor

    @property
    def is_launchd(self) -> bool:
        return platform.system() == "Darwin"

    def entry(self, options: Sequence[str], hour: int, minute: int) -> str:
        """The crontab line, or the text of launchd's file."""
        if platform.system() == "Windows":
            night = ["skillopt", "sleep", "run", f"--project={self.config.project}", *options]
            fix = f"have Task Scheduler run `{command_line(night)}`"
            raise InputError(Problem("schedule", "Sleep cannot schedule itself on Windows", fix))
        if not (0 <= hour <= 23 and 0 <= minute <= 59):
            fix = "give an --hour from 0 to 23, and a --minute from 0 to 59"
            raise InputError(Problem("schedule", f"{hour}:{minute} is no time of day", fix))
        if any(map(holds_secret, options)):
            cause = "an option holds a secret, which would be saved with the schedule"
            raise InputError(Problem("schedule", cause, "have the command read it from a file"))
        if not any(option.startswith("--tasks-file=") for option in options):
            refuse_other_vendors(self.config)
        write = launchd.job_text if self.is_launchd else cron.cron_line
        entry = write(self.config, options, hour, minute)
        if self.config.is_mock:
            self.redactor.warn("mock calls no model, so Sleep will learn nothing; give --backend")
        for doubt in background.unchecked_logins(self.config):
            self.redactor.warn(doubt)
        return entry.removesuffix("\n")

    def warn_of_missing_keys(self) -> None:
        for problem in background.missing_keys(self.config):
            self.redactor.warn(problem)

    def agrees(self, entry: str) -> bool:
        place = "your launchd jobs" if self.is_launchd else "your crontab"
        if not sys.stdin.isatty():
            cause = f"this changes {place}, and there is no terminal to ask at"
            raise InputError(Problem("schedule", cause, "give --yes, or --print to see the entry"))
        tokens = self.config.max_tokens_per_night
        self.redactor.warn(f"this may spend {tokens:,} tokens every night:\n{entry}")
        print(f"Add it to {place}? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def add(self, entry: str, time: str) -> list[str]:
        """Returns what to tell the user."""
        config, problems = self.config, self._problems()
        if not self.is_launchd:
            for problem in problems:  # No refusal, since the crontab may set the variable.
                self.redactor.warn(problem)
            cron.schedule(config, entry)
            return [f"Sleep runs every night at {time}, and logs to {config.folder / 'cron.log'}"]
        if problems:
            raise SkilloptError("\n".join([*problems, "Nothing was scheduled."]))
        launchd.schedule(config, entry + "\n")
        lines = [
            f"Sleep runs every night at {time}, or on waking if the Mac was asleep then.",
            f"Job: {launchd.job_file(config)}",
            f"Log: {launchd.log_file(config)}",
        ]
        try:
            if cron.unschedule(config, every_project=False):
                lines.append("It replaces this project's crontab line.")
        except SkilloptError as error:
            self.redactor.warn(f"if this project has a crontab line, remove it by hand: {error}")
        return lines

    def remove(self, *, every_project: bool) -> tuple[int, str]:
        """How many entries were removed, and the same in words."""
        if platform.system() == "Windows":
            return 0, "nothing: on Windows, use Task Scheduler"
        jobs = self.is_launchd and launchd.unschedule(self.config, every_project=every_project)
        lines = cron.unschedule(self.config, every_project=every_project)
        parts = [count(jobs, "launchd job")] if self.is_launchd else []
        parts += [count(lines, "crontab line")] if lines or not parts else []
        return jobs + lines, " and ".join(parts)

    def scheduled(self) -> list[str] | None:
        """None if it cannot be known."""
        if platform.system() == "Windows":
            return None
        jobs = []
        try:
            jobs = launchd.scheduled(self.config) if self.is_launchd else []
            return jobs + cron.scheduled(self.config)
        except SkilloptError as error:
            self.redactor.warn(str(error))
            return jobs or None

    def _problems(self) -> list[str]:
        problems = list(background.missing_keys(self.config))
        if problems or not (self.is_launchd or background.agents_to_check(self.config)):
            return problems
        with Scratch("check") as folder:
            result = Path(folder, "result")
            (launchd if self.is_launchd else cron).check(self.config, result)
            if not result.exists():
                fix = "answer any dialog that the system shows, and run this again"
                return [f"a trial job in the background did not finish\n    fix: {fix}"]
            return list(filter(None, [read_text(result)]))
