"""The other skills among which an agent chooses, in a trigger case."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_skillopt._core.calls import installed_name
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.redaction import redact_real
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.project import project_top
from pytest_skillopt._suites.skill import read_skill, skill_file_in

_READ_WHEN_CHOOSING = ("name", "description", "when_to_use", "disable-model-invocation", "paths")


class Sibling(NamedTuple):
    file: Path
    text: str
    """Only what an agent chooses by. So none of its code runs, and its body is in no call's key."""


def find_siblings(root: Path, folder: Path, name: str, globs: Sequence[str]) -> dict[str, Sibling]:
    """By name, within the project. Another copy of the skill called `name` is no sibling."""
    top, found, taken = project_top(root), {}, {installed_name(name)}
    patterns = (os.path.normpath(Path(glob.escape(str(folder)), each)) for each in globs)
    for other in sorted({Path(p) for each in patterns for p in glob.glob(each, recursive=True)}):  # noqa: PTH207
        if other == folder or not other.resolve().is_relative_to(top):
            continue
        with suppress(InputError, OSError):  # No agent could read it either.
            if (file := skill_file_in(other)) and file.resolve().is_relative_to(top):
                skill = read_skill(file, other.name)
                key = installed_name(skill.name)
                if key not in taken and frontmatter.field(skill.prompt, "description"):
                    taken.add(key)
                    found[key] = Sibling(file, _without_body(key, skill.prompt))
    return found


def _without_body(name: str, text: str) -> str:
    spans = filter(None, (frontmatter.field_span(text, key) for key in _READ_WHEN_CHOOSING))
    entries = [redact_real(text[slice(*span)]) for span in spans]
    return render_prompt(__package__, "sibling", name=name, entries=entries) + "\n"
