"""From conversations to what a judge, an optimizer and a report are shown of them."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_skillopt._core.files import File
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.text import redacted
from pytest_skillopt._evaluator import ShownMessage, Transcript
from pytest_skillopt._rollouts.conversation import Conversation
from pytest_skillopt._rollouts.payer import stop_of
from skillopt_graders.internal import visible_text

_FILE_EXCERPT = 1500


def transcript_of(chats: Sequence[Conversation]) -> Transcript:
    """Several turns read as one, numbered."""

    def joined(texts: list[str]) -> str:
        if len(texts) == 1:
            return texts[0]
        return "\n\n".join(f"[call {number}]\n{text}" for number, text in enumerate(texts, 1))

    responses = [response for chat in chats for response in chat.responses]
    calls = [call for chat in chats for call in chat.calls]
    images = tuple(image for chat in chats for image in chat.images)
    values = {name: value for chat in chats for name, value in (chat.vars or {}).items()}
    stopped = next((each for each in responses if stop_of(each) != "complete"), None)
    further = [
        *(f"{name}={value}" for name, value in values.items()),
        *(message.content for chat in chats for message in chat.opening.history),
    ]
    return Transcript(
        task=joined([task for chat in chats if chat.calls for task in chat.tasks]),
        reply=joined([visible_text(response.text) for response in responses]),
        stop=stop_of(stopped) if stopped else "complete",
        stop_detail=stopped.stop_detail if stopped else "",
        inputs=(
            *(digest for call in calls for digest in call.inputs),
            *(image.digest for image in images),
            *(File(text.encode(errors="replace")).digest for text in further),
        ),
        tool_calls=tuple(call for response in responses for call in response.tool_calls),
        files={name: _excerpt(file) for r in responses for name, file in r.files.items()},
        keys=tuple(call.key for call in calls),
        conversation=() if all(chat.is_plain for chat in chats) else _lines_of(chats),
        images=images,
        vars=values,
        tools=tuple(each.tool for chat in chats for each in chat.tools.values()),
        skills=_skills_loaded(chats[0]) if chats else None,
    )


def task_for_judge(chat: Conversation, whole: bool = False) -> str:
    """All up to the user's latest message or, if the `whole` is graded, up to the last reply."""
    if not (chat.opening.history or chat.tasks[1:] or chat.images or chat.vars):
        return chat.tasks[-1]
    lines = chat.lines
    if not whole:
        lines = lines[: max(n for n, line in enumerate(lines) if line.role == "user") + 1]
    elif lines[-1].role == "assistant":
        lines = lines[:-1]
    return render_prompt(__package__, "conversation", lines=lines, vars=chat.vars, whole=whole)


def _skills_loaded(chat: Conversation) -> tuple[str, ...] | None:
    if (skill := chat.opening.skill) is None or skill.forced or not chat.responses:
        return None
    own = [skill.name] * any(each.skill_triggered for each in chat.responses)
    return tuple(dict.fromkeys([*own, *(n for r in chat.responses for n in r.siblings_loaded)]))


def _lines_of(chats: Sequence[Conversation]) -> tuple[ShownMessage, ...]:
    lines: list[ShownMessage] = []
    turns = 0
    for chat in chats:
        if lines and chat.lines:
            lines.append(ShownMessage("note", "a new conversation"))
        lines += (replace(line, turn=line.turn and turns + line.turn) for line in chat.lines)
        turns += len(chat.tasks)
    return tuple(lines)


def _excerpt(file: File) -> str:
    start = file.data[: 10 * _FILE_EXCERPT]
    if b"\0" in start:
        return f"(binary, {len(file.data):,} bytes)"
    return redacted(start.decode(errors="replace"), _FILE_EXCERPT)
