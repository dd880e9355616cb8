"""Codex: `sessions/Y/M/D/rollout-*.jsonl`. The first record says whose it is."""

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_skillopt._sleep.transcripts.session import Reader, Record, Session, text_of

BOOKKEEPING = {"response_item", "turn_context", "world_state", "token_usage_record", "compacted"}


def find(home: Path, project: Path) -> Iterator[Path]:
    for folder in ("sessions", "archived_sessions"):
        yield from (home / folder).rglob("rollout-*.jsonl")


def read(record: Record, session: Session) -> bool:
    kind = record["type"]
    if kind == "event_msg":
        _read_event(record["payload"], record, session)
    elif kind == "session_meta":
        meta = record["payload"]
        source = meta.get("source", "cli")
        session.cwd = str(meta["cwd"])
        session.headless = source in ("exec", "mcp") or isinstance(source, dict)  # A sub-agent.
        session.commit = str((meta.get("git") or {}).get("commit_hash", ""))
    else:
        return kind in BOOKKEEPING
    return True


def _read_event(event: Record, record: Record, session: Session) -> None:
    item = event["item"] if event["type"] == "item_completed" else event
    match item["type"]:
        case "UserMessage":
            session.typed(text_of(item["content"]), record)
        case "AgentMessage":
            session.replied(text_of(item["content"]))
        case "user_message":  # This and the next are what older releases wrote.
            session.typed(item["message"], record)
        case "agent_message":
            session.replied(item["message"])


READER = Reader(find, read, bulk=re.compile(rb'"type": ?"response_item"'))
