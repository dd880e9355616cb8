"""The skills that transcripts name, and which of them are the user's to change."""

import os
import re
from pathlib import Path

from pytest_skillopt._sleep.config import AGENTS, Config
from pytest_skillopt._sleep.places import key_of
from pytest_skillopt._suites.project import is_installed_or_generated
from pytest_skillopt._suites.skill import skill_file_in

_WORKTREE = re.compile(r"^\.claude/worktrees/[^/]+/")


def stored_path(loaded: str, config: Config) -> str:
    """One name for a skill, through whichever link or worktree the agent reached it."""
    if not loaded or "\0" in loaded:
        return ""
    path = _real(config.project / loaded.encode(errors="replace").decode())
    if not path.is_relative_to(config.project):
        return path.as_posix()
    return _WORKTREE.sub("", path.relative_to(config.project).as_posix())


def own_skill(stored: str, config: Config) -> Path | None:
    """The file to train. An update would overwrite a plugin's or a package's skill."""
    path, named = config.project / stored_path(stored, config), config.live_files["skill"]
    if _real(path) == _real(named):
        return named
    is_there = os.path.isdir(path.parent)  # noqa: PTH112
    if is_there and _is_own(_real(path.parent), config) and (file := skill_file_in(path.parent)):
        return file if _is_own(_real(file).parent, config) else None
    return named if config.target_skill_path and named.parent.name == path.parent.name else None


def kind_of(skill: Path, config: Config) -> str:
    """The key of a live file in a night's records. It also goes into file names."""
    if skill == config.live_files["skill"]:
        return "skill"
    name = re.sub(r"[^\w-]", "-", skill.parent.name, flags=re.ASCII)[:60]
    return f"skill-{name}-{key_of(skill)[:4]}"


def _is_own(folder: Path, config: Config) -> bool:
    homes = [_real(home) for home in (*map(config.home_of, AGENTS), Path.home() / ".agents")]
    if any(folder.parent == _real(home / "skills") for home in homes):
        return True
    project = config.project
    if not folder.is_relative_to(project) or any(map(folder.is_relative_to, homes)):
        return False
    between = [path for path in (folder, *folder.parents) if project in path.parents]
    is_submodule = any((path / ".git").exists() for path in between)
    return not (is_submodule or is_installed_or_generated(folder, project))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
