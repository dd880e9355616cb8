"""Copilot CLI: `session-state/<id>/events.jsonl`. The first record says whose it is."""

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_skillopt._sleep.transcripts.session import Reader, Record, Session

BOOKKEEPING = ("session.", "assistant.", "tool.", "skill.", "permission.", "subagent.", "hook.")


def find(home: Path, project: Path) -> Iterator[Path]:
    return (home / "session-state").glob("*/events.jsonl")


def read(record: Record, session: Session) -> bool:
    data = record.get("data", {})
    match record["type"]:
        case "session.start":
            session.id = str(data["sessionId"])
            session.cwd = str(data["context"]["cwd"])
            session.commit = str(data["context"].get("headCommit", ""))
        case "system.message":
            session.headless |= "running in non-interactive mode" in data["content"]
        case "user.message":
            session.typed(data["content"], record)
        case "assistant.message":
            session.replied(data["content"])
        case "skill.invoked" | "skill.invoked_ref" if data.get("trigger") == "user-invoked":
            session.next_skill = str(data["path"])
        case "skill.invoked" | "skill.invoked_ref":
            session.loaded(str(data["path"]))
        case "permission.completed" if data["result"]["kind"] == "denied-interactively-by-user":
            session.rejected = True
            session.typed(data["result"].get("feedback") or "", record)
        case kind:
            return bool(kind.startswith(BOOKKEEPING))
    return True


READER = Reader(find, read, bulk=re.compile(rb'"type": ?"tool\.'))
