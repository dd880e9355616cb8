"""Reading what an agent left in its workspace, and nothing outside it."""

import os
from pathlib import Path

from skillopt_graders._grader import GraderError
from skillopt_graders._reply import Reply

FILE_BYTES = 32_000_000


def find(reply: Reply, name: str) -> Path | None:
    """The file or folder of that name, unless it is missing or a link that leads outside."""
    if reply.workspace is None or not reply.workspace.is_dir():
        raise GraderError(f"cannot look for {name!r}: the reply has no workspace; use an agent")
    try:
        path = Path(os.path.realpath(reply.workspace / name, strict=True))
    except OSError:
        return None
    return path if path.is_relative_to(reply.workspace.resolve()) else None


def read_start(reply: Reply, name: str, size: int) -> bytes | None:
    """At most `size` bytes of a regular file, or None if there is no such file."""
    path = find(reply, name)
    if path is None or not path.is_file():
        return None
    try:
        with path.open("rb") as stream:
            return stream.read(size)
    except OSError as error:
        raise GraderError(f"cannot read {name!r}: {error.strerror}") from None


def read_text(reply: Reply, name: str) -> str | None:
    data = read_start(reply, name, FILE_BYTES + 1)
    if data is not None and len(data) > FILE_BYTES:
        raise GraderError(f"{name!r} is over the limit of {FILE_BYTES:,} bytes")
    return None if data is None else data.decode("utf-8-sig", errors="replace")
