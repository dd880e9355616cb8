"""A lock on a file or folder, which leaves nothing in it, and ends however its holder dies."""

import hashlib
import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout, lock_descriptor


def lock(path: Path) -> ExitStack:
    """Wait for the lock, and hold it until the result is closed or its `with` ends."""
    with ExitStack() as held:
        if sys.platform == "win32":
            held.enter_context(_stand_in(path))
        else:
            held.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            with suppress(OSError):  # Some file systems have no locks.
                lock_descriptor(descriptor)
        return held.pop_all()


def lock_if_abandoned(path: Path) -> ExitStack | None:
    """None if it is locked, cannot be locked, is a link, or is another user's."""
    with suppress(OSError, Timeout), ExitStack() as held:
        if sys.platform == "win32":
            held.enter_context(_stand_in(path).acquire(blocking=False))
            is_free = path.resolve() == path.parent.resolve() / path.name
        else:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            held.callback(os.close, descriptor)
            is_ours = os.fstat(descriptor).st_uid == os.getuid()
            is_free = is_ours and lock_descriptor(descriptor, blocking=False)
        return held.pop_all() if is_free else None
    return None


def _stand_in(path: Path) -> FileLock:
    """Windows can neither lock a folder, nor rename a file that is open."""
    name = hashlib.sha256(os.fsencode(os.path.normcase(path.resolve()))).hexdigest()[:32]
    return FileLock(Path(tempfile.gettempdir(), f"skillopt-{name}.lock"), thread_local=False)
