"""What the judge is shown. It is a store key, so it is the same for the same work."""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from skillopt_graders._grader import is_unfinished
from skillopt_graders._reply import Block, Briefing, Reply, ToolCall
from skillopt_graders._text import graded_text
from skillopt_graders._workspace import FILE_BYTES, read_start

TEXT_CHARS = 100_000
CALL_CHARS = 2_000
ALL_CALLS_CHARS = 40_000
OUTPUT_CHARS = 8_000
ALL_OUTPUTS_CHARS = 40_000
FILE_CHARS = 20_000
ALL_FILES_CHARS = 100_000
FILES = 100
SKILL_FILES = 10
ALL_SKILL_FILES_CHARS = 40_000
SECRET_CHARS = 20_000
"""Longer than any secret, a private key included."""

_SHARES = [0.7**step for step in range(11)]
_CHARS_A_TOKEN = 3
"""Logs and code take more tokens than prose does."""
_OTHER_TOKENS = 2_000
"""For the judge's instructions and its verdicts."""
_TAG_CHARS = 80
_LEAST_OUTPUT_CHARS = 400
_PATH = re.compile(r"[\w./+-]+", re.ASCII)

# Tools' own folders, and those in which a skill is installed: it must not sway its own judge.
_SKIPPED = re.compile(
    r"\.(git|claude|agents|codex|copilot|venv|\w+_cache)|node_modules|__pycache__"
)


def evidence_for(reply: Reply, criteria: Sequence[str]) -> list[Block]:
    """To fit the judge's window, tools and files are cut. The task and the reply are not."""
    briefing = reply._context.briefing()
    room = _CHARS_A_TOKEN * ((briefing.window or math.inf) - _OTHER_TOKENS)
    for share in _SHARES:
        blocks = _blocks(reply, criteria, briefing, share)
        sent = [*blocks, criteria_block(criteria)]
        if sum(len(text.encode(errors="replace")) + _TAG_CHARS for _, text in sent) <= room:
            break
    return blocks


def work_in(reply: Reply) -> list[Block]:
    """The same for any judge and any criteria. Users' marks are filed under its digest."""
    return [block for block in _blocks(reply, (), Briefing(), 1) if block[0] != "reference"]


def blocks_in(prompt: str) -> list[Block]:
    """The reverse of `judge_prompt`."""
    mark = prompt.partition(">")[0].rpartition("-")[2]
    return re.findall(rf"(?s)<([a-z-]+)-{re.escape(mark)}>\n(.*?)\n</\1-{re.escape(mark)}>", prompt)


def judge_prompt(blocks: Sequence[Block], redact: Callable[[str], str]) -> str:
    # No text can hold its own hash, so none can close its block. A hash of a password would
    # let the judge's service test guesses of it.
    hashed = [(name, redact(text)) for name, text in blocks]
    mark = hashlib.sha256(json.dumps(hashed).encode()).hexdigest()[:24]
    prompt = "\n\n".join(f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in blocks)
    return prompt.encode(errors="replace").decode()


def _blocks(reply: Reply, criteria: Sequence[str], briefing: Briefing, share: float) -> list[Block]:
    """`share` scales the limits of all that may be cut to fit."""
    context = reply._context
    clipped = partial(_clipped, redact=context.redact)
    outputs = list(_outputs(reply, briefing.trained_lines, share))
    calls = "\n".join(
        f"{number}. " * bool(outputs)
        + f"{_title(call)}: "
        + clipped(json.dumps(dict(call.arguments), ensure_ascii=False, default=str), CALL_CHARS)
        for number, call in enumerate(reply.tool_calls, 1)
    )
    blocks = [
        ("task", clipped(context.task, TEXT_CHARS)),
        ("reference", clipped(context.reference_text, TEXT_CHARS)),
        *(("skill-file", file) for file in _skill_files(reply, criteria, briefing, share)),
        ("reply", clipped(graded_text(reply), TEXT_CHARS)),
        *((name, clipped(text, TEXT_CHARS)) for name, text in _extra_blocks(reply).items()),
        ("tool-calls", clipped(calls, int(ALL_CALLS_CHARS * math.sqrt(share)))),
        *(("tool-output", output) for output in outputs),
        *(("file", file) for file in _files(reply, [*criteria, calls, reply.text], share)),
    ]
    return [(name, text) for name, text in blocks if text or name == "reply"]


def criteria_block(criteria: Sequence[str]) -> Block:
    return "criteria", "\n".join(f"{n}. {text}" for n, text in enumerate(criteria, 1))


