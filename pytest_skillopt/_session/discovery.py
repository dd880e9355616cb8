"""Leading pytest to what the library's search found: in hidden folders, and outside testpaths."""

import glob
from collections.abc import Iterable
from pathlib import Path

import pytest

from pytest_skillopt._core.places import absolute
from pytest_skillopt._library.catalog import Catalog
from pytest_skillopt._library.discovery import Found, Search
from pytest_skillopt._library.flags import paths_from
from pytest_skillopt._library.options import Options
from pytest_skillopt._session.import_failures import ImportFailures


class Discovery:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.found = Found()
        self.other_tests: set[Path] = set()
        """Test files that were not named, but may hold further cases of the named suites."""
        self._config = config
        self._options = options
        self._picked: dict[Path, list[str]] = {}
        self._routes: set[Path] = set()
        """The files that were found, and the folders above them."""
        self._opened: set[Path] = set()
        """The folders that pytest enters for those files, and for nothing else."""
        self._added: set[Path] = set()

    def widen(self, catalog: Catalog) -> None:
        config, options, args = self._config, self._options, self._config.args
        ignored = [glob.escape(str(absolute(Path(p)))) for p in config.getoption("ignore") or ()]
        ignored += [str(absolute(Path(p))) for p in config.getoption("ignore_glob") or ()]
        search = Search(
            config.getini("norecursedirs"), config.getini("python_files"), ignored, options.out
        )
        found = self.found = search.find(options.paths)
        paths = paths_from(args)
        # Training takes a suite's every case, so that no command line moves a split.
        whole_suites = options.mode not in ("test", "gate")
        for index, path in enumerate(paths):
            if path.is_dir():
                args[index] = str(path)
            elif whole_suites:
                args[index], _, name = args[index].partition("::")
                self._picked.setdefault(path, []).append(name)
        if whole_suites and options.root not in options.paths:
            tests = search.find([options.root]).test_files
            self.other_tests = {*tests} - {*found.test_files, *paths}

        if config.option.skillopt_only:
            self._opened.update(filter(Path.is_dir, paths))
        files = [*catalog.case_files(found), *found.test_files, *sorted(self.other_tests)]
        for file in files:
            self._open_route(file, paths, search)
        ImportFailures.of(config).is_optional = self.is_only_for_suites

    def is_only_for_suites(self, path: Path) -> bool:
        """Whether pytest would not have come to this file by itself."""
        if path.name == "conftest.py" and self._config.option.skillopt_only:
            return True
        return path in self._added or not self._opened.isdisjoint(path.parents)

    def was_asked_for(self, item: pytest.Item) -> bool:
        own = item.nodeid.partition("::")[2]
        return item.path not in self.other_tests and any(
            name in ("", own) or own.startswith((f"{name}::", f"{name}["))
            for name in self._picked.get(item.path, [""])
        )

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        path = collection_path
        if path.is_symlink() and self._repeats_a_suite(path):
            return True
        if path in self._opened:
            return False
        inside = not self._opened.isdisjoint(path.parents)
        return True if inside and path not in self._routes else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path: Path, parent: pytest.Collector) -> pytest.Dir | None:
        """A case file that lies in a Python package has no need to import it."""
        package = path / "__init__.py"
        if self.is_only_for_suites(package) and _any_under(
            path, [*self.found.case_files, *self.found.promptfoo_configs]
        ):
            return pytest.Dir.from_parent(parent, path=path)
        return None

    def _repeats_a_suite(self, link: Path) -> bool:
        target = link.resolve() if link.is_dir() else link
        if link.parent.resolve().is_relative_to(target):
            return True
        cases = map(Path.resolve, self.found.case_files)
        return link in self.found.repeats and _any_under(target, cases)

    def _open_route(self, file: Path, paths: list[Path], search: Search) -> None:
        """Naming the file would not do: pytest drops an argument that lies under another."""
        route = [each for each in (file, *file.parents) if not _any_under(each, paths)]
        if route and not any(map(file.is_relative_to, paths)) and route[-1] not in self._added:
            self._config.args.append(str(route[-1]))
            self._added.add(route[-1])
            self._opened.update(filter(Path.is_dir, route[-1:]))
        self._opened.update(
            each
            for each in route[1:]
            if each not in self._routes and search.skipped_by_pytest(each)
        )
        self._routes.update(route)


def _any_under(folder: Path, paths: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for path in paths)
