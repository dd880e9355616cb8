"""Running suites together, under one budget, and ending with a report for each."""

import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pytest_skillopt._backends.registry import BackendFactory
from pytest_skillopt._case_files import case_files_in, has_skill
from pytest_skillopt._core.errors import InputError, Problem, SkilloptError, StoppedError
from pytest_skillopt._library.catalog import Catalog, ChosenSuite
from pytest_skillopt._library.discovery import runs_its_promptfoo_config
from pytest_skillopt._library.header import LARGE_RUN, estimate_line, header_lines
from pytest_skillopt._library.options import Options
from pytest_skillopt._library.plugins import Plugins
from pytest_skillopt._library.refusal import out_folder
from pytest_skillopt._library.step_hook import StepHook
from pytest_skillopt._modes.estimate import estimate, usual_paid_calls
from pytest_skillopt._modes.evaluate import Evaluate
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mcp import refuse_unnamed_config, unused_config_notes
from pytest_skillopt._modes.mode import Mode
from pytest_skillopt._modes.promptfoo import provider_notes
from pytest_skillopt._modes.run import Run, WorkerGroup
from pytest_skillopt._modes.skill_files import skill_file_notes, suite_for
from pytest_skillopt._reports.report import Report
from pytest_skillopt._reports.terminal import inert_line
from pytest_skillopt._rollouts.budget import NO_CAPS
from pytest_skillopt._rollouts.pool import fulfil
from pytest_skillopt._rollouts.runner import PythonTests
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import read_skill, skill_file_in
from pytest_skillopt._suites.suite import Suite, load_settings, load_suite
from pytest_skillopt._suites.unread_files import unread_files, unread_note

if TYPE_CHECKING:
    from pytest_skillopt._gate.merge_base import MergeBase
    from pytest_skillopt._modes.base_pytest import BasePytest

Wait = Callable[[Sequence[Future[Report]], Callable[[], None]], None]
"""Waits for the futures on the caller's thread, and calls the function now and then."""

_SECONDS_TO_WIND_UP = 30
_TICK_SECONDS = 0.2


def _wait(futures: Sequence[Future[Report]], tick: Callable[[], None]) -> None:
    while wait(futures, _TICK_SECONDS).not_done:
        tick()


