"""Transcripts in the shape that Claude Code writes, for a temporary home."""

import json
import re
import uuid
from pathlib import Path

TIME = "2026-12-20T10:00:00.000Z"


def claude_folder(project):
    folder = Path.home() / ".claude" / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(project))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def record(kind, content, cwd, **keys):
    base = {"type": kind, "cwd": str(cwd), "entrypoint": "cli", "timestamp": TIME}
    return json.dumps(base | {"message": {"role": kind, "content": content}} | keys) + "\n"


def write_session(project, *typed, reply="Done.", skill=None, **keys):
    """A session in which the user types each message, and the agent gives one reply to all.

    The agent loads the `skill` folder after the first message.
    """
    path = claude_folder(project) / f"{uuid.uuid4()}.jsonl"
    lines = [
        record("user", text, project, origin={"kind": "human"}, **keys)
        + record("assistant", [{"type": "text", "text": reply}], project)
        for text in typed
    ]
    if skill:
        loading = f"Base directory for this skill: {skill}\n\nIts text."
        lines[0] = lines[0].replace("\n", "\n" + record("user", loading, project, isMeta=True), 1)
    path.write_text("".join(lines))
    return path
