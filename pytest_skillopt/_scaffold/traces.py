"""A logged conversation as a case's earlier messages and task."""

from typing import Any, NamedTuple

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model"), "assistant"),
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")


class Trace(NamedTuple):
    task: str = ""
    messages: tuple[tuple[str, str], ...] = ()
    """The role and text of each, before the task."""
    system: str = ""
    whole: bool = True
    """False if something before the reply is not text, so that a case would ask something else."""


def is_trace(value: Any) -> bool:
    is_objects = isinstance(value, list) and all(isinstance(each, dict) for each in value)
    return is_objects and any(_role(each) and _content(each) is not None for each in value)


def read_trace(logged: list[dict[str, Any]]) -> Trace:
    """The task is the user's last message. What follows it is the logged reply, and is not sent."""
    said = [(_role(each), _text(each)) for each in logged]
    last = max((at for at, (role, _) in enumerate(said) if role == "user"), default=None)
    if last is None:
        return Trace()
    if any(role is None or text is None for role, text in said[: last + 1]):
        return Trace(whole=False)
    before = [(role, text) for role, text in said[:last] if role and text]
    return Trace(
        said[last][1] or "",
        tuple((role, text) for role, text in before if role != "system"),
        "\n".join(text for role, text in before if role == "system"),
    )


def text_of_parts(content: Any) -> str | None:
    """A message's content, if it is all text."""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text):
                texts.append(text)
            case {"text": str(text)} if part.get("type", "text") in _TEXT_PARTS:
                texts.append(text)
            case {"type": kind} if kind in _REASONING_PARTS:
                pass
            case _:
                return None
    return "\n".join(texts).strip()


def _role(message: dict[str, Any]) -> str | None:
    """As OpenAI, Anthropic and Gemini, ShareGPT, or LangChain write it."""
    return _ROLES.get(
        str(message.get("role") or message.get("from") or message.get("type")).strip().lower()
    )


def _content(message: dict[str, Any]) -> Any:
    return next((message[key] for key in ("content", "parts", "value") if key in message), None)


def _text(message: dict[str, Any]) -> str | None:
    calls_tools = message.get("tool_calls") or message.get("function_call")
    return None if calls_tools else text_of_parts(_content(message))
