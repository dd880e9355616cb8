"""Finding a project's transcripts and streaming them, newest first."""

import json
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from pytest_skillopt._core import limits
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.redactor import Redactor
from pytest_skillopt._sleep.transcripts import claude, codex, copilot
from pytest_skillopt._sleep.transcripts.session import HEAD_BYTES, Reader, Session

READERS = {"claude": claude.READER, "codex": codex.READER, "copilot": copilot.READER}


@dataclass
class Harvest:
    """The sessions of one project, redacted. Iterating fills in the counts."""

    config: Config
    redactor: Redactor
    done: Mapping[str, int] = field(default_factory=dict)
    """The size that each transcript had when an earlier night finished with it."""
    read: dict[str, int] = field(default_factory=dict)
    """The size of each transcript that gave a session."""
    skipped: Counter[str] = field(default_factory=Counter)

    def __iter__(self) -> Iterator[Session]:
        for _, path, size, agent in sorted(self._recent_files(), reverse=True):
            if 0 < self.config.max_sessions <= len(self.read):
                self.skipped["transcripts past max_sessions"] += 1
            elif session := self._read(path, agent):
                self.read[str(path)] = size
                yield self._redacted(session)

    def _recent_files(self) -> Iterator[tuple[float, Path, int, str]]:
        hours = self.config.lookback_hours
        oldest = time.time() - hours * 3600 if hours else 0
        for agent in self.config.sources:
            for path in READERS[agent].find(self.config.home_of(agent), self.config.project):
                status = _status(path)
                if status is None:
                    self.skipped["unreadable transcripts"] += 1
                elif status.st_mtime < oldest:
                    self.skipped["old transcripts"] += 1
                elif self.done.get(str(path)) == status.st_size:
                    self.skipped["transcripts done on earlier nights"] += 1
                else:
                    yield status.st_mtime, path, status.st_size, agent

    def _read(self, path: Path, agent: str) -> Session | None:
        session, reader, is_ours = Session(path.stem, agent), READERS[agent], False
        try:
            with path.open("rb", buffering=1 << 18) as stream:
                for line in self._lines(stream):
                    if is_ours and reader.bulk.search(line, 0, HEAD_BYTES) and line[-1:] == b"\n":
                        continue
                    self._read_line(line, reader, session)
                    if session.cwd and not is_ours:
                        is_ours = belongs(session.cwd, self.config.project)
                        if not is_ours:
                            self.skipped["other projects' transcripts"] += 1
                            return None
                    if session.headless:
                        self.skipped["headless runs"] += 1
                        return None
        except OSError:
            self.skipped["unreadable transcripts"] += 1
            return None
        if session.unsigned == len(session.turns) == 1:
            self.skipped["headless runs"] += 1
            return None
        return session if is_ours and session.turns else None

    def _lines(self, stream: BinaryIO) -> Iterator[bytes]:
        while line := stream.readline(limits.LINE_BYTES):
            if len(line) < limits.LINE_BYTES:
                yield line
                continue
            self.skipped["oversized lines"] += 1
            while line and not line.endswith(b"\n"):
                line = stream.readline(limits.LINE_BYTES)

    def _read_line(self, line: bytes, reader: Reader, session: Session) -> None:
        try:
            if not reader.read(json.loads(line), session):
                self.skipped["unknown records"] += 1
        except (ValueError, RecursionError):
            if line.strip():
                self.skipped["broken lines"] += 1
        except (LookupError, TypeError, AttributeError):  # A known type in a new shape.
            self.skipped["unknown records"] += 1

    def _redacted(self, session: Session) -> Session:
        texts = self.redactor.redacted([(turn.typed, turn.reply) for turn in session.turns])
        for turn, (typed, reply) in zip(session.turns, texts, strict=True):
            turn.typed, turn.reply = typed, reply
        return session


def _status(path: Path) -> os.stat_result | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def belongs(cwd: str, project: Path) -> bool:
    """Whether a folder is the project or lies in it, outside any repository of its own."""
    if "\0" in cwd or not Path(cwd).is_absolute():
        return False
    folder = Path(os.path.realpath(cwd.encode(errors="replace").decode()))
    between = [path for path in (folder, *folder.parents) if project in path.parents]
    return folder.is_relative_to(project) and not any((p / ".git").is_dir() for p in between)
