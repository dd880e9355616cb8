"""Codex, as `codex exec`."""

import json
import re
import sys
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_skillopt._backends.agents import codex_stream, environment, instructions
from pytest_skillopt._backends.agents.agent import Agent, Call, Launch
from pytest_skillopt._backends.agents.stream import Event, Outcome
from pytest_skillopt._backends.vendors import OPENAI
from pytest_skillopt._core.errors import FatalError
from pytest_skillopt._suites.model_spec import ModelSpec

LOGIN_SETTINGS = ("chatgpt_base_url", "forced_login_method", "forced_chatgpt_workspace_id")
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


class Codex(Agent):
    program = "codex"
    package = "@openai/codex"
    skill_homes = (".agents/skills", ".codex/skills")
    login_variables = re.compile(r"CODEX_(API_KEY|ACCESS_TOKEN|CA_CERTIFICATE)$")

    def __init__(self, spec: ModelSpec, *, root: Path, timeout: float) -> None:
        super().__init__(spec, root=root, timeout=timeout)
        folder = environment.user_folder("CODEX_HOME", ".codex")
        self._login = folder / "auth.json"
        self._user = environment.user_settings(folder / "config.toml", tomllib.loads)
        self._provider = self._choose_provider()

    @property
    def model(self) -> str:
        return self.spec.name or self._user.get("model") or ""

    @property
    def server(self) -> str:
        return str(self._provider.get("base_url", ""))

    @property
    def secret_names(self) -> list[str]:
        return environment.secret_names(self.env, self._provider.get("env_key"))

    def secrets(self) -> list[str]:
        return [*super().secrets(), self._provider.get("experimental_bearer_token", "")]

    def credential(self) -> str:
        if self._provider.get("requires_openai_auth"):
            return "your Codex login"
        return self._provider.get("env_key") or "the server's own settings"

    def launch(self, call: Call) -> Launch:
        logged_in = self._login.exists() or "CODEX_ACCESS_TOKEN" in self.env
        if self._provider.get("requires_openai_auth") and not logged_in:
            cause = f"not logged in: there is no {self._login}"
            raise FatalError(f"{cause}\n    fix: {codex_stream.LOG_IN}")
        home = environment.home_without_agents(self.home, call.scratch)
        folder = home / ".codex"
        folder.mkdir()
        # A link, so that a refreshed token reaches the user's own file.
        (folder / "auth.json").symlink_to(self._login)
        arguments = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--ignore-rules"]
        config = {key: self._user[key] for key in LOGIN_SETTINGS if key in self._user} | {
            "analytics": {"enabled": False},
            "approval_policy": "never",
            "features": dict.fromkeys(FEATURES_OFF, False),
            "model_provider": "skillopt",
            "model_providers": {"skillopt": self._provider | NO_RETRIES},
            "project_doc_max_bytes": 0,
            "projects": {str(call.workspace.path): {"trust_level": "untrusted"}},
            "skills": {"bundled": {"enabled": False}},
        }
        if self.model:
            config["model"] = self.model
        if call.is_target:
            config |= self._as_target(call)
        else:
            schema = call.request.schema
            if schema and _is_strict(schema):
                arguments.append(f"--output-schema={call.write('schema.json', json.dumps(schema))}")
                schema = None
            config |= _as_answerer(call, instructions.for_answer(call.request.system, schema))
        lines = [f"{key} = {_toml(value)}\n" for key, value in config.items()]
        call.write(folder / "config.toml", "".join(lines))
        env = {"HOME": str(home), "CODEX_HOME": str(folder)}
        return Launch([*arguments, "-"], env, call.request.prompt)

    def read(self, events: list[Event], call: Call) -> Outcome:
        outcome = codex_stream.read(events)
        if skill := call.request.skill:
            # A task that mentions `$name` gets the skill, and no event says so.
            named = re.search(r"(?m)^name:\s*[\"']?([\w-]+)", instructions.skill_text(skill))
            if named and named[1] in re.findall(r"\$([\w-]+)", call.request.prompt):
                outcome.loads.append(f"{call.workspace.skill_folder}/SKILL.md")
        return outcome

    def _choose_provider(self) -> dict[str, Any]:
        """Always a provider of our own, since the built-in one's retries cannot be turned off."""
        key = self.spec.api_key_env
        users = self._user.get("model_providers", {}).get(self._user.get("model_provider"))
        if users and not self.spec.base_url:
            return dict(users) | ({"env_key": key, "requires_openai_auth": False} if key else {})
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

    def _as_target(self, call: Call) -> dict[str, Any]:
        config: dict[str, Any] = {"sandbox_mode": "danger-full-access"}
        if self.spec.permissions == "workspace":
            if self._sandbox_fault:
                fix = "allow user namespaces, or set `permissions: full`"
                raise FatalError(f"its sandbox failed: {self._sandbox_fault}\n    fix: {fix}")
            config = {
                "sandbox_mode": "workspace-write",
                "sandbox_workspace_write": {"exclude_slash_tmp": True},
                "shell_environment_policy": {"exclude": self.secret_names},
                "web_search": "disabled",
            }
        if text := instructions.for_target(call.request, call.workspace.skill_folder):
            config["developer_instructions"] = text
        return config

    @cached_property
    def _sandbox_fault(self) -> str:
        """Without its sandbox Codex can do nothing, and its stream would not say why."""
        if sys.platform != "linux":
            return ""
        with self.scratch() as folder:
            done = self.probe([self.executable, "sandbox", "--", "true"], CODEX_HOME=str(folder))
        fault = re.search(r"bwrap: .*", done.stderr.decode(errors="replace"))
        return fault[0] if fault and done.returncode else ""


def _as_answerer(call: Call, system: str) -> dict[str, Any]:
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


def _is_strict(schema: Any) -> bool:
    """Codex asks for strict output, for which the service refuses optional and unlisted keys."""
    if isinstance(schema, list):
        return all(map(_is_strict, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    return all(map(_is_strict, schema.values()))


def _toml(value: Any) -> str:
    """JSON's strings, numbers and booleans are also TOML's, but for an unescaped DEL."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
