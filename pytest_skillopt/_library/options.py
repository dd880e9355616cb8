"""What a run was asked to do, whoever asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._suites.settings_files import Layer
from pytest_skillopt._suites.skill import skill_file_in

if TYPE_CHECKING:
    from pytest_skillopt._reports.report import ModeName


@dataclass(frozen=True, kw_only=True)
class Options:
    root: Path
    mode: "ModeName" = "test"
    paths: Sequence[Path] = ()
    """The suites, case files and folders that were named, as absolute paths."""
    flags: Sequence[Layer] = ()
    """Settings that override the files'. The last wins."""
    skill: Path | None = None
    """The file to use in place of each suite's main prompt."""
    targets: Sequence[Layer] = ()
    """For a comparison, what names each target."""
    skills: Sequence[Path | str | Mapping[str, str]] = ()
    """For a comparison, the skills besides the suite's own: files, folders or texts."""
    out: Path | None = None
    """Where each suite's output folder goes. Without it, nothing is written."""
    standalone: bool = False
    """Read only the named case file, and write directly into `out`."""
    base: str | None = None
    dry_run: bool = False
    fresh: bool = False
    yes: bool = False
    no_model: bool = False
    train_flags: Sequence[str] = ()
    """The flags with which `skillopt train` would have the same models and caps."""

    @property
    def spare_skill(self) -> Path | None:
        """The skill for cases that have none of their own."""
        first = self.skills[0] if self.skills else None
        return self.skill or (skill_option(first) if isinstance(first, Path) else None)


def skill_option(path: Path) -> Path:
    """The file that `--skill PATH` means."""
    if (file := skill_file_in(path) or path).is_file():
        return file.resolve()
    cause = f"{path} is neither a file nor a skill's folder"
    raise InputError(Problem("--skillopt-skill", cause, "name a SKILL.md or a prompt file"))
