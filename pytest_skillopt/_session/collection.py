"""Collecting suites: which files and tests are cases, and which of them this run is about."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from pytest_skillopt._case_files import case_files_in, suite_folder_of
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import redacted
from pytest_skillopt._library.catalog import NO_SUITES, Catalog
from pytest_skillopt._library.outcomes import has_verdict, verdict_file
from pytest_skillopt._reports.terminal import inert_line
from pytest_skillopt._session import marked_tests
from pytest_skillopt._session.collected_suite import CollectedSuite
from pytest_skillopt._session.discovery import Discovery
from pytest_skillopt._session.execution import SessionExecution
from pytest_skillopt._session.import_failures import ImportFailures
from pytest_skillopt._session.items import CaseFile, CaseItem, SkillFile, VerdictItem
from pytest_skillopt._session.options import is_requested, options_of
from pytest_skillopt._session.plugins import SessionPlugins
from pytest_skillopt._session.pytest_private import (
    collect_everything_under_last_failed,
    correct_counts,
    is_marked_skip,
)
from pytest_skillopt._suites.suite import Suite, gathering, load_settings

_INERT = "skill tests call a model, so they run only with --skillopt, or `collect: true`"
_BROKEN = "its suite could not be collected"


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = options = options_of(config)
        self._requested = is_requested(config)
        self._catalog = Catalog(options, plugins := SessionPlugins(config))
        self._discovery = Discovery(config, options)
        self._execution = SessionExecution(config, options, plugins, self._catalog)
        self._wants = cache(self._is_wanted)
        self._verdicts: dict[Path, VerdictItem] = {}
        for plugin in (self, self._discovery, self._execution):
            config.pluginmanager.register(plugin)

    def case_file(self, path: Path, parent: pytest.Collector) -> CaseFile | None:
        folder = self._catalog.folder_of(path) if self._requested or suite_folder_of(path) else None
        if folder is None or not self._wants(folder):
            return None
        return CaseFile.from_parent(parent, path=path, catalog=self._catalog, folder=folder)

    def prepare_test(self, metafunc: pytest.Metafunc) -> None:
        test = metafunc.definition
        try:
            suite = self._suite_of(test)
            if suite and marked_tests.asks_for_cases(metafunc):
                cases = marked_tests.lines_for(test, suite)
                metafunc.parametrize("case", cases, ids=lambda case: inert_line(case.id))
        except InputError as error:
            raise pytest.Collector.CollectError(redacted(str(error))) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if self._requested:
            collect_everything_under_last_failed(self._config)
        if not self._options.standalone and (self._requested or self._collects(self._options.root)):
            self._discovery.widen(self._catalog)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        """Gather suites before `-k` and `--lf` thin the items, so that they move no split."""
        everything = list(items)
        marked = list(filter(_is_marked, everything))
        problems: list[Problem] = []
        suites = self._gather(session, marked, problems)
        items[:] = [*self._without_non_cases(items, suites), *self._verdicts.values()]
        yield
        # Another plugin's hook may have marked more tests.
        if (now_marked := list(filter(_is_marked, everything))) != marked:
            suites = self._gather(session, now_marked, problems)
        was_asked_for = self._discovery.was_asked_for
        chosen = set(filter(was_asked_for, items))
        named = (s for s in suites if not s.items or any(map(was_asked_for, s.items.values())))
        asked = [each for each in named if each.choose(chosen)]
        with gathering(problems):
            asked += self._unseen(session, suites, asked)

        failures = ImportFailures.of(self._config)
        gone = self._catalog.left_out(self._discovery.found, [s.suite.folder for s in suites])
        notes = [*(gone if self._requested else ()), *failures.notes()]
        for error in failures.errors:
            self._execution.report_error(error)
        if problems:
            self._execution.refuse(str(InputError(*dict.fromkeys(problems))))
        elif self._requested and not (suites or asked or session.testsfailed):
            self._execution.refuse("\n".join([NO_SUITES, *notes]))
        self._execution.prepare(session, asked, notes)
        self._keep(items, now_marked, suites, asked)

    def _keep(
        self,
        items: list[pytest.Item],
        marked: Sequence[pytest.Item],
        suites: Sequence[CollectedSuite],
        asked: Sequence[CollectedSuite],
    ) -> None:
        shown = {item for each in asked for item in self._execution.items_of(each)}
        shown |= set(filter(marked_tests.lacks_its_marker, items))
        files = {item.path for item in (*marked, *shown)}
        ours = {item for each in suites for item in (*each.items.values(), each.verdict)}
        collected = [
            item
            for item in self._without_non_cases(items, suites)
            if item.path in files or not self._discovery.is_only_for_suites(item.path)
        ]
        if self._options.mode == "test":
            only_suites = self._config.option.skillopt_only
            shown |= {i for i in collected if i not in ours and (_is_marked(i) or not only_suites)}
        kept = [item for item in collected if item in shown]
        kept += [each.verdict for each in asked if each.verdict]
        self._config.hook.pytest_deselected(items=list({*collected} - {*kept}))
        items[:] = kept
        correct_counts(self._config, items)

    def _unseen(
        self, session: pytest.Session, suites: list[CollectedSuite], asked: list[CollectedSuite]
    ) -> list[CollectedSuite]:
        """A gate judges a suite whose cases the change deleted or hid, whatever `-k` says."""
        known = {each.suite.folder: each for each in suites}
        unseen = self._execution.unseen_suites([each.suite.folder for each in asked])
        return [known.get(suite.folder) or self._join(session, suite, []) for suite in unseen]

    def _is_wanted(self, folder: Path) -> bool:
        named = (file in self._options.paths for file in case_files_in(folder, self._options.root))
        return self._requested or any(named) or self._collects(folder)

    def _collects(self, folder: Path) -> bool:
        """Broken settings that name `collect` count, so that they are reported."""
        try:
            return load_settings(self._options.root, folder, self._options.flags).collect
        except InputError:
            files = (place / "skillopt.yaml" for place in (self._options.root, folder))
            return any(file.is_file() and b"collect" in file.read_bytes() for file in files)

    def _suite_of(self, test: pytest.Function) -> Suite | None:
        """None if the suite is not to run."""
        folder = marked_tests.folder_of(test)
        is_named = folder in self._catalog.loaded or folder in self._options.paths
        if test.path in self._discovery.other_tests and not is_named:
            return None
        marked_tests.check_test(test, skill_by_flag=bool(self._options.skill))
        return self._catalog.suite(folder) if self._wants(folder) else None

    def _gather(
        self, session: pytest.Session, marked: Sequence[pytest.Item], problems: list[Problem]
    ) -> list[CollectedSuite]:
        by_folder: dict[Path, list[pytest.Item]] = {}
        for item in marked:
            if isinstance(item, CaseItem):
                by_folder.setdefault(item.folder, []).append(item)
            elif isinstance(item, pytest.Function):
                # Again, as unittest's classes and a parameter's marker escape `prepare_test`.
                suite = None
                with gathering(problems):
                    suite = self._suite_of(item)
                if suite is None:
                    item.add_marker(pytest.mark.skip(reason=_BROKEN if self._requested else _INERT))
                elif "agent" in item.fixturenames and not is_marked_skip(item):
                    by_folder.setdefault(suite.folder, []).append(item)
        suites = filter(None, map(self._catalog.suite, by_folder))
        return [self._join(session, suite, by_folder[suite.folder]) for suite in suites]

    def _join(
        self, session: pytest.Session, suite: Suite, items: list[pytest.Item]
    ) -> CollectedSuite:
        """Add a suite's tests to its cases. One that asks for `case` stands in for that line."""
        tests = {item.nodeid: item for item in items if isinstance(item, pytest.Function)}
        cases = [marked_tests.case_of(test) for test in tests.values()]
        replaced = {case.line_id for case in cases}
        lines = [case for case in suite.all_cases if case.id not in replaced]
        suite = replace(suite, all_cases=(*lines, *cases))
        for case in cases:
            tests[case.id].extra_keyword_matches.update(filter(None, [case.task_type]))

        folder = suite.folder
        if has_verdict(self._options.mode, suite) and folder not in self._verdicts:
            name = verdict_file(suite)
            path = folder / Path(name).name
            parent = SkillFile.from_parent(session, path=path, nodeid=name, name=name)
            self._verdicts[folder] = VerdictItem.from_parent(parent, name="verdict", folder=folder)
        by_id = {i.case.id if isinstance(i, CaseItem) else i.nodeid: i for i in items}
        return CollectedSuite(suite, by_id, self._verdicts.get(folder))

    @staticmethod
    def _without_non_cases(
        items: Sequence[pytest.Item], suites: Sequence[CollectedSuite]
    ) -> list[pytest.Item]:
        """Less the excluded tests, and the lines for which a test stands in."""
        own = {item for each in suites for item in each.all_items.values()}
        left_out = own - {item for each in suites for item in each.items.values()}
        return [item for item in items if item not in left_out]


def _is_marked(item: pytest.Item) -> bool:
    return item.get_closest_marker("skill") is not None
