"""Reading `codex exec --json`, whose failures come as prose."""

import re

from pytest_skillopt._backends.agents.stream import Event, Outcome, http_failure, total, unfinished
from pytest_skillopt._backends.http_failures import BILLING, MODEL
from pytest_skillopt._core.errors import BackendError, FatalError, TransientError
from skillopt_graders import Stop, ToolCall, Usage

LOG_IN = "run `codex login`, or set CODEX_API_KEY"
FATAL_PHRASES = {
    r"status 401|(sign|log) in again|Missing environment variable": LOG_IN,
    r"usage limit|Quota exceeded|out of credits": BILLING,
    r"model.{0,100}(is not supported|does not exist)": MODEL,
}
OUTAGE = re.compile(r"high demand|at capacity|stream disconnected|connection|timed out", re.I)
TOOLS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")
RENAMED = {"command_execution": "bash"}  # As in the other agents, so that one suite fits all.
NOT_ARGUMENTS = ("id", "type", "status", "aggregated_output", "exit_code", "result", "error")


def read(events: list[Event]) -> Outcome:
    outcome = Outcome()
    calls: dict[str, ToolCall] = {}
    stop: Stop | None = None
    for event in events:
        match event:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                outcome.text = text
            case {"item": {"id": str(key), "type": str(name)} as item} if name in TOOLS:
                arguments = {k: v for k, v in item.items() if k not in NOT_ARGUMENTS}
                failed = item.get("status", "completed") != "completed"
                calls[key] = ToolCall(RENAMED.get(name, name), arguments, failed)
                # Codex loads a skill by printing it, often in a chain whose last command fails.
                if "description:" in str(item.get("aggregated_output")):
                    outcome.loads.append(str(item.get("command")))
            case {"type": "turn.completed", "usage": usage}:
                stop = "complete"
                outcome.usage = Usage(
                    input_tokens=total([usage], "input_tokens"),
                    output_tokens=total([usage], "output_tokens"),
                    cache_read_tokens=total([usage], "cached_input_tokens"),
                    cache_write_tokens=total([usage], "cache_write_input_tokens"),
                )
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                stop = _stop(message)
    if stop is None:
        raise unfinished()
    outcome.stop = stop
    outcome.tool_calls = list(calls.values())
    return outcome


def _stop(message: str) -> Stop:
    if message.endswith("reason: max_output_tokens"):
        return "cut_off"
    if message.endswith("reason: content_filter"):
        return "refused"
    for phrase, fix in FATAL_PHRASES.items():
        if re.search(phrase, message):
            raise FatalError(f"{message}\n    fix: {fix}")
    if status := re.search(r"status:? (\d{3})\b", message):
        raise http_failure(int(status[1]), message)
    if message.startswith("{"):  # The body of a 400 comes as it is.
        raise http_failure(400, message)
    if "rate limit" in message.lower():
        raise TransientError(message, rate_limited=True)
    raise TransientError(message) if OUTAGE.search(message) else BackendError(message)
