"""Running pytest on behalf of the `skillopt` command."""

from pathlib import Path

import pytest

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._session.pytest_private import find_rootdir


def rootdir_for(path: Path) -> Path:
    """The rootdir that `pytest PATH` has from the current folder. `path` need not exist yet."""
    path = path.absolute()
    try:
        return find_rootdir(next(each for each in (path, *path.parents) if each.exists()))
    except pytest.UsageError as error:
        raise InputError(Problem("pytest's configuration", str(error), "mend that file")) from None
