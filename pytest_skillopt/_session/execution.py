"""Running the collected suites inside a pytest session, and telling pytest what came of them."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from pytest_skillopt._core.errors import FatalError, SkilloptError
from pytest_skillopt._core.text import redacted
from pytest_skillopt._library.catalog import Catalog, ChosenSuite
from pytest_skillopt._library.execution import Execution
from pytest_skillopt._library.options import Options
from pytest_skillopt._library.plugins import Plugins
from pytest_skillopt._library.progress import live_progress
from pytest_skillopt._library.refusal import out_folder, report_refusal
from pytest_skillopt._library.summary import write_summary
from pytest_skillopt._modes.mode import Mode
from pytest_skillopt._modes.run import at_a_terminal
from pytest_skillopt._reports.report import Report
from pytest_skillopt._session import distributed, pytest_private
from pytest_skillopt._session.collected_suite import CollectedSuite
from pytest_skillopt._session.result_reporter import ResultReporter, tell_session
from pytest_skillopt._session.scheduler import MainThreadScheduler
from pytest_skillopt._suites.suite import Suite

_ONLY_LOOKING = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
_CANNOT_ASK = (
    "this run is large and has no cap, and under -n it cannot ask before it starts\n"
    "    fix: set max_calls or max_cost, or pass --skillopt-yes"
)


class SessionExecution:
    def __init__(
        self, config: pytest.Config, options: Options, plugins: Plugins, catalog: Catalog
    ) -> None:
        self._config = config
        self._options = options
        self._catalog = catalog
        self._execution = Execution(options, plugins, list(map(str, config.invocation_params.args)))
        self._worker_group = distributed.worker_group_of(config)
        self._only_looking = any(config.getoption(name, False) for name in _ONLY_LOOKING)
        self._modes: dict[CollectedSuite, Mode] = {}
        self._cases: list[pytest.Item] = []
        self._header: list[str] = []
        self._errors: list[str] = []
        self._refused = self._begun = False
        self._reports: list[Report] = []
        config.add_cleanup(self._execution.close)

    def report_error(self, message: str) -> None:
        """As a collection error, which reaches the user from an xdist worker too."""
        report = pytest.CollectReport("skillopt", "failed", redacted(message), [])
        self._config.hook.pytest_collectreport(report=report)

    def refuse(self, message: str) -> None:
        self._refused = True
        self.report_error(message)

    def unseen_suites(self, gated: Collection[Path]) -> list[Suite]:
        return [] if self._only_looking else self._execution.unseen_suites(gated, self._catalog)

    def prepare(
        self, session: pytest.Session, suites: Sequence[CollectedSuite], notes: Sequence[str]
    ) -> None:
        option, execution = self._config.option, self._execution
        self._cases = [item for each in suites for item in each.items.values()]
        self._header = list(map(redacted, notes))
        # Code that no longer imports is a regression for the gate to name.
        goes_on = self._options.mode == "gate" and suites and not self._is_refused()
        blocked = session.testsfailed and not (goes_on or option.continue_on_collection_errors)
        if not suites or blocked or self._only_looking:
            return
        debugging = any(self._config.getoption(name, False) for name in ("usepdb", "trace"))
        self._scheduler = MainThreadScheduler(
            session, keep_reports=self._options.mode == "test", blocking=debugging
        )
        for each in suites:
            self._scheduler.tests |= each.tests
        self._attended = self._is_attended()
        try:
            execution.prepare(
                [ChosenSuite(each.suite, each.selected) for each in suites],
                left_out=notes,
                python_tests=self._scheduler.start,
                attended=self._attended,
                worker_group=self._worker_group,
            )
            if self._worker_group and self._attended and execution.should_ask():
                raise SkilloptError(_CANNOT_ASK)
        except SkilloptError as error:
            self.refuse(str(error))
            return
        if self._errors and goes_on:
            option.continue_on_collection_errors = True
            note = "pytest could not collect every file, so the run fails whatever this verdict is."
            execution.modes[0].report.notes.append(note)
        self._modes = dict(zip(suites, execution.modes, strict=True))
        self._header = execution.header

    def items_of(self, suite: CollectedSuite) -> list[pytest.Item]:
        """The case items that this run reports."""
        if self._options.mode == "test" or suite not in self._modes:
            return list(suite.items.values())
        return [suite.items[c.id] for c in self._modes[suite].cases() if c.id in suite.items]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(redacted(report.longreprtext, 20_000))

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._header

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if self._options.dry_run:
            session.items.clear()
        elif not self._modes:
            for item in self._cases:
                item.add_marker(pytest.mark.skip(reason="not run"))
        else:
            self._confirm()
            self._begin(session)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._begun:
            self._execution.end(exitstatus == pytest.ExitCode.INTERRUPTED, self._scheduler.close)
            pytest_private.drop_repeated_warnings(self._config)
            if self._worker_group:
                outs = {m: out_folder(self._options, m.suite.name) for m in self._modes.values()}
                distributed.send_shares(self._config, self._header, outs)
                return
            reports = self._reports = self._execution.reports
        elif self._errors and not self._only_looking:
            reports = report_refusal(self._options, self._catalog.loaded, self._errors)
        else:
            return
        for report in reports:
            tell_session(session, report)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        write_summary(terminalreporter, self._reports, self._options, self._catalog.without_cases)

    def _is_refused(self) -> bool:
        broken = (isinstance(each, SkilloptError) for each in self._catalog.loaded.values())
        return self._refused or any(broken)

    def _is_attended(self) -> bool:
        if self._worker_group:
            return distributed.is_watched(self._config)
        with _uncaptured(self._config):
            return at_a_terminal()

    def _confirm(self) -> None:
        if self._attended and self._execution.should_ask():
            with _uncaptured(self._config):
                if not self._execution.confirm():
                    pytest.exit("nothing was called", returncode=pytest.ExitCode.INTERRUPTED)

    def _begin(self, session: pytest.Session) -> None:
        try:
            self._execution.begin()
        except FatalError as error:
            raise pytest.UsageError(redacted(str(error))) from None
        self._begun = True
        is_worker, plugins = bool(self._worker_group), self._config.pluginmanager
        if is_worker:
            for mode in self._modes.values():
                mode.job.out = None
        plugins.register(ResultReporter(session, self._scheduler, self._modes, is_worker))
        plugins.register(self._scheduler)
        if self._options.mode != "test":
            terminal = plugins.get_plugin("terminalreporter")
            with live_progress(self._execution.modes, terminal and partial(_say, terminal)) as tick:
                self._execution.work(tick, self._scheduler.wait)


def _say(terminal: pytest.TerminalReporter, line: str) -> None:
    terminal.write_line(line)
    terminal.flush()


@contextmanager
def _uncaptured(config: pytest.Config) -> Iterator[None]:
    capture = config.pluginmanager.get_plugin("capturemanager")
    if capture:
        capture.suspend_global_capture(in_=True)
    try:
        yield
    finally:
        if capture:
            capture.resume_global_capture()
            capture.suspend_global_capture(in_=False)