class Execution:
    """Use it as a context manager: `prepare`, show the `header`, then `run`."""

    def __init__(self, options: Options, plugins: Plugins, arguments: Sequence[str] = ()) -> None:
        """`arguments` is the command line of the pytest session that this runs in."""
        self.options = options
        self.modes: list[Mode] = []
        """One for each prepared suite, in their order."""
        self.header: list[str] = []
        """What to say before any call: the models, the plans, and whatever is left out."""
        self._plugins = plugins
        self._arguments = arguments
        self._threads: list[threading.Thread] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def unseen_suites(self, gated: Collection[Path], catalog: Catalog) -> list[Suite]:
        """The suites that a gate must judge although the change deleted or hid their cases."""
        options = self.options
        if options.mode != "gate" or options.standalone:
            return []
        from pytest_skillopt._gate.baseline import deleted_suite
        from pytest_skillopt._gate.moves import lost_promptfoo_suites, unseen_suites
        from pytest_skillopt._modes.gate_tests import suites_with_changed_tests

        tested = suites_with_changed_tests(self._base_pytest)
        asked = options.paths or [options.root]
        folders = unseen_suites(self._base, gated, asked, tested)
        folders += lost_promptfoo_suites(self._base, gated, asked, runs_its_promptfoo_config)
        suites = (
            catalog.suite(each)
            if has_skill(each)
            else deleted_suite(each, self._base, options.flags)
            for each in folders
        )
        return list(filter(None, suites))

    def prepare(
        self,
        suites: Sequence[ChosenSuite],
        *,
        left_out: Sequence[str] = (),
        backends: Mapping[str, BackendFactory] | None = None,
        python_tests: PythonTests | None = None,
        attended: bool | None = None,
        worker_group: WorkerGroup | None = None,
    ) -> None:
        """Make each suite's mode, calling no model. The error lists what keeps any from running."""
        options = self.options
        settings = [found for each in suites for found in self._settings_by_target(each.suite)]
        self._run = Run(
            options.root,
            settings,
            fresh=options.fresh,
            attended=attended,
            worker_group=worker_group,
        )
        self._cleanup.callback(self._run.close)
        modes, errors = [], {}
        for each in suites:
            try:
                modes.append(self._mode_for(each, backends or {}, python_tests))
            except SkilloptError as error:
                errors[str(error)] = error
        if errors:
            raise _one_error(list(errors.values()))
        self.modes = modes
        if worker_group:  # A kept run is named by its start, on which the workers must agree.
            for mode in modes:
                mode.report.started = datetime.fromtimestamp(worker_group.started, UTC)
        notes = [line for mode in modes for line in self._file_notes(mode)]
        modes[0].report.notes += left_out
        self.header = [
            *header_lines(modes, options.dry_run),
            *map(inert_line, [*notes, *left_out]),
            *self._gate_notes(),
        ]

    def should_ask(self) -> bool:
        """Whether the run is large, has no cap, and was not told to go ahead."""
        if self.options.yes or self._run.shared.budget.caps != NO_CAPS:
            return False
        return sum(map(usual_paid_calls, self.modes)) > LARGE_RUN

    def confirm(self) -> bool:
        """Ask at the terminal."""
        print(f"\nThis run has no cap. It makes {estimate_line(estimate(self.modes))}.")
        print("Set max_calls or max_cost to cap it, or pass --skillopt-yes to skip this.")
        print("Go on? [y/N] ", end="", flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def run(self, tick: Callable[[], None] = lambda: None) -> list[Report]:
        """`tick` is called now and then. After Ctrl-C, `reports` holds what was done."""
        self.begin()
        try:
            self.work(tick)
        except BaseException:
            self.end(interrupted=True)
            raise
        self.end()
        return self.reports

    @property
    def reports(self) -> list[Report]:
        return [mode.report for mode in self.modes if mode.finished]

    def begin(self) -> None:
        for mode in self.modes:
            mode.begin()

    def work(self, tick: Callable[[], None], wait: Wait = _wait) -> None:
        """Each suite gets a thread, so none waits for another. They share the pool's calls."""
        futures: list[Future[Report]] = [Future() for _ in self.modes]
        steps = StepHook(self._plugins)
        for mode, future in zip(self.modes, futures, strict=True):
            work = partial(steps.run, mode)
            self._threads.append(threading.Thread(target=fulfil, args=(future, work), daemon=True))
            self._threads[-1].start()

        def between_calls() -> None:
            steps.call_hooks()
            tick()

        wait(futures, between_calls)
        steps.call_hooks()
        for future in futures:
            future.result()

    def end(self, interrupted: bool = False, stop_tests: Callable[[], None] = lambda: None) -> None:
        self._run.stop(interrupted)
        stop_tests()
        for thread in self._threads:
            thread.join(_SECONDS_TO_WIND_UP)
        for mode in self.modes:
            if isinstance(mode, Evaluate) and not mode.finished:
                if interrupted:
                    mode.fail(StoppedError("interrupted"))
                mode.finish()

    def _mode_for(
        self,
        chosen: ChosenSuite,
        backends: Mapping[str, BackendFactory],
        python_tests: PythonTests | None,
    ) -> Mode:
        suite, options = chosen.suite, self.options
        if options.mode == "gate" and not (suite.settings.target and suite.settings.target.model):
            cause = "the gate never guesses its target, since another machine would guess otherwise"
            fix = "set `target` in skillopt.yaml, or pass --skillopt-target"
            raise InputError(Problem("target", cause, fix))
        extensions = self._plugins.extensions(suite.folder)
        by_target = self._settings_by_target(suite)
        job = Job(
            self._run,
            # One judge grades a whole comparison: the suite's usual one, if its target takes part.
            suite if suite.settings in by_target else replace(suite, settings=by_target[0]),
            out=out_folder(options, suite.name),
            selected=chosen.selected if options.mode in ("test", "gate") else None,
            backends={**extensions.backends, **backends},
            python_tests=python_tests,
        )
        refuse_unnamed_config(suite, job.model("target").backend)
        # Each mode is imported only for its own runs, which keeps a plain run quick to start.
        if options.mode == "gate":
            from pytest_skillopt._modes.gate import Gate

            return Gate(job, self._base_pytest, extensions.graders, options.flags)
        if options.mode == "train":
            from pytest_skillopt._modes.train import Train

            return Train(job, sibling_cases=self._sibling_cases(job.suite))
        if options.mode == "shrink":
            from pytest_skillopt._modes.shrink import Shrink

            return Shrink(job)
        if options.mode == "coverage":
            from pytest_skillopt._modes.coverage import Coverage

            return Coverage(job, options.no_model)
        if options.mode == "compare":
            from pytest_skillopt._modes.compare import Compare

            return Compare(job, by_target, options.skills)
        if options.mode == "probe":
            from pytest_skillopt._modes.probe import Probe

            if not (options.skill and (own := skill_file_in(suite.folder))):
                return Probe(job)
            text = read_skill(own, suite.folder.name).text
            own_suite = replace(suite, subject=suite.subject.with_text(text))
            return Probe(job, own_skill=suite_for(job.model("target").backend, own_suite).subject)
        return Evaluate(job)

    def _settings_by_target(self, suite: Suite) -> list[Settings]:
        """With each target of a comparison in turn. Any other run has only the suite's own."""
        layers = ([each, *self.options.flags] for each in self.options.targets)
        targets = (load_settings(suite.root, suite.folder, each).target for each in layers)
        return [suite.settings.model_copy(update={"target": t}) for t in targets] or [
            suite.settings
        ]

    def _sibling_cases(self, suite: Suite) -> dict[str, Sequence[Case]]:
        """For the training of a description, which must leave their requests alone."""
        found: dict[str, Sequence[Case]] = {}
        if suite.settings.train == "description" and suite.subject.siblings:
            for name, (file, _) in suite.siblings().items():
                folder, graders = file.parent, self._plugins.extensions(file.parent).graders
                files = case_files_in(folder, suite.root)
                other = load_suite(suite.root, folder, file, files, (), graders)
                found[name] = other.cases
        return found

    def _file_notes(self, mode: Mode) -> list[str]:
        suite = mode.suite
        notes = skill_file_notes(suite) + unused_config_notes(suite) + provider_notes(suite)
        if not self.options.standalone and (names := unread_files(suite.folder, suite.all_cases)):
            notes.append(unread_note(names))
        mode.report.notes += notes
        return [f"skillopt {suite.name}: {note}" for note in notes]

    def _gate_notes(self) -> list[str]:
        if self.options.mode != "gate":
            return []
        from pytest_skillopt._modes.gate import Gate, run_notes

        return run_notes([mode for mode in self.modes if isinstance(mode, Gate)])

    @cached_property
    def _base(self) -> "MergeBase":
        from pytest_skillopt._gate.merge_base import MergeBase

        base = MergeBase(self.options.root, self.options.base)
        self._cleanup.callback(base.close)
        return base

    @cached_property
    def _base_pytest(self) -> "BasePytest":
        from pytest_skillopt._modes.base_pytest import BasePytest

        pytest = BasePytest(self._base, self.options.paths or [self.options.root], self._arguments)
        self._cleanup.callback(pytest.close)
        return pytest


def _one_error(errors: Sequence[SkilloptError]) -> SkilloptError:
    bad_input = [error for error in errors if isinstance(error, InputError)]
    if len(bad_input) == len(errors):
        return InputError(*(problem for error in bad_input for problem in error.problems))
    return errors[0] if len(errors) == 1 else SkilloptError("\n".join(map(str, errors)))
