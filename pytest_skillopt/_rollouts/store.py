"""Every finished model call, in one SQLite file, under a key made of what was really sent."""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import FatalError
from pytest_skillopt._core.files import File, Files, make_private_folder
from pytest_skillopt._core.messages import Image, Message
from pytest_skillopt._core.redaction import holds_secret, redact
from pytest_skillopt._core.secret_search import treat_as_secret
from skillopt_graders import ToolCall, Usage

FOLDER = ".skillopt"
_KEY_VARIABLE = "key variable "
VERSION = 2
_APPLICATION_ID = int.from_bytes(b"SkOp")
_SCHEMA = f"""
BEGIN;
CREATE TABLE calls (
    key TEXT PRIMARY KEY, created REAL NOT NULL, model TEXT NOT NULL,
    request TEXT NOT NULL, response TEXT NOT NULL
);
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE call_blobs (
    key TEXT REFERENCES calls ON DELETE CASCADE, digest TEXT, PRIMARY KEY (key, digest)
) WITHOUT ROWID;
CREATE TABLE test_openings (suite TEXT NOT NULL, opened REAL NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""
_MIGRATIONS = {
    2: "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
}
"""What leads to each version. A new store goes the same way as an old one."""


@dataclass(frozen=True)
class StoredCall:
    """A call as `skillopt show` lays it out."""

    key: str
    model: str
    created: float
    purpose: str
    system: str
    prompt: str
    files: Files
    response: Response
    messages: tuple[Message, ...] = ()


class StoredReply(NamedTuple):
    response: Response
    created: float
    inputs: tuple[str, ...]
    """The digests of the files that were sent."""
    model_recorded: bool
    """False for a call that was stored before the serving model was."""


def key_for(identity: Mapping[str, Any], request: Request, repeat: int = 0) -> str:
    """`repeat` tells apart the same request made twice by one test."""
    return digest_of(identity, _describe(request), repeat)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


class Store:
    """Opened at its first use. Any number of threads and processes may share the file."""

    def __init__(self, root: Path, key_variables: Collection[str] = ()) -> None:
        """It notes `key_variables`, so that an export can look for their values too."""
        self._key_variables = set(key_variables)
        self.path = root / FOLDER / "store.sqlite"
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def note_key_variables(self, names: Collection[str]) -> None:
        with self._explaining_errors(), self._lock:
            self._key_variables.update(names)
            if self._connection:
                self._write_key_variables(self._connection)

    def get(self, key: str) -> StoredReply | None:
        query = "SELECT created, request, response FROM calls WHERE key = ?"
        with self._explaining_errors(), self._lock, self._database() as db:
            db.execute("BEGIN")  # So that no pruning comes between the row and its files.
            row = db.execute(query, [key]).fetchone()
            return row and _load_row(db, *row)

    def put(self, key: str, model: str, request: Request, response: Response) -> StoredReply:
        skill = request.skill
        files = [*skill.files.values(), *skill.siblings.values()] if skill else []
        files += [_system(request), *request.files.values()]
        files += [File(image.data) for message in request.messages for image in message.images]
        files += [File(response.state)] if response.state else []
        blobs = {file.digest: file.data for file in (*files, *response.files.values())}
        created, sent = time.time(), json.dumps(_describe(request), default=str)
        row = [key, created, model, sent, _dump_response(response)]
        with self._explaining_errors(), self._lock, self._database() as db:
            db.execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?, ?)", row)
            db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs.items())
            db.executemany(
                "INSERT OR IGNORE INTO call_blobs VALUES (?, ?)", [(key, d) for d in blobs]
            )
        return StoredReply(
            response, created, tuple(file.digest for file in request.files.values()), True
        )

    def forget(self, key: str) -> None:
        with self._explaining_errors(), self._lock, self._database() as db:
            db.execute("DELETE FROM calls WHERE key = ?", [key])

    def copy(self, key: str, new_key: str) -> None:
        query = "INSERT OR REPLACE INTO calls SELECT ?, created, model, request, response"
        files = "INSERT OR IGNORE INTO call_blobs SELECT ?, digest"
        with self._explaining_errors(), self._lock, self._database() as db:
            db.execute(f"{query} FROM calls WHERE key = ?", [new_key, key])
            db.execute(f"{files} FROM call_blobs WHERE key = ?", [new_key, key])

    def fact(self, *name: object) -> Any:
        """What an earlier run noted under this name, or None."""
        query = "SELECT value FROM facts WHERE name = ?"
        with self._explaining_errors(), self._lock, self._database() as db:
            row = db.execute(query, [digest_of(*name)]).fetchone()
            return row and json.loads(row[0])

    def set_fact(self, *name: object, value: object) -> None:
        row = [digest_of(*name), json.dumps(value)]
        with self._explaining_errors(), self._lock, self._database() as db:
            db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", row)

    def find(self, prefix: str) -> list[StoredCall]:
        """The first few calls whose key starts so."""
        query = "SELECT * FROM calls WHERE key BETWEEN ? AND ? LIMIT 5"
        with self._explaining_errors(), self._lock, self._database() as db:
            db.execute("BEGIN")
            return [_load_call(db, *row) for row in db.execute(query, [prefix, f"{prefix}~"])]

    def note_test_opened(self, suite: str) -> int:
        """Count one more scoring of a suite's test split, and return how many there have been."""
        with self._explaining_errors(), self._lock, self._database() as db:
            db.execute("INSERT INTO test_openings VALUES (?, ?)", [suite, time.time()])
            query = "SELECT count(*) FROM test_openings WHERE suite = ?"
            return int(db.execute(query, [suite]).fetchone()[0])

    def counts_by_model(self) -> list[tuple[str, int, float]]:
        """Each model, its number of calls, and the time of its oldest."""
        with self._explaining_errors(), self._lock, self._database() as db:
            query = "SELECT model, count(*), min(created) FROM calls GROUP BY model ORDER BY model"
            return db.execute(query).fetchall()

    def prune(self, before: float) -> int:
        """Delete the calls made before a time, and return their number."""
        with self._explaining_errors(), self._lock, self._database() as db:
            deleted = db.execute("DELETE FROM calls WHERE created < ?", [before]).rowcount
            # While a call is left, so are the facts that say whether it may be used.
            db.execute("DELETE FROM facts WHERE NOT EXISTS (SELECT * FROM calls)")
            db.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM call_blobs)")
        with self._explaining_errors(), self._lock, self._database() as db:
            db.execute("VACUUM")
        return deleted

    def export(self, other: "Store") -> tuple[int, int]:
        """Copy the calls that hold no secret. Returns how many were copied and left out.

        Rows are written anew, since a copy of the file would bring its free pages and its log.
        """
        treat_as_secret(self._noted_key_variables())
        copied = left_out = 0
        blobs = "SELECT digest, data FROM blobs JOIN call_blobs USING (digest) WHERE key = ?"
        checked: dict[str, str | None] = {}
        with self._explaining_errors(), self._lock, self._database() as db, other._database() as to:
            db.execute("BEGIN")
            for row in db.execute("SELECT * FROM calls"):
                key, _, model, request, response = row
                files, reply = dict(db.execute(blobs, [key])), json.loads(response)
                for digest in files.keys() - checked.keys():
                    checked[digest] = holds_secret(files[digest].decode(errors="replace"))
                made = (files[d].decode(errors="replace") for d, _ in reply["files"].values())
                text = "\n".join([model, *_texts_in([json.loads(request), reply]), *made])
                # A doubtful line of a skill would keep out all its calls, and is in git anyway.
                if any(map(checked.get, files)) or redact(text) != text:
                    left_out += 1
                    continue
                copied += 1
                to.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?)", row)
                to.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", files.items())
                to.executemany("INSERT INTO call_blobs VALUES (?, ?)", [(key, d) for d in files])
            for table in ("facts", "test_openings"):
                rows = db.execute(f"SELECT * FROM {table}")
                public = [row for row in rows if not holds_secret(f"{row[0]}\n{row[1]}")]
                to.executemany(f"INSERT INTO {table} VALUES (?, ?)", public)
        return copied, left_out

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _noted_key_variables(self) -> list[str]:
        """The variables that `api_key_env` has named in runs on this store."""
        query = "SELECT name FROM facts WHERE name LIKE ?"
        with self._explaining_errors(), self._lock, self._database() as db:
            rows = db.execute(query, [f"{_KEY_VARIABLE}%"])
            return [name.removeprefix(_KEY_VARIABLE) for [name] in rows]

    def _database(self) -> sqlite3.Connection:
        """Callers take the lock themselves: Ctrl-C can strand a generator that holds one."""
        self._connection = self._connection or self._connect()
        return self._connection

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (
            OSError,
            sqlite3.Error,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
        ) as error:
            if _is_the_machines_fault(error):
                fix = "Check the disk's space and the folder's permissions, then run again"
                raise FatalError(f"cannot use the store {self.path}: {error}. {fix}.") from None
            fix = "It is left as it is. Move it away to start a new one"
            raise FatalError(f"the store {self.path} is damaged: {error}. {fix}.") from None

    def _connect(self) -> sqlite3.Connection:
        folder = make_private_folder(self.path.parent)
        with FileLock(folder / "store.lock", mode=0o600):
            if not self.path.exists():
                self.path.touch(mode=0o600)
            db = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            try:
                self._prepare(db)
            except BaseException:
                db.close()
                raise
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        [[version]] = db.execute("PRAGMA user_version")
        [[application]] = db.execute("PRAGMA application_id")
        [[tables]] = db.execute("SELECT count(*) FROM sqlite_master")
        if tables and application != _APPLICATION_ID:
            raise ValueError("it is another program's database")
        if version > VERSION:
            raise FatalError(
                f"the store {self.path} has version {version}, which is newer than this release "
                f"reads ({VERSION}). It is left as it is. Upgrade pytest-skillopt."
            )
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON"
        )
        if not tables:
            db.executescript(_SCHEMA)
        for number, change in _MIGRATIONS.items():
            if version < number:
                db.executescript(f"BEGIN; {change}; PRAGMA user_version = {number}; COMMIT")
        self._write_key_variables(db)

    def _write_key_variables(self, db: sqlite3.Connection) -> None:
        with db:
            names = [(_KEY_VARIABLE + name,) for name in self._key_variables]
            db.executemany("INSERT OR IGNORE INTO facts VALUES (?, 'true')", names)


