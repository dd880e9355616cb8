"""The main thread's work while calls are in flight: Python tests, hooks and the live display."""

import contextlib
import shutil
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

import pytest

from pytest_skillopt._bench import Draw, Rollout, Transcript
from pytest_skillopt._core.errors import CaseError, StoppedError
from pytest_skillopt._rollouts.runner import Runner
from pytest_skillopt._session import pytest_private
from pytest_skillopt._session.marked_tests import marker_of
from pytest_skillopt._session.play import PLAY, Play

_TICK_SECONDS = 0.2


class Stage:
    def __init__(self, session: pytest.Session, keep_reports: bool, blocking: bool) -> None:
        self.tests: dict[str, pytest.Item] = {}
        self.reports: dict[tuple[str, int], list[pytest.TestReport]] = {}
        """With `keep_reports`, those of each test's last pass, by node id and trial."""
        self.playing: Play | None = None
        self._session = session
        self._keep_reports = keep_reports
        self._all_blocking = blocking
        self._blocking: set[str] = set()
        self._queue: SimpleQueue[Play | Callable[[], object]] = SimpleQueue()
        self._unfinished: set[Play] = set()
        self._closed = False
        self._lock = threading.Lock()

    def start(self, runner: Runner, draw: Draw) -> Future[Rollout]:
        """From any thread."""
        item = self.tests[draw.case.id]
        play = Play(runner, draw, item, self._all_blocking or marker_of(item).blocking)
        with self._lock:
            if self._closed:
                raise StoppedError("interrupted")
            self._unfinished.add(play)
        self._queue.put(play)
        return play.future

    def call_soon(self, action: Callable[[], object]) -> None:
        """From any thread."""
        self._queue.put(action)

    def wait(self, futures: Sequence[Future[Any]], tick: Callable[[], None] = lambda: None) -> None:
        for future in futures:
            if not future.done():
                future.add_done_callback(lambda _: self.call_soon(lambda: None))
            while not future.done():
                with contextlib.suppress(Empty):
                    self._work_on([self._queue.get(timeout=_TICK_SECONDS)])
                tick()
        self._work_on([])

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for play in list(self._unfinished):
            self._finish(play, Rollout(play.draw, Transcript(), StoppedError("interrupted")))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        if self.playing is None:
            return None
        reports = pytest_private.run_quietly(item)
        if self._keep_reports:
            self.reports[item.nodeid, self.playing.draw.trial] = reports
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield  # Only now does `call` hold the failure of a unittest method.
        if (play := self.playing) and call.excinfo:
            play.raised[call.when] = call.excinfo.value
            must_pass = self._keep_reports and play.runner.suite.settings.min_score is None
            play.excused = must_pass and hasattr(report, "wasxfail")
        return report

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_briefly(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> pytest.TestReport | None:
        """A traceback takes longer to lay out than a test to run, so skip those that go unread."""
        unread = self.playing and (self.playing.waiting or not self._keep_reports)
        if unread and call.excinfo and call.when != "collect":
            return pytest.TestReport(item.nodeid, item.location, {}, "failed", "", call.when)
        return None

    def _work_on(self, ready: list[Play | Callable[[], object]]) -> None:
        while not self._queue.empty():
            ready.append(self._queue.get())
        for action in ready:
            if not isinstance(action, Play):
                action()
        # Module fixtures are set up once for each visit to their module.
        for play in sorted((p for p in ready if isinstance(p, Play)), key=lambda p: p.item.path):
            self._run_pass(play)

    def _run_pass(self, play: Play) -> None:
        item = play.item
        if reason := play.runner.shared.halt.reason:
            self._finish(play, Rollout(play.draw, Transcript(), reason))
            return
        try:
            pytest_private.tear_down_for(self._session, item)
        except (Exception, pytest.fail.Exception) as error:
            broken = CaseError(f"a fixture failed in teardown, before {item.nodeid}: {error!r}")
            self._finish(play, Rollout(play.draw, Transcript(), broken))
            return

        play.begin_pass()
        play.blocking |= item.nodeid in self._blocking
        self.playing = item.stash[PLAY] = play
        option = item.config.option
        verbosity = option.verbose
        if not self._keep_reports:
            # The optimizer gets whole values and diffs, and the same ones with `-q` as with `-v`.
            option.verbose = 2
        try:
            # Through the hook, so that warning filters, timeouts and assertion diffs apply.
            with _without_colours(item.config):
                item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        finally:
            option.verbose = verbosity
            self.playing = None
            del item.stash[PLAY]
        if play.blocking:
            self._blocking.add(item.nodeid)
        if play.waiting or not self._keep_reports:
            # pytest lists every earlier `tmp_path` to number the next.
            for folder in play.scratch:
                shutil.rmtree(folder, ignore_errors=True)
        if play.waiting:
            self._resume_after(play, play.waiting)
        else:
            self._finish(play, play.rollout())

    def _resume_after(self, play: Play, waiting: Sequence[Future[Any]]) -> None:
        if waiting:
            waiting[0].add_done_callback(lambda _: self._resume_after(play, waiting[1:]))
        else:
            self._queue.put(play)

    def _finish(self, play: Play, rollout: Rollout) -> None:
        self._unfinished.discard(play)
        play.future.set_result(rollout)


@contextlib.contextmanager
def _without_colours(config: pytest.Config) -> Iterator[None]:
    """Escapes in a failed assert are spelled out, since a reply's look like pytest's own."""
    with pytest.MonkeyPatch.context() as patch:
        if config.pluginmanager.has_plugin("terminalreporter"):
            patch.setattr(config.get_terminal_writer(), "code_highlight", False)
        yield