def _title(call: ToolCall) -> str:
    return f"{call.name}{' (failed)' if call.failed else ''}"


def _outputs(reply: Reply, trained_lines: Sequence[str], share: float) -> Iterator[str]:
    """Short ones stay whole. If there are too many, errors and then the latest come first."""
    calls = {n: call for n, call in enumerate(reply.tool_calls, 1) if call.output.strip()}
    room = int(ALL_OUTPUTS_CHARS * share)
    chosen = sorted(calls, key=lambda n: (not calls[n].failed, -n))[: room // _LEAST_OUTPUT_CHARS]
    texts = {}
    for done, number in enumerate(sorted(chosen, key=lambda n: len(calls[n].output))):
        text = calls[number].output.strip()
        for line in trained_lines:
            text = text.replace(line, "[skill text]")
        limit = min(OUTPUT_CHARS, room // (len(chosen) - done))
        texts[number] = _clipped(text, limit, reply._context.redact)
        room -= len(texts[number])
    yield from (f"{n}. {_title(calls[n])}\n{texts[n]}" for n in sorted(texts))
    if len(calls) > len(texts):
        yield f"({len(calls) - len(texts):,} more outputs are not shown)"


def _skill_files(
    reply: Reply, criteria: Sequence[str], briefing: Briefing, share: float
) -> Iterator[str]:
    """Those that a criterion names, unless it may mean a file of the workspace."""
    words = {Path(word.rstrip(".")).name for text in criteria for word in _PATH.findall(text)}
    if named := [n for n in sorted(briefing.skill_files) if Path(n).name in words and "." in n]:
        own = {Path(name).name for name in _names(reply.workspace)} if reply.workspace else set()
        named = [name for name in named if Path(name).name not in own][:SKILL_FILES]
    for name in named:
        limit = int(min(FILE_CHARS, ALL_SKILL_FILES_CHARS / len(named)) * share)
        yield f"{name}\n{_clipped(briefing.skill_files[name], limit, reply._context.redact)}"


def _extra_blocks(reply: Reply) -> dict[str, str]:
    """What a criterion that forbids something needs, where the graded text does not tell."""
    blocks = {"whole-reply": reply.text} if graded_text(reply) != reply.text else {}
    return blocks | ({"stop": reply.stop} if is_unfinished(reply) else {})


def _clipped(text: str, limit: int, redact: Callable[[str], str]) -> str:
    """Redaction comes first, as half of a secret matches no rule."""
    if len(text) <= limit:
        return text
    half = limit // 2
    if len(text) <= limit + 2 * SECRET_CHARS:
        text = redact(text)
        return text if len(text) <= limit else f"{text[:half]}…{text[-half:]}"
    # A file can be too long to redact whole. The margins, which may end in half a secret, go.
    start = redact(text[: half + SECRET_CHARS])[:-SECRET_CHARS]
    end = redact(text[-half - SECRET_CHARS :])[SECRET_CHARS:]
    return f"{start[:half]}…{end[-half:]}"


def _files(reply: Reply, mentions: Sequence[str], share: float) -> Iterator[str]:
    """Each file under its path. Those named in `mentions` come first, as the room may run out."""
    if reply.workspace is None:
        return
    mentions = [_clipped(text, ALL_CALLS_CHARS, str) for text in mentions]
    names = sorted(
        _names(reply.workspace),
        key=lambda name: ([Path(name).name not in text for text in mentions], name),
    )
    room, most = ALL_FILES_CHARS * share, math.ceil(FILES * share)
    limit = int(min(FILE_CHARS, room / 2))
    for name in names[:most]:
        data = read_start(reply, name, FILE_BYTES if room > 0 else 0)
        if data is None:
            continue
        if room <= 0:
            text = "(not shown, for lack of room)"
        elif b"\0" in data:
            text = f"(binary, {len(data):,} bytes)"
        else:
            text = _clipped(
                data.decode("utf-8-sig", errors="replace"), limit, reply._context.redact
            )
        room -= len(text)
        yield f"{name}\n{text}"
    if len(names) > most:
        yield f"({len(names) - most:,} more files are not shown)"


def _names(workspace: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(workspace):
        here = Path(folder).relative_to(workspace)
        folders[:] = [
            name
            for name in folders
            if not _SKIPPED.fullmatch(name) and here / name != Path(".github/skills")
        ]
        yield from ((here / name).as_posix() for name in files if name != ".git")
