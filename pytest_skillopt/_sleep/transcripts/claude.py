"""Claude Code: `projects/<encoded cwd>/<id>.jsonl`."""

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_skillopt._sleep.transcripts.session import Reader, Record, Session, text_of

BOOKKEEPING = re.compile(
    r"attachment|system|summary|progress|(permission-)?mode|last-prompt|queue-operation|cost-state"
    r"|file-history-.*|api-request.*|call-started|tools-used|atis-latch|.*-title"
)
NOT_TYPED = ("<local-command-", "<bash-", "<task-notification", "[Request interrupted")
ADDED_BY_THE_AGENT = re.compile(r"(?s)<(system-reminder|ide_\w{1,30})>.*?(?:</\1>|\Z)")
COMMAND = re.compile(r"<command-name>(/[^<]{1,100})<")
FOLDER_CHARS = 150


def find(home: Path, project: Path) -> Iterator[Path]:
    """A folder's name only rules projects out: `app/v2` and `app-v2` share one."""
    wanted = _encoded(str(project))[:FOLDER_CHARS]
    for folder in (home / "projects").glob("*/"):
        if _encoded(folder.name).startswith(wanted):
            yield from folder.glob("*.jsonl")


def _encoded(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", path + "/")


def read(record: Record, session: Session) -> bool:
    if not session.cwd and "cwd" in record:
        session.cwd = str(record["cwd"])
        session.headless = record.get("entrypoint", "").startswith("sdk")
    kind = record["type"]
    if kind not in ("user", "assistant"):
        return bool(BOOKKEEPING.fullmatch(kind))
    if record.get("isSidechain") or record.get("isMeta") or "toolUseResult" in record:
        return True
    text = text_of(record["message"]["content"])
    if kind == "assistant":
        session.replied(text)
    elif command := COMMAND.search(text, 0, 400):
        session.typed(command[1], record)
    elif _is_human(record) and not text.startswith(NOT_TYPED):
        session.typed(ADDED_BY_THE_AGENT.sub("", text), record)
    return True


def _is_human(record: Record) -> bool:
    origin = record.get("origin") or {"kind": "human"}  # Older releases do not say.
    is_sent = record.get("isCompactSummary") or record.get("promptSource") == "sdk"
    return origin["kind"] == "human" and not is_sent


READER = Reader(find, read, bulk=re.compile(rb'"tool_result"[,}]'))
