"""Files cannot be replaced together, so a second process finishes what a killed one began."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_skillopt._core import live_files
from pytest_skillopt._core.errors import SkilloptError
from pytest_skillopt._core.text import redacted
from skillopt_graders.internal import lock

_UNLESS_TOLD = f"import sys\nif not sys.stdin.read(): from {__name__} import recover; recover()"
"""The pipe closes without a line only if its writer has died."""


@contextmanager
def restored_if_killed(out: Path, backup: Path, allowed: Iterable[Path]) -> Iterator[None]:
    """If the watcher dies too, as in a power cut, the next `adopt` or `--undo` does its job."""
    paths = [str(path.absolute()) for path in (out, backup, *allowed)]
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _UNLESS_TOLD, *paths],
        stdin=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # The same, on Windows.
    ) as watcher:
        try:
            yield
        finally:
            watcher.communicate(b"\n")


def recover() -> None:
    out, backup, *allowed = map(Path, sys.argv[1:])
    with lock(out):
        if not live_files.is_interrupted(backup):
            return
        try:
            live_files.restore(backup, allowed)
            outcome = "The skill is as it was before the adoption."
        except SkilloptError as error:
            outcome = str(error)
    print(redacted(f"skillopt adopt was killed. {outcome}"), file=sys.stderr)
