"""What a change did to a suite's Python tests and custom graders, and to the app that they use.

Today's tests run on each side's app. The base's version of a test that the change edited or
removed runs on each side's app too. Whatever this process lacks runs in a child.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from pytest_skillopt._core.errors import CaseError, SkilloptError
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._core.text import listing
from pytest_skillopt._evaluator import Rollout, RolloutSpec, Transcript
from pytest_skillopt._gate.changes import FormerCase, SuiteChanges, former_id
from pytest_skillopt._gate.python_code import ChangedCode
from pytest_skillopt._modes.base_pytest import WAITING_THREADS, BasePytest
from pytest_skillopt._modes.job import Job
from pytest_skillopt._rollouts.pool import Pool
from pytest_skillopt._rollouts.runner import Runner
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.suite import Suite
from skillopt_graders import Grader

_REMOVED = "it was deleted, skipped or left out"


class PythonChanges:
    """Making it fills in `changes`, and has the job's runner send tests to the right process."""

    def __init__(self, job: Job, old: Suite, changes: SuiteChanges, pytest: BasePytest) -> None:
        self._suite, self._old, self._changes, self._pytest = job.suite, old, changes, pytest
        self._code = code = ChangedCode(pytest.base, {*old.own_files, *job.suite.own_files})
        self._run_here = job.runner.python_tests
        self._tests = tests = {case.id: case for case in job.suite.all_cases if case.python}
        self.affected = set(filter(code.app, tests))
        """Today's tests whose app code changed."""
        self._base_ids: dict[str, str] = {}
        """For each of the base's tests among `former`, its node id."""
        self.former = list(self._former_lines())
        if self.affected or any(map(code.test_code, tests)) or code.may_hide_tests():
            self.former += self._former_tests()
        used = (*tests, *self._base_ids.values())
        self.app_files = sorted({name for test in used for name in code.app(test)})
        """Those that changed, from the rootdir."""

        self._waiting = Pool(WAITING_THREADS, job.runner.shared.halt)
        job.runner.python_tests = self._start

    def _base_cases(self) -> list[Case]:
        collected, old = self._pytest.collect(), self._old
        for name, why in collected.errors.items():
            self._changes.unreadable = self._changes.unreadable or f"{name}: {why}"
        cases = collected.cases.get(Path(relative_path(old.folder, old.root.resolve())), ())
        replaced = {case.line_id for case in cases}
        return [case for case in cases if not (case.id in replaced or old.excludes(case))]

    def _former_lines(self) -> Iterator[FormerCase]:
        """The lines whose custom grader may have changed."""
        custom = {case.id for case in self._old.all_cases if _is_custom(case.all_graders)}
        if not (custom and (files := self._code.grader_code(self._suite.folder))):
            return
        lines = [case for case in self._suite.all_cases if not case.python]
        for case in self._base_cases():
            if case.id in custom:
                same_task = [each.id for each in lines if each.task == case.task]
                today = [name for name in same_task if name == case.id] or same_task
                self._note_regraded(today)
                how = f"its grader's code in {listing(files)} was changed"
                yield self._as_former(case, how if today else "it was deleted", today)

    def _former_tests(self) -> Iterator[FormerCase]:
        before, today = {c.id: c for c in self._base_cases() if c.python}, self._tests
        self._changes.new += [name for name in today if name not in before]
        functions_before, functions = _by_function(before), _by_function(today)
        for name, case in before.items():
            files = self._code.test_code(name)
            function = name.partition("[")[0]
            if case.line_id and function in functions and not files:
                continue  # Only its line can have changed, and lines are compared apart.
            if name in today and files:
                self._note_regraded([name])
                how, successors = f"its test code in {listing(files)} was changed", [name]
            elif name not in today and self._was_removed(name):
                self._changes.removed.append(name)
                # A test's id changes with a parameter, which may be the expected answer.
                place = functions_before[function].index(name)
                in_its_place = functions.get(function, [])[place : place + 1]
                successors = [each for each in in_its_place if each not in before]
                how = "its parameters were changed" if successors else _REMOVED
            else:
                continue
            former = self._as_former(case, how, successors)
            self._base_ids[former.case.id] = name
            yield former

    def _was_removed(self, test: str) -> bool:
        """By the change, and not by the paths on the command line."""
        code, file = self._code, self._suite.root / test.partition("::")[0]
        if self._run_here is None and file.exists():  # A script's gate() runs no Python tests.
            return False
        touched = code.test_code(test) or code.app(test) or self._pytest.base.run_changes
        return bool(touched) and self._pytest.was_asked_for(file, self._suite.folder)

    def _note_regraded(self, names: Sequence[str]) -> None:
        self._changes.altered += names
        self._changes.regraded += names

    def _as_former(self, case: Case, how: str, today: Sequence[str]) -> FormerCase:
        renamed = replace(case, id=former_id(case.id, self._suite))
        return FormerCase(renamed, case.id, how, tuple(today))

    def _start(self, runner: Runner, draw: RolloutSpec) -> Future[Rollout]:
        name = draw.case.id
        if name in self._base_ids or (draw.subject.test_sources and name in self.affected):
            return self._waiting.submit(partial(self._roll_out, runner, draw))
        assert self._run_here is not None
        return self._run_here(runner, draw)

    def _roll_out(self, runner: Runner, draw: RolloutSpec) -> Rollout:
        """One side's test may not fit the other's app, as when a function was renamed.

        The base's test then runs on the base's app. A test that the base lacks runs on today's.
        """
        test = self._base_ids.get(draw.case.id, draw.case.id)
        try:
            runner.shared.halt.check()
            if (files := self._todays_files(draw)) and (mix := self._pytest.collect(files)).has(
                test
            ):
                rollout = mix.roll_out(test, runner, draw)
                if not isinstance(rollout.error, CaseError):
                    return rollout
            if (base := self._pytest.collect()).has(test):
                return base.roll_out(test, runner, draw)
            if why := base.error_for(test):
                raise CaseError(f"{test} cannot run on the base's code: {why}")
            assert self._run_here is not None
            return self._run_here(runner, draw).result()
        except SkilloptError as error:
            return Rollout(draw, Transcript(), error)

    def _todays_files(self, draw: RolloutSpec) -> set[str]:
        """Those that this rollout needs in place of the base's."""
        base, case, changes = self._pytest.base, draw.case, self._changes
        app = {base.name_of(base.root / name) for name in self.app_files}
        if case.id in self._base_ids:
            return set() if draw.subject.test_sources else app
        is_as_it_was = not (case.line_id or case.id in changes.new or case.id in changes.altered)
        return set() if is_as_it_was else base.changed - app


def suites_with_changed_tests(pytest: BasePytest) -> list[Path]:
    """The base's suites that may have lost their tests, as folders of the working tree."""
    base, code = pytest.base, ChangedCode(pytest.base)
    if not code.may_hide_tests():
        return []
    return [
        base.root / folder
        for folder, cases in pytest.collect().cases.items()
        if any(case.python and (base.run_changes or code.test_code(case.id)) for case in cases)
    ]


def _by_function(tests: dict[str, Case]) -> dict[str, list[str]]:
    functions: dict[str, list[str]] = {}
    for name in tests:
        functions.setdefault(name.partition("[")[0], []).append(name)
    return functions


def _is_custom(value: object) -> bool:
    """A built-in grader may hold others."""
    if isinstance(value, Grader) and not type(value).__module__.startswith("skillopt_graders."):
        return True
    return isinstance(value, BaseModel | list | tuple) and any(map(_is_custom, value))
