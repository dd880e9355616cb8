"""The plugin's hook. An agent gives it 1.5 seconds, so it imports little and reads one file.

Claude Code shows what a hook prints at a session's end only as a failure. So the message is kept,
and shown when the next session starts.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from pytest_skillopt._core.text import count
from pytest_skillopt._sleep.conversations import threads_of
from pytest_skillopt._sleep.places import state_file_of
from pytest_skillopt._sleep.transcripts import claude
from pytest_skillopt._sleep.transcripts.session import HEAD_BYTES, Session

READING_SECONDS = 0.5
MESSAGE = (
    "You corrected {} in your last session here. Sleep can learn from that: "
    "`/skillopt-sleep harvest` lists the corrections, and `/skillopt-sleep run` starts a night."
)


def answer(event_json: bytes) -> str:
    """What to print. It never fails: no notice is worth an error in the user's session."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        event = json.loads(event_json)
        state = state_file_of(Path(os.environ.get("CLAUDE_PROJECT_DIR") or event["cwd"]).resolve())
        notice = state.with_suffix(".notice")
        is_headless = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
        if is_headless or "transcript_path" not in event:  # Copilot runs it too, and gives none.
            return ""
        if event["hook_event_name"] == "SessionEnd":
            corrected = _corrected_requests(Path(event["transcript_path"]))
            message = MESSAGE.format(count(corrected, "request")) if corrected else ""
            _keep(notice, message)
        else:
            message = notice.read_text("utf-8")
            if state.exists() and state.stat().st_mtime > notice.stat().st_mtime:
                message = ""  # A night has run since.
            notice.unlink()
        return json.dumps({"systemMessage": message}) + "\n" if message else ""
    return ""


def _keep(notice: Path, message: str) -> None:
    if message:
        for folder in (notice.parent.parent, notice.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        notice.touch(mode=0o600)
        notice.write_text(message, "utf-8")


def _corrected_requests(transcript: Path) -> int:
    session, deadline = Session(transcript.stem, "claude"), time.monotonic() + READING_SECONDS
    with transcript.open("rb") as lines:
        for line in lines:
            if session.headless or time.monotonic() > deadline:
                break
            if not claude.READER.bulk.search(line, 0, HEAD_BYTES):
                with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
                    claude.read(json.loads(line), session)
    return sum(bool(t.corrections and t.request) for t in threads_of(list(session.turns)))
