"""Codex, as `codex exec`."""

import glob
import json
import re
import sys
import tomllib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import tomli_w

from pytest_skillopt._backends.agents import (
    codex_stream,
    codex_transcript,
    environment,
    instructions,
    mcp_servers,
)
from pytest_skillopt._backends.agents.agent import AgentBackend, AgentCall, Launch
from pytest_skillopt._backends.agents.stream import AgentResult, Event
from pytest_skillopt._backends.agents.usage import priced, summed
from pytest_skillopt._backends.strict_schema import is_strict
from pytest_skillopt._backends.vendors import OPENAI
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import BackendError, FatalError
from pytest_skillopt._suites.model_spec import ModelSpec
from skillopt_graders import Usage
from skillopt_graders.internal import Finished, lock

LOGIN_SETTINGS = ("chatgpt_base_url", "forced_login_method", "forced_chatgpt_workspace_id")
MODEL_SETTINGS = (
    *("model_reasoning_effort", "model_reasoning_summary", "model_supports_reasoning_summaries"),
    *("model_verbosity", "model_context_window", "model_auto_compact_token_limit"),
    *("model_catalog_json", "personality", "tool_output_token_limit"),
)
PROVIDER_KEYS = ("auth", "env_key", "experimental_bearer_token", "requires_openai_auth")
NO_REFRESH = {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": "disabled"}
NO_RETRIES = {"request_max_retries": 0, "stream_max_retries": 0}
FEATURES_OFF = (
    *("apps", "hooks", "memories", "plugins", "unbounded_connection_retries"),
    "omit_skill_descriptions",  # A trigger case tests the description.
    "shell_snapshot",  # It would bring back the variables that commands must not see.
)
TOOL_FEATURES = (
    *("browser_use", "code_mode_host", "computer_use", "goals", "image_generation", "multi_agent"),
    *("shell_tool", "sleep_tool", "tool_suggest", "unified_exec", "view_image"),
)


class Codex(AgentBackend):
    program = "codex"
    package = "@openai/codex"
    skill_homes = (".agents/skills", ".codex/skills")
    session_folder = "home/.codex/sessions"
    login_variables = re.compile(
        r"CODEX_(API_KEY|ACCESS_TOKEN|CA_CERTIFICATE|REFRESH_TOKEN_URL_OVERRIDE)$"
    )
    takes_query = True
    mcp_transports = ("stdio", "http")
    usual_window = 258_400

    def __init__(self, spec: ModelSpec, *, root: Path, timeout: float) -> None:
        super().__init__(spec, root=root, timeout=timeout)
        folder = environment.user_folder("CODEX_HOME", ".codex")
        self._login = folder / "auth.json"
        self._user = environment.user_settings(folder / "config.toml", tomllib.loads)
        self._tuning = {key: self._user[key] for key in MODEL_SETTINGS if key in self._user}
        if catalog := self._tuning.get("model_catalog_json"):
            self._tuning["model_catalog_json"] = str(folder / Path(str(catalog)).expanduser())
        self._provider = self._choose_provider()
        if OPENAI.named_server(spec):
            for name in {"CODEX_API_KEY", "CODEX_ACCESS_TOKEN"} - {spec.api_key_env}:
                self.env.pop(name, None)
        self.describe_model(self._user.get("model_context_window"))

    @property
    def model(self) -> str:
        return self.spec.name or self._user.get("model") or ""

    @property
    def server(self) -> str:
        return str(self._provider.get("base_url", ""))

    @property
    def model_settings(self) -> dict[str, Any]:
        return self._tuning

    @property
    def key_variable(self) -> str | None:
        return self._provider.get("env_key")

    def secrets(self) -> list[str]:
        return [*super().secrets(), self._provider.get("experimental_bearer_token", "")]

    def credential(self) -> str:
        if self._provider.get("requires_openai_auth"):
            return "your Codex login"
        if OPENAI.named_server(self.spec):
            return self.key_variable or "no key"
        return self.key_variable or "the server's own settings"

    def complete(self, request: Request) -> Response:
        """A refresh token works once, and Codex takes no lock. So one run at a time may use it."""
        login = self._read_login()
        try:
            return self.attempt(request, NO_REFRESH)
        except codex_stream.LoginRefusedError as error:
            if not (self._provider.get("requires_openai_auth") and b"refresh_token" in login):
                raise
            wasted = error.usage
        try:
            with lock(self._login.resolve().parent):
                is_first = self._read_login() == login
                response = self.attempt(request, {}) if is_first else None
            response = response or self.attempt(request, NO_REFRESH)
        except BackendError as error:
            error.usage = summed([wasted, error.usage])
            raise
        return replace(response, usage=summed([wasted, response.usage]))

    def lacks_login(self) -> bool:
        logged_in = self._login.exists() or "CODEX_ACCESS_TOKEN" in self.env
        return bool(self._provider.get("requires_openai_auth")) and not logged_in

    def launch(self, call: AgentCall) -> Launch:
        if self.lacks_login():
            cause = f"not logged in: there is no {self._login}"
            raise FatalError(f"{cause}\n    fix: {codex_stream.LOG_IN}")
        home = self.stand_in_home(call)
        folder = _codex_home(call)
        folder.mkdir(exist_ok=True)
        if not OPENAI.named_server(self.spec):
            # A link, so that a refreshed token reaches the user's own file.
            (folder / "auth.json").symlink_to(self._login)
        arguments = ["exec", *(["resume"] if call.resumes else [])]
        arguments += [f"--image={path}" for path in call.image_files()]
        arguments += ["--json", "--skip-git-repo-check", "--ignore-rules"]
        config = {key: self._user[key] for key in LOGIN_SETTINGS if key in self._user} | {
            "analytics": {"enabled": False},
            "approval_policy": "never",
            "features": dict.fromkeys(FEATURES_OFF, False),
            "model_provider": "skillopt",
            "model_providers": {"skillopt": _with_query(self._provider) | NO_RETRIES},
            "project_doc_max_bytes": 0,
            "projects": {str(call.workspace.path): {"trust_level": "untrusted"}},
            "skills": {"bundled": {"enabled": False}},
        }
        config |= self._tuning
        if self.model:
            config["model"] = self.model
        if call.is_target:
            config |= self._as_target(call)
        else:
            schema = call.request.schema
            if schema and is_strict(schema):
                arguments.append(f"--output-schema={call.write('schema.json', json.dumps(schema))}")
                schema = None
            config |= _as_answerer(call, instructions.for_answer(call.request.system, schema))
        call.write(folder / "config.toml", tomli_w.dumps(config))
        env = self.env | {"HOME": str(home), "CODEX_HOME": str(folder)}
        if call.resumes:
            arguments.append(codex_transcript.start_next_turn(folder))
        return Launch([*arguments, "-"], env, call.request.prompt)

    def read(self, events: list[Event], call: AgentCall) -> AgentResult:
        outcome = codex_stream.read(events)
        transcript = codex_transcript.read(_codex_home(call))
        if (skill := call.request.skill) and not skill.forced and not transcript.exists:
            raise BackendError("it left no session file, which shows whether it read the skill")
        for message in transcript.subagent_errors:  # The agent goes on, and ends as a success.
            codex_stream.stop_or_raise(message)
        for place, command in transcript.blocked.items():
            outcome.tool_calls.insert(place, command)
        return replace(outcome, model=transcript.model, received=transcript.received)

    def usage(self, events: list[Event], call: AgentCall) -> Usage | None:
        spec = self.spec.model_copy(update={"base_url": self.server or None})
        requests = codex_transcript.read(_codex_home(call)).requests.values()
        # The stream counts tokens only for a turn that succeeds, and names no model.
        totals = (codex_transcript.usage_of(event["usage"]) for event in events if "usage" in event)
        return summed(priced(spec, *request) for request in requests) or summed(totals)

    def would_not_start(self, done: Finished) -> FatalError:
        said = done.stderr.decode(errors="replace")
        if found := re.search(r"required MCP servers failed to initialize: ([\w-]+): (.*)", said):
            return mcp_servers.not_connected(found[1], found[2].rpartition("] error: ")[2])
        return super().would_not_start(done)

    def _read_login(self) -> bytes:
        try:
            return self._login.read_bytes()
        except OSError:
            return b""

    def _choose_provider(self) -> dict[str, Any]:
        """Always a provider of our own, since the built-in one's retries cannot be turned off."""
        key = self.spec.api_key_env
        if OPENAI.named_server(self.spec):
            provider = {"name": "custom", "base_url": self.spec.base_url}
            return provider | ({"env_key": key} if key else {"requires_openai_auth": False})
        users = self._user.get("model_providers", {}).get(self._user.get("model_provider"))
        if users and not self.spec.base_url:
            keyless = {name: value for name, value in users.items() if name not in PROVIDER_KEYS}
            return keyless | {"env_key": key} if key else dict(users)
        url = self.spec.base_url or self._user.get("openai_base_url")
        if not url and self._user.get("model_provider", "openai") != "openai":
            cause = f"codex is set to use `{self._user['model_provider']}`, whose server is unknown"
            raise FatalError(f"{cause}\n    fix: give this role a `base_url`")
        url = url or OPENAI.custom_url(self.spec)
        names = ["CODEX_API_KEY"]
        if url or not self._login.exists():
            names.append("OPENAI_API_KEY")
        key = key or next(filter(self.env.get, names), None)
        provider = {"name": "custom", "base_url": url} if url else {"name": "OpenAI"}
        if key:
            return provider | {"env_key": key}
        return provider | {"requires_openai_auth": not url or self._login.exists()}

    def _as_target(self, call: AgentCall) -> dict[str, Any]:
        config: dict[str, Any] = {"sandbox_mode": "danger-full-access"}
        if self.spec.permissions == "workspace":
            if self._sandbox_fault:
                fix = "allow user namespaces, or set `permissions: full`"
                raise FatalError(f"its sandbox failed: {self._sandbox_fault}\n    fix: {fix}")
            variables = {"HOME", "TMPDIR", *self.command_variables(call.request)}
            private = [*call.private, _codex_home(call) / "config.toml"]  # It may hold a token.
            paths = {":slash_tmp": "read"} | dict.fromkeys(map(_pattern, private), "deny")
            config = {
                "allow_login_shell": False,  # A profile would set the withheld variables again.
                "default_permissions": "skillopt",
                "permissions": {"skillopt": {"extends": ":workspace", "filesystem": paths}},
                "shell_environment_policy": {"include_only": sorted(variables)},
                "web_search": "disabled",
            }
        if text := instructions.for_target(call.request, call.workspace.skill_folder):
            config["developer_instructions"] = text
        if call.mcp:
            config["mcp_servers"] = {name: self._mcp_server(s) for name, s in call.mcp.items()}
        return config

    def _mcp_server(self, entry: dict[str, Any]) -> dict[str, Any]:
        if "url" in entry:
            entry = {"url": entry["url"], "http_headers": entry["headers"]}
        return entry | {
            "required": True,
            "default_tools_approval_mode": "approve",
            "startup_timeout_sec": mcp_servers.START_SECONDS,
            "tool_timeout_sec": self.timeout,
        }

    @cached_property
    def _sandbox_fault(self) -> str:
        """Without its sandbox Codex can do nothing, and its stream would not say why."""
        if sys.platform != "linux":
            return ""
        with self.scratch() as folder:
            done = self.probe([self.executable, "sandbox", "--", "true"], CODEX_HOME=str(folder))
        fault = re.search(r"bwrap: .*", done.stderr.decode(errors="replace"))
        return fault[0] if fault and done.returncode else ""


def _as_answerer(call: AgentCall, system: str) -> dict[str, Any]:
    return {
        "agents": {"enabled": False},
        "features": dict.fromkeys(FEATURES_OFF + TOOL_FEATURES, False),
        "include_environment_context": False,
        "include_permissions_instructions": False,
        "model_instructions_file": str(call.write("system.md", system)),
        "sandbox_mode": "read-only",
        "skills": {"bundled": {"enabled": False}, "include_instructions": False},
        "web_search": "disabled",
    }


def _codex_home(call: AgentCall) -> Path:
    return call.scratch / "home" / ".codex"


def _with_query(provider: dict[str, Any]) -> dict[str, Any]:
    """Codex adds its route to the end of `base_url`, so a query has a key of its own."""
    url, _, query = str(provider.get("base_url", "")).partition("?")
    if not query:
        return provider
    parameters = dict(parse_qsl(query, keep_blank_values=True)) | provider.get("query_params", {})
    return provider | {"base_url": url, "query_params": parameters}


def _pattern(path: Path) -> str:
    """Codex takes a path with `*`, `?` or `[` in it for a glob, which matches only files."""
    escaped = glob.escape(str(path))
    return f"{escaped}/**" if escaped != str(path) and path.is_dir() else escaped
