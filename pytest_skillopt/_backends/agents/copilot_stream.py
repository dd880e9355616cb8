"""Reading `copilot --output-format json`, and the usage file that goes with it."""

import json
from dataclasses import replace
from pathlib import Path

from pytest_skillopt._backends.agents.stream import Event, Outcome, http_failure, total, unfinished
from pytest_skillopt._backends.http_failures import BILLING
from pytest_skillopt._core.errors import BackendError, FatalError, TransientError
from skillopt_graders import ToolCall, Usage

LOG_IN = "run `copilot login`, or check the token or the provider's key"
FATAL_KINDS = {"authentication": LOG_IN, "authorization": LOG_IN, "quota": BILLING}


def read(events: list[Event]) -> Outcome:
    outcome = Outcome()
    calls: dict[str, ToolCall] = {}
    skill_paths: dict[str, str] = {}
    failure: BackendError | None = unfinished()
    for event in events:
        data = event["data"] if isinstance(event.get("data"), dict) else event
        match event.get("type"), data:
            case "session.skills_loaded", {"skills": list(skills)}:
                listed = [skill for skill in skills if isinstance(skill, dict)]
                skill_paths |= {str(skill.get("name")): str(skill.get("path")) for skill in listed}
            case "assistant.message", {"content": str(text)}:
                if not (data.get("parentToolCallId") or event.get("agentId")):
                    outcome.text, failure = text, None
            case "tool.execution_start", {"toolCallId": str(key), "toolName": str(name)}:
                given = data.get("arguments", {})
                arguments = given if isinstance(given, dict) else {"input": given}
                calls[key] = ToolCall(name, arguments, failed=True)
            case "tool.execution_complete", {"toolCallId": str(key)} if key in calls:
                failed = not data.get("success") or total([data.get("shellExecution")], "exitCode")
                calls[key] = replace(calls[key], failed=bool(failed))
                match data, calls[key].arguments:
                    case {"error": {"code": "denied"}}, {"command": str(command)}:
                        outcome.denied_commands.append(command)
            case "session.error", _:
                failure = _failure(data)
            case "assistant.idle", {"aborted": True}:
                raise BackendError("it was stopped before it had finished")
    if failure:
        raise failure
    if not any(event.get("type") == "result" and event.get("exitCode") == 0 for event in events):
        raise unfinished()
    outcome.tool_calls = list(calls.values())
    outcome.loads = [_load(call, skill_paths) for call in outcome.tool_calls if not call.failed]
    return outcome


def read_usage(path: Path) -> Usage | None:
    try:
        models = [m["usage"] for m in json.loads(path.read_bytes())["modelMetrics"].values()]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return Usage(
        input_tokens=total(models, "inputTokens"),
        output_tokens=total(models, "outputTokens"),
        cache_read_tokens=total(models, "cacheReadTokens"),
        cache_write_tokens=total(models, "cacheWriteTokens"),
    )


def _failure(error: Event) -> BackendError:
    message, kind = str(error.get("message")), str(error.get("errorType"))
    if fix := FATAL_KINDS.get(kind):
        return FatalError(f"{message}\n    fix: {fix}")
    if isinstance(status := error.get("statusCode"), int):
        return http_failure(status, message)
    if kind == "rate_limit" or "retried" in message or "connect" in message.lower():
        return TransientError(message, rate_limited=kind == "rate_limit")
    return BackendError(message)


def _load(call: ToolCall, skill_paths: dict[str, str]) -> str:
    match call.name, call.arguments:
        case "skill", {"skill": str(name)}:
            return skill_paths.get(name, "")
        case ("view", {"path": str(text)}) | ("bash", {"command": str(text)}):
            return text
    return ""
