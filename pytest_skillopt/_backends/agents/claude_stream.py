"""Reading `claude --output-format stream-json`."""

import json
from dataclasses import replace

from pytest_skillopt._backends.agents.stream import Event, Outcome, http_failure, total, unfinished
from pytest_skillopt._backends.http_failures import BILLING, MODEL
from pytest_skillopt._core.errors import BackendError, FatalError, TransientError
from skillopt_graders import Stop, ToolCall, Usage

FATAL_KINDS = {
    "authentication_failed": "run `claude auth login`, or check ANTHROPIC_API_KEY",
    "billing_error": BILLING,
    "model_not_found": MODEL,
}
SANDBOX_FAILED = "Sandbox is required but failed to initialize"


def read(events: list[Event]) -> Outcome:
    outcome = Outcome()
    calls: dict[str, ToolCall] = {}
    result = error_kind = None
    answered = False
    for event in events:
        match event:
            case {"type": "result"}:
                result = event
            case {"type": "assistant", "error": str(kind)}:
                error_kind = kind
            case {"type": "assistant" | "user" as role, "message": {"content": list(blocks)}}:
                answered |= role == "assistant"
                is_reply = role == "assistant" and not event.get("parent_tool_use_id")
                for block in blocks:
                    match block:
                        case {"type": "text", "text": str(text)} if is_reply:
                            outcome.text = text
                        case {"id": str(key), "name": str(name), "input": dict(arguments)}:
                            calls[key] = ToolCall(name, arguments, failed=True)
                        case {"is_error": True, "content": str(text)} if text.startswith(
                            SANDBOX_FAILED
                        ):
                            fix = "check that `bwrap` and `socat` work, or set `permissions: full`"
                            raise BackendError(f"{text.partition('. ')[0]}\n    fix: {fix}")
                        case {"tool_use_id": str(key)} if key in calls:
                            calls[key] = replace(calls[key], failed=bool(block.get("is_error")))
    if result is None:
        raise unfinished()
    outcome.stop = _stop(result, error_kind)
    if outcome.stop == "complete":
        if not answered and not result.get("num_turns"):
            raise BackendError(f"it ended without asking the model: {result.get('result')}")
        match result:
            case {"structured_output": value} if value is not None:
                outcome.text = json.dumps(value, ensure_ascii=False)
            case {"result": str(text)}:
                outcome.text = text
    outcome.usage = _usage(result)
    outcome.tool_calls = list(calls.values())
    outcome.loads = [_load(call) for call in outcome.tool_calls if not call.failed]
    match result:
        case {"permission_denials": list(denials)}:
            for denial in denials:
                match denial:
                    case {"tool_input": {"command": str(command)}}:
                        outcome.denied_commands.append(command)
    return outcome


def _stop(result: Event, error_kind: str | None) -> Stop:
    match result:
        case {"subtype": "error_max_turns"}:
            return "turn_limit"
        case {"stop_reason": "refusal"}:
            return "refused"
        case {"api_error": "max_output_tokens"}:
            return "cut_off"
        case {"subtype": "success", "is_error": False}:
            return "complete"
    message = str(result.get("result") or result.get("errors") or result.get("subtype"))
    if fix := FATAL_KINDS.get(error_kind or ""):
        raise FatalError(f"{message}\n    fix: {fix}")
    if isinstance(status := result.get("api_error_status"), int):
        raise http_failure(status, message)
    if error_kind in ("rate_limit", "server_error"):
        raise TransientError(message, rate_limited=error_kind == "rate_limit")
    raise BackendError(message)


def _usage(result: Event) -> Usage | None:
    """`modelUsage` counts subagents too, and `usage` does not."""
    if not isinstance(by_model := result.get("modelUsage"), dict):
        return None
    models = [model for model in by_model.values() if isinstance(model, dict)]
    cost = result.get("total_cost_usd")
    is_guess = any(model.get("costBasis") == "unknown" for model in models)
    cached = ("cacheReadInputTokens", "cacheCreationInputTokens")
    return Usage(
        input_tokens=total(models, "inputTokens", *cached),
        output_tokens=total(models, "outputTokens"),
        cache_read_tokens=total(models, cached[0]),
        cache_write_tokens=total(models, cached[1]),
        cost=cost if isinstance(cost, int | float) and not is_guess else None,
    )


def _load(call: ToolCall) -> str:
    match call.name, call.arguments:
        case "Skill", {"skill": str(name)}:
            return f".claude/skills/{name.strip().removeprefix('/')}/SKILL.md"
        case ("Read", {"file_path": str(text)}) | ("Bash", {"command": str(text)}):
            return text
    return ""
