"""pytest's rootdir and configuration file, found by its rules but without its start-up time."""

import os
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import iniconfig

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import absolute

_ALWAYS_COUNT = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_NAMES = (*_ALWAYS_COUNT, "pyproject.toml", "tox.ini", "setup.cfg")


@dataclass(frozen=True)
class PytestConfig:
    root: Path
    file: Path | None = None
    values: Mapping[str, Any] = field(default_factory=dict)

    def words(self, name: str, default: Sequence[str] = ()) -> list[str]:
        value = self.values.get(name, default)
        return shlex.split(value) if isinstance(value, str) else list(map(str, value))


def rootdir_for(path: Path) -> Path:
    """The rootdir that `pytest PATH` has from the current folder. `path` need not exist yet."""
    path = absolute(path)
    return config_for([next(filter(Path.exists, (path, *path.parents)))]).root


def config_for(paths: Sequence[Path]) -> PytestConfig:
    here = Path.cwd()
    folders = [p if p.is_dir() else p.parent for p in map(absolute, paths) if p.exists()] or [here]
    folders = [folder for folder in folders if folder.drive.lower() == folders[0].drive.lower()]
    shared = Path(os.path.commonpath(folders))
    if config := _nearest([shared]):
        return config
    for folder in (shared, *shared.parents):
        if (folder / "setup.py").is_file():
            return PytestConfig(folder)
    top = next((each for each in (shared, *shared.parents) if here.is_relative_to(each)), shared)
    return _nearest(folders) or PytestConfig(top if top.parents else shared)


def _nearest(folders: Sequence[Path]) -> PytestConfig | None:
    places = [place for folder in folders for place in (folder, *folder.parents)]
    files = [file for place in places for name in _NAMES if (file := place / name).is_file()]
    for file in files:
        if (values := _pytest_section(file)) is not None:
            return PytestConfig(file.parent, file, values)
    return next((PytestConfig(f.parent, f) for f in files if f.name == "pyproject.toml"), None)


def _pytest_section(file: Path) -> Mapping[str, Any] | None:
    section: Any
    try:
        if file.suffix != ".toml":
            name = "tool:pytest" if file.suffix == ".cfg" else "pytest"
            section = iniconfig.IniConfig(file).sections.get(name)
        elif file.name == "pyproject.toml":
            table = tomllib.loads(file.read_text("utf-8")).get("tool", {}).get("pytest", {})
            section = table.get("ini_options", table or None)
        else:
            section = tomllib.loads(file.read_text("utf-8")).get("pytest")
    except (iniconfig.ParseError, ValueError) as error:
        cause = str(error) if str(file) in str(error) else f"{file}: {error}"
        raise InputError(Problem("pytest's configuration", cause, "fix that file")) from None
    return {} if section is None and file.name in _ALWAYS_COUNT else section
