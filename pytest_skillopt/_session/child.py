"""The child's side of `_modes/base_pytest.py`: collect the cases, then run tests on request."""

import io
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from pytest_skillopt._core.child import wait_for_the_end
from pytest_skillopt._core.errors import SkilloptError
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._core.text import one_line, redacted
from pytest_skillopt._evaluator import RolloutSpec, Transcript
from pytest_skillopt._modes.base_pytest import WAITING_THREADS, ChildGrader, Collected
from pytest_skillopt._modes.python_calls import RolloutCalls
from pytest_skillopt._rollouts.pool import Halt, Pool
from pytest_skillopt._session import marked_tests, pytest_private
from pytest_skillopt._session.items import CaseItem
from pytest_skillopt._session.scheduler import MainThreadScheduler
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import NO_SKILL
from skillopt_graders import Grade

_ONLY_COLLECT = ("--skillopt-gate", "--skillopt-only", "--collect-only")


def main(setup: tuple[Sequence[str], Path], offer: Callable[[Collected], None]) -> None:
    arguments, typed_in = setup
    server = _Server(typed_in, offer)
    with redirect_stderr(io.StringIO()) as complaint:
        pytest.main([*_ONLY_COLLECT, *arguments], plugins=[server])
    offer(Collected(errors={".": _last_line(complaint.getvalue())}, run=partial(server.run)))
    wait_for_the_end()


class _Server:
    def __init__(self, typed_in: Path, offer: Callable[[Collected], None]) -> None:
        self._typed_in = typed_in
        self._offer = offer
        self._items: list[pytest.Item] = []
        self._errors: dict[str, str] = {}
        self._tests: dict[str, pytest.Function] = {}
        self._pool = Pool(WAITING_THREADS, Halt())

    def run(
        self, test: str, trial: int, calls: RolloutCalls
    ) -> tuple[Transcript, Grade | SkilloptError]:
        draw = RolloutSpec(NO_SKILL, marked_tests.case_of(self._tests[test]), trial)
        rollout = self._scheduler.begin(replace(calls, submit=self._pool.submit), draw).result()
        return rollout.transcript, rollout.outcome

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, parser: pytest.Parser, args: list[str]
    ) -> Generator[None]:
        """An option may be one that only the head's `conftest.py` adds."""
        yield
        unknown = parser.parse_known_and_unknown_args(args)[1]
        args[:] = [word for word in args if not (word.startswith("-") and word in unknown)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        option = config.option
        option.maxfail, option.basetemp = 0, None  # pytest empties the parent's otherwise.
        option.skillopt_skill = option.skillopt_skill and self._typed_in / option.skillopt_skill
        config.args, config.args_source = [str(config.rootpath)], pytest.Config.ArgsSource.ARGS

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid.partition("::")[0]] = _last_line(report.longreprtext)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        """It never returns, so that no plugin writes its report over the parent's."""
        yield
        cases = self._cases(session.config.rootpath)
        self._scheduler = MainThreadScheduler(session, keep_reports=False, blocking=False)
        self._scheduler.tests |= self._tests
        session.config.pluginmanager.register(self._scheduler)
        try:
            self._offer(Collected(cases=cases, errors=self._errors, run=partial(self.run)))
            self._scheduler.wait([Future()])
        finally:
            try:
                pytest_private.tear_down_for(session, None)
            finally:
                os._exit(0)

    def _cases(self, root: Path) -> dict[Path, list[Case]]:
        cases: dict[Path, list[Case]] = {}
        for item in self._items:
            if not item.get_closest_marker("skill") or pytest_private.is_marked_skip(item):
                continue
            if isinstance(item, CaseItem):
                case, folder = item.case, item.folder
            elif isinstance(item, pytest.Function) and "agent" in item.fixturenames:
                self._tests[item.nodeid] = item
                case, folder = marked_tests.case_of(item), marked_tests.folder_of(item)
            else:
                continue
            case = case.with_graders(lambda g: ChildGrader(function=partial(g), needs=g._needs()))
            cases.setdefault(Path(relative_path(folder, root)), []).append(case)
        return cases


def _last_line(text: str) -> str:
    """pytest's account of a failure ends with its cause, and ours with the fix."""
    lines = [line for line in text.splitlines() if line.strip() and "fix: " not in line]
    return one_line(redacted("".join(lines[-1:]).removeprefix("E ")), 300)