def _is_the_machines_fault(error: Exception) -> bool:
    """SQLite calls a missing table or column an operational error too, with its vaguest code."""
    if isinstance(error, sqlite3.OperationalError):
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) != sqlite3.SQLITE_ERROR
    return isinstance(error, OSError)


def _texts_in(value: object) -> Iterator[str]:
    """Each string, unescaped. One under a key comes with it too, as that may mark it a secret."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f'{name}: "{item[:200]}"' if isinstance(item, str) else name
            yield from _texts_in(item)


def _describe(request: Request) -> dict[str, Any]:
    """Changing what this gives for an old request would orphan every stored call."""
    skill = request.skill
    conversation = {
        "messages": request.messages != (Message("user", request.prompt),)
        and [_dump_message(message) for message in request.messages],
        "tools": [asdict(tool) for tool in request.tools],
        "keep_session": request.keep_session,
        "siblings": skill and _dump_files(skill.siblings),
    }
    return {key: value for key, value in conversation.items() if value} | {
        "purpose": request.purpose,
        "system": _system(request).digest,
        "prompt": request.prompt,
        "schema": request.schema,
        "trial": request.trial,
        "max_tokens": request.max_tokens,
        "skill": skill and [skill.name, skill.forced, _dump_files(skill.files)],
        "files": _dump_files(request.files),
        "commit": request.checkout and request.checkout.commit,
    }


def _system(request: Request) -> File:
    return File(request.system.encode(errors="replace"))


def _dump_message(message: Message) -> dict[str, Any]:
    state = {"state": File(message.state).digest} if message.state else {}
    return message.to_dict(whole_images=False) | state


def _dump_files(files: Files) -> dict[str, tuple[str, bool]]:
    return {name: (file.digest, file.executable) for name, file in files.items()}


def _dump_response(response: Response) -> str:
    return json.dumps(
        {
            "text": response.text,
            "stop": response.stop,
            "usage": response.usage and vars(response.usage),
            "tool_calls": [asdict(call) for call in response.tool_calls],
            "state": File(response.state).digest if response.state else None,
            "skill_triggered": response.skill_triggered,
            "siblings_loaded": response.siblings_loaded,
            "files": _dump_files(response.files),
            "deleted": response.deleted,
            "model": response.model,
            "stop_detail": response.stop_detail,
            "warning": response.warning,
            "seconds": response.seconds,
        },
        default=str,
    )


def _load_blob(db: sqlite3.Connection, digest: str) -> bytes:
    row = db.execute("SELECT data FROM blobs WHERE digest = ?", [digest]).fetchone()
    if row is None or hashlib.sha256(row[0]).hexdigest() != digest:
        raise ValueError("a stored file is missing or altered")
    return bytes(row[0])


def _load_files(db: sqlite3.Connection, files: Mapping[str, Any]) -> dict[str, File]:
    return {name: File(_load_blob(db, digest), runs) for name, (digest, runs) in files.items()}


def _load_row(db: sqlite3.Connection, created: float, request: str, response: str) -> StoredReply:
    data = json.loads(response)
    inputs = tuple(digest for digest, _ in json.loads(request)["files"].values())
    return StoredReply(_load_response(db, data), created, inputs, "model" in data)


def _load_response(db: sqlite3.Connection, data: Mapping[str, Any]) -> Response:
    return Response(
        data["text"],
        stop=data["stop"],
        usage=data["usage"] and Usage(**data["usage"]),
        tool_calls=tuple(ToolCall(**call) for call in data["tool_calls"]),
        state=_load_blob(db, data["state"]) if data.get("state") else b"",
        skill_triggered=data["skill_triggered"],
        siblings_loaded=tuple(data.get("siblings_loaded", ())),
        files=_load_files(db, data["files"]),
        deleted=tuple(data["deleted"]),
        model=data.get("model"),
        stop_detail=data.get("stop_detail", ""),
        warning=data.get("warning", ""),
        seconds=data.get("seconds"),
    )


def _load_message(db: sqlite3.Connection, data: Mapping[str, Any]) -> Message:
    images = [Image(_load_blob(db, i["digest"]), i["media_type"]) for i in data.get("images", ())]
    return Message(
        data["role"],
        data["content"],
        images=tuple(images),
        tool_calls=tuple(ToolCall(**call) for call in data.get("tool_calls", ())),
        tool_call_id=data.get("tool_call_id", ""),
        failed=data.get("failed", False),
    )


def _load_call(
    db: sqlite3.Connection, key: str, created: float, model: str, request: str, response: str
) -> StoredCall:
    sent = json.loads(request)
    messages = sent.get("messages", [{"role": "user", "content": sent["prompt"]}])
    return StoredCall(
        key=key,
        model=model,
        created=created,
        purpose=sent["purpose"],
        system=_load_blob(db, sent["system"]).decode(),
        prompt=sent["prompt"],
        messages=tuple(_load_message(db, message) for message in messages),
        files=_load_files(db, sent["files"]),
        response=_load_response(db, json.loads(response)),
    )
