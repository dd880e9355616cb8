"""Codex: `sessions/Y/M/D/rollout-*.jsonl`. The first record says whose it is."""

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_skillopt._sleep.transcripts.session import Reader, Record, Session, text_of

BOOKKEEPING = {"response_item", "turn_context", "world_state", "token_usage_record", "compacted"}
IDE_PREAMBLE = re.compile(
    r"(?ms)\A\s*#.*^#+ My request(?: for Codex)?:|\A\s*#+ My request for Codex:"
)
"""The editor puts its open files and selection before what the user typed."""
SKILL_FILE = re.compile(r"(?:^|[/\\])\.(?:agents|codex)[/\\](?:.+[/\\])?skills[/\\].+SKILL\.md$")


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
            session.typed(IDE_PREAMBLE.sub("", text_of(item["content"])), record)
            for block in item["content"]:
                if block["type"] == "skill":
                    session.loaded(str(block["path"]))
        case "CommandExecution" | "FileChange" if item.get("status") == "declined":
            session.rejected = True
        case "CommandExecution" if item.get("exit_code") == 0:  # Codex loads a skill by reading it.
            for step in item.get("parsed_cmd", ()):
                if step["type"] == "read" and SKILL_FILE.search(step.get("path", "")):
                    session.loaded(str(Path(session.cwd, step["path"])))
        case "AgentMessage":
            session.replied(text_of(item["content"]))
        case "user_message":  # This and the next are what older releases wrote.
            session.typed(IDE_PREAMBLE.sub("", item["message"]), record)
        case "agent_message":
            session.replied(item["message"])


READER = Reader(find, read, bulk=re.compile(rb'"type": ?"response_item"'))
