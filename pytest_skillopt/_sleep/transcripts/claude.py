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
SKILL_FOLDER = re.compile(r"Base directory for this skill: ([^\r\n]+)")
REJECTED = "The user doesn't want to proceed with this tool use."
REASON = re.compile(r"(?s)(?:the user said|reason for the rejection):(.*?)(?:\n\nNote: |\Z)")
APPS = ("claude-vscode", "claude-desktop")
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
    if record.get("isSidechain"):
        return True
    if kind == "assistant":
        session.replied(text_of(record["message"]["content"]))
    elif kind == "user":
        _read_user(record, session)
    elif kind == "attachment" and record.get("attachment", {}).get("type") == "queued_command":
        queued = record["attachment"]  # What was typed while the agent worked.
        if queued.get("commandMode", "prompt") == "prompt" and not queued.get("isMeta"):
            _read_message(text_of(queued["prompt"]), record | queued, session)
    else:
        return bool(BOOKKEEPING.fullmatch(kind))
    return True


def _read_user(record: Record, session: Session) -> None:
    content = record["message"]["content"]
    text = text_of(content)
    if record.get("isMeta"):
        if folder := SKILL_FOLDER.match(text):
            session.loaded(f"{folder[1]}/SKILL.md")
    elif "toolUseResult" in record:
        _read_rejection(content[0], record, session)
    else:
        # A `claude -p` that the editor's agent starts inherits the editor's entrypoint.
        is_sent = record.get("promptSource") == "sdk" and not record.get("origin")
        session.unsigned += is_sent and isinstance(content, str)
        _read_message(text, record, session)


def _read_message(text: str, record: Record, session: Session) -> None:
    if not _is_human(record):
        return
    if command := COMMAND.search(text, 0, 400):
        arguments = text.partition("<command-args>")[2].partition("</command-args>")[0]
        session.typed(f"{command[1]} {arguments}", record)
    elif not text.startswith(NOT_TYPED):
        session.typed(ADDED_BY_THE_AGENT.sub("", text), record)


def _read_rejection(result: Record, record: Record, session: Session) -> None:
    """The output of a tool that ran is never the user's, whatever it says."""
    has_run = record.get("permissionDecision", {}).get("decision") == "accept"
    if has_run or not result.get("is_error") or not _is_human(record):
        return
    if (text := text_of(result["content"])).startswith(REJECTED):
        session.rejected = True
        if reason := REASON.search(text):
            session.typed(record.get("userFeedback") or reason[1], record)


def _is_human(record: Record) -> bool:
    """The editor's extension and the desktop app send a person's words through the SDK."""
    entrypoint = record.get("entrypoint", "")
    if record.get("isCompactSummary") or entrypoint.startswith("sdk"):
        return False
    if origin := record.get("origin"):  # Older releases do not say.
        return bool(origin["kind"] == "human")
    return record.get("promptSource") != "sdk" or entrypoint in APPS


READER = Reader(find, read, bulk=re.compile(rb'"tool_result"[,}](?!.{0,80}"The user doesn)'))
