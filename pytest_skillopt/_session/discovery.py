"""Finding suites where pytest would not look: in agents' hidden folders, and outside testpaths."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import pytest

from pytest_skillopt._case_files import is_case_file_name, skill_file_for
from pytest_skillopt._suites.skill import SKILL_NAMES, skill_file_in

_AGENT_FOLDERS = (".claude", ".agents", ".codex", ".github")
_MARKED_PATH = re.compile(r"""mark\.skill\(\s*["']([^"']+)""")


def widen_arguments(config: pytest.Config, out: Path, whole_suites: bool) -> set[Path]:
    """Add to pytest's arguments the suite files that it would miss.

    With `whole_suites`, tests elsewhere that belong to the same suites are added too, so that the
    paths on a command line cannot change a split. Those are returned.
    """
    here = config.invocation_params.dir
    config.args[:] = [
        str((here / arg).parent) if Path(arg).name in SKILL_NAMES else arg for arg in config.args
    ]
    paths = [Path(os.path.normpath(here / arg.partition("::")[0])) for arg in config.args]
    named = config.args_source == pytest.Config.ArgsSource.ARGS
    tops = paths if named else [config.rootpath]
    found = [file for top in tops for file in suite_files(top, config, out)]

    members: set[Path] = set()
    if whole_suites and named:
        names = {path.name for path in paths if skill_file_in(path)}
        for file in found:
            if file.suffix == ".py":
                names |= {Path(path).name for path in _MARKED_PATH.findall(_source(file))}
            elif skill := skill_file_for(file):
                names.add(skill.parent.name)
        tests = (file for file in suite_files(config.rootpath, config, out) if file.suffix == ".py")
        members = {f for f in tests if any(n in _source(f) or n in f.parts for n in names)}
        members -= {*found}
    missed = [file for file in (*found, *sorted(members)) if not _reached(file, paths, config)]
    config.args += map(str, dict.fromkeys(missed))
    return members


def suite_files(top: Path, config: pytest.Config, out: Path) -> Iterator[Path]:
    ignored = [config.invocation_params.dir / path for path in config.getoption("ignore") or ()]
    patterns = [*config.getini("python_files")]

    def is_wanted(path: Path) -> bool:
        if is_case_file_name(path.name):
            return skill_file_for(path) is not None
        is_test = any(fnmatch(path.name, pattern) for pattern in patterns)
        return is_test and path.is_file() and "mark.skill" in _source(path)

    def is_searched(folder: Path) -> bool:
        skipped = _skipped_by_pytest(folder.name, config) and folder.name not in _AGENT_FOLDERS
        elsewhere = (folder / "pyvenv.cfg").exists() or folder.match(".claude/worktrees")
        return not (skipped or elsewhere or folder == out or folder in ignored)

    if top.is_file() and is_wanted(top):
        yield top
    for parent, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if is_searched(Path(parent, name)))
        paths = (Path(parent, name) for name in sorted(files))
        yield from (path for path in paths if path not in ignored and is_wanted(path))


def _reached(file: Path, paths: Sequence[Path], config: pytest.Config) -> bool:
    routes = (file.relative_to(path).parts[:-1] for path in paths if file.is_relative_to(path))
    return any(not any(_skipped_by_pytest(name, config) for name in route) for route in routes)


def _skipped_by_pytest(name: str, config: pytest.Config) -> bool:
    return any(fnmatch(name, pattern) for pattern in config.getini("norecursedirs"))


def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")
