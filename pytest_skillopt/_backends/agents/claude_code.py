"""Claude Code, as `claude -p`."""

import json
import re
from pathlib import Path
from typing import Any

from pytest_skillopt._backends.agents import claude_stream, instructions
from pytest_skillopt._backends.agents.agent import Agent, Call, Launch
from pytest_skillopt._backends.agents.environment import user_folder, user_settings
from pytest_skillopt._backends.agents.stream import Event, Outcome
from pytest_skillopt._suites.model_spec import ModelSpec

CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
SERVICE_VARIABLES = re.compile(
    r"ANTHROPIC_|AWS_|CLOUD_ML_|GOOGLE_|VERTEX_|DISABLE_|(?i:(https?|no)_proxy)|NODE_EXTRA_CA"
)
SWITCHES = {
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
}
# The others schedule work, or reach the user's other conversations.
TOOLS = "Agent,Bash,Edit,Glob,Grep,NotebookEdit,Read,Skill,Write"
WEB_TOOLS = "WebFetch,WebSearch"


class ClaudeCode(Agent):
    program = "claude"
    package = "@anthropic-ai/claude-code"
    skill_homes = (".claude/skills", ".claude/commands")
    login_variables = re.compile(
        r"CLAUDE_CONFIG_DIR$|CLAUDE_CODE_(OAUTH_TOKEN$|SKIP_\w+_AUTH$|CLIENT_(CERT|KEY)"
        r"|CERT_STORE$|DISABLE_EXPERIMENTAL_BETAS$|USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|ANTHROPIC_))"
    )
    sandbox_programs = ("bwrap", "socat")
    reports_cost = True

    def __init__(self, spec: ModelSpec, *, root: Path, timeout: float) -> None:
        super().__init__(spec, root=root, timeout=timeout)
        # The user's settings are not loaded, so what they say of the login is carried over.
        path = user_folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
        self._user = user_settings(path, json.loads)
        self._login = {key: self._user[key] for key in LOGIN_SETTINGS if key in self._user}
        for name, value in (self._user.get("env") or {}).items():
            if SERVICE_VARIABLES.match(name) or self.login_variables.match(name):
                self.env[name] = str(value)
        if spec.base_url:
            self._unset(*CLOUDS)
            self.env["ANTHROPIC_BASE_URL"] = spec.base_url
        if spec.api_key_env:
            self._unset(*CLOUDS, *KEYS)
            self._login = {}
            self.env["ANTHROPIC_API_KEY"] = self.key

    @property
    def model(self) -> str:
        return self.spec.name or self.env.get("ANTHROPIC_MODEL") or self._user.get("model") or ""

    @property
    def server(self) -> str:
        if cloud := self._cloud():
            return self.env.get(f"ANTHROPIC_{cloud}_BASE_URL") or cloud.lower()
        return self.env.get("ANTHROPIC_BASE_URL", "")

    def identity(self) -> dict[str, Any]:
        aliases = {k: v for k, v in self.env.items() if re.fullmatch(r"ANTHROPIC_\w+_MODEL", k)}
        return super().identity() | aliases

    def credential(self) -> str:
        if cloud := self._cloud():
            return f"your {cloud.title()} credentials"
        if key := self.spec.api_key_env or next(filter(self.env.get, KEYS), None):
            return key
        return "your apiKeyHelper" if "apiKeyHelper" in self._login else "your Claude Code login"

    def launch(self, call: Call) -> Launch:
        settings = {"disableAllHooks": True, **self._login}
        arguments = ["-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose"]
        arguments += ["--no-session-persistence", "--strict-mcp-config"]
        arguments += [f"--max-turns={self.spec.max_turns}"]
        if self.model:
            arguments.append(f"--model={self.model}")
        if call.is_target:
            arguments += self._as_target(call)
            if self.spec.permissions == "workspace" and self.runs_commands:
                settings["sandbox"] = self._sandbox(call)
        else:
            arguments += self._as_answerer(call)
        arguments.append(f"--settings={call.write('settings.json', json.dumps(settings))}")
        # `client_composed` keeps a leading /command, and any @file, as text.
        message = {"role": "user", "content": call.request.prompt}
        line = json.dumps({"type": "user", "client_composed": True, "message": message})
        return Launch(arguments, SWITCHES, line + "\n")

    def read(self, events: list[Event], call: Call) -> Outcome:
        return claude_stream.read(events)

    def _as_target(self, call: Call) -> list[str]:
        tools, allowed = TOOLS, "Skill,Bash" if self.runs_commands else "Skill"
        if self.spec.permissions == "full":  # `bypassPermissions` is refused to root.
            tools = allowed = f"{TOOLS},{WEB_TOOLS}"
        if call.request.checkout:  # The project's own rules may allow more than `permissions`.
            call.workspace.withhold(".claude/settings.json")
        arguments = ["--setting-sources=project", "--permission-mode=acceptEdits"]
        arguments += [f"--tools={tools}", f"--allowedTools={allowed}"]
        if text := instructions.for_target(call.request, call.workspace.skill_folder):
            arguments.append(f"--append-system-prompt-file={call.write('system.md', text)}")
        return arguments

    def _as_answerer(self, call: Call) -> list[str]:
        system = call.write("system.md", instructions.for_answer(call.request.system, None))
        arguments = ["--safe-mode", "--setting-sources=", "--tools="]
        arguments.append(f"--system-prompt-file={system}")
        if schema := call.request.schema:
            # Its validator refuses the name of the current draft.
            unversioned = {key: value for key, value in schema.items() if key != "$schema"}
            arguments.append(f"--json-schema={json.dumps(unversioned)}")
        return arguments

    def _sandbox(self, call: Call) -> dict[str, Any]:
        return {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "credentials": {"envVars": [{"name": n, "mode": "deny"} for n in self.secret_names]},
            "filesystem": {"denyWrite": list(map(str, call.workspace.repository_folders))},
        }

    def _cloud(self) -> str:
        chosen = (name for name in CLOUDS if self.env.get(name, "").lower() in ("1", "true"))
        return next(chosen, "").rpartition("_")[2]

    def _unset(self, *names: str) -> None:
        for name in names:
            self.env.pop(name, None)
