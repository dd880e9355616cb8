"""Claude Code, as `claude -p`."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from pytest_skillopt._backends.agents import claude_stream, instructions, mcp_servers
from pytest_skillopt._backends.agents.agent import AgentBackend, AgentCall, Launch
from pytest_skillopt._backends.agents.environment import user_folder, user_settings
from pytest_skillopt._backends.agents.stream import AgentResult, Event, read_event_file
from pytest_skillopt._backends.agents.usage import priced, summed
from pytest_skillopt._backends.anthropic_messages import messages_for
from pytest_skillopt._backends.vendors import ANTHROPIC
from pytest_skillopt._core.errors import BackendError
from pytest_skillopt._suites.model_spec import ModelSpec
from skillopt_graders import Usage

CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
MODEL_SETTINGS = (
    "alwaysThinkingEnabled",
    "effortLevel",
    "maxEffortLevel",
    "modelOverrides",
    "modelSettings",
)
MODEL_VARIABLES = re.compile(
    r"(ANTHROPIC_\w+_MODEL|MAX_THINKING_TOKENS|CLAUDE_CODE_(EFFORT_LEVEL|ALWAYS_ENABLE_EFFORT"
    r"|MAX_(OUTPUT|CONTEXT)_TOKENS|SUBAGENT_(MODEL|EFFORT)|AUTO_COMPACT_WINDOW"
    r"|DISABLE_(THINKING|ADAPTIVE_THINKING|1M_CONTEXT)))$"
)
NO_KEY = "none"
"""For a server that needs no key. With none at all, Claude Code would send it the login."""
PROJECT_SETTINGS = ".claude/settings.json"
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
    "SHLVL": "1",  # Without it, each command's bash would read `.bashrc`.
}
MCP_SWITCHES = dict.fromkeys(
    ("MCP_CONNECT_TIMEOUT_MS", "MCP_TIMEOUT"), str(mcp_servers.START_SECONDS * 1000)
)
# The others schedule work, or reach the user's other conversations.
TOOLS = "Agent,Bash,Edit,Glob,Grep,NotebookEdit,Read,Skill,Write"
WEB_TOOLS = "WebFetch,WebSearch"


class ClaudeCode(AgentBackend):
    program = "claude"
    package = "@anthropic-ai/claude-code"
    skill_homes = (".claude/skills", ".claude/commands")
    session_folder = "session"
    login_variables = re.compile(
        r"CLAUDE_CONFIG_DIR$|CLAUDE_CODE_(OAUTH_TOKEN$|SKIP_\w+_AUTH$|CLIENT_(CERT|KEY)"
        r"|CERT_STORE$|DISABLE_EXPERIMENTAL_BETAS$|USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|ANTHROPIC_))"
        f"|{MODEL_VARIABLES.pattern}"
    )
    sandbox_programs = ("bwrap", "socat")
    usual_window = 200_000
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
        self._tuning = {key: self._user[key] for key in MODEL_SETTINGS if key in self._user}
        self._named_server = ANTHROPIC.named_server(spec)
        if spec.base_url or spec.api_key_env:
            self._unset(*(name for name in self.env if name.startswith("CLAUDE_CODE_USE_")))
        if spec.base_url:
            self.env["ANTHROPIC_BASE_URL"] = spec.base_url
        if self._named_server:
            self._unset("ANTHROPIC_CUSTOM_HEADERS")
        if spec.api_key_env or self._named_server:
            self._unset(*KEYS)
            self._login = {}
            self.env["ANTHROPIC_API_KEY"] = self.key or NO_KEY
        self.describe_model(self.env.get("CLAUDE_CODE_MAX_CONTEXT_TOKENS"))

    @property
    def model(self) -> str:
        return self.spec.name or self.env.get("ANTHROPIC_MODEL") or self._user.get("model") or ""

    @property
    def server(self) -> str:
        if cloud := self._cloud():
            return self.env.get(f"ANTHROPIC_{cloud}_BASE_URL") or cloud.lower()
        return self.env.get("ANTHROPIC_BASE_URL", "")

    @property
    def model_settings(self) -> dict[str, Any]:
        return self._tuning | {k: v for k, v in self.env.items() if MODEL_VARIABLES.match(k)}

    def credential(self) -> str:
        if self._named_server:
            return self.spec.api_key_env or "no key"
        if cloud := self._cloud():
            return f"your {cloud.title()} credentials"
        if key := self.spec.api_key_env or next(filter(self.env.get, KEYS), None):
            return key
        return "your apiKeyHelper" if "apiKeyHelper" in self._login else "your Claude Code login"

    def lacks_login(self) -> bool:
        """Without `--json`, a version that has no such command would take it for a prompt."""
        said = self.probe([self.executable, "auth", "status", "--json"], **SWITCHES).stdout
        return bool(re.search(rb'"loggedIn":\s*false', said))

    def launch(self, call: AgentCall) -> Launch:
        settings = {"disableAllHooks": True, **self._login, **self._tuning}
        arguments = ["-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose"]
        arguments += ["--strict-mcp-config", f"--max-turns={self.spec.max_turns}"]
        if call.request.keep_session or call.resumes:
            arguments.append(f"--resume={_session_file(call.scratch / self.session_folder)}")
        else:
            arguments.append("--no-session-persistence")
        if self.model:
            arguments.append(f"--model={self.model}")
        if call.is_target:
            arguments += self._as_target(call)
            if self.spec.permissions == "workspace":
                settings["permissions"] = {"deny": list(map(_read_rule, call.private))}
                if self.runs_commands:
                    settings["sandbox"] = self._sandbox(call)
        else:
            arguments += self._as_answerer(call)
        arguments.append(f"--settings={call.write('settings.json', json.dumps(settings))}")
        # `client_composed` keeps a leading /command, and any @file, as text.
        [message] = messages_for(call.request.messages[-1:])
        line = json.dumps({"type": "user", "client_composed": True, "message": message})
        env = self.env | SWITCHES | (MCP_SWITCHES if call.mcp else {})
        if self._named_server:
            env["CLAUDE_CONFIG_DIR"] = str(call.scratch / "config")  # It holds no login.
        return Launch(arguments, env, line + "\n")

    def read(self, events: list[Event], call: AgentCall) -> AgentResult:
        return claude_stream.read(events)

    def usage(self, events: list[Event], call: AgentCall) -> Usage | None:
        requests = claude_stream.read_requests(events)
        reported = claude_stream.read_usage(events)
        return reported or summed(priced(self.spec, *request) for request in requests)

    def _as_target(self, call: AgentCall) -> list[str]:
        tools, allowed = TOOLS, "Skill,Bash" if self.runs_commands else "Skill"
        if self.spec.permissions == "full":  # `bypassPermissions` is refused to root.
            tools = allowed = f"{TOOLS},{WEB_TOOLS}"
        # The project's own rules, or those of an earlier turn, may allow more than `permissions`.
        if call.request.checkout or (call.resumes and self.spec.permissions == "workspace"):
            call.workspace.withhold(PROJECT_SETTINGS)
        elif PROJECT_SETTINGS in call.request.files and self.spec.permissions == "workspace":
            cause = f"the case's {PROJECT_SETTINGS} would change what the agent may do"
            raise BackendError(f"{cause}\n    fix: rename that file, or set `permissions: full`")
        arguments = ["--setting-sources=project", "--permission-mode=acceptEdits"]
        if call.mcp:
            arguments.append(f"--mcp-config={call.write_mcp_config(call.mcp)}")
            allowed += "".join(f",mcp__{name}" for name in call.mcp)
        arguments += [f"--tools={tools}", f"--allowedTools={allowed}"]
        if text := instructions.for_target(call.request, call.workspace.skill_folder):
            arguments.append(f"--append-system-prompt-file={call.write('system.md', text)}")
        return arguments

    def _as_answerer(self, call: AgentCall) -> list[str]:
        system = call.write("system.md", instructions.for_answer(call.request.system, None))
        arguments = ["--safe-mode", "--setting-sources=", "--tools="]
        arguments.append(f"--system-prompt-file={system}")
        if schema := call.request.schema:
            # Its validator refuses the name of the current draft.
            unversioned = {key: value for key, value in schema.items() if key != "$schema"}
            arguments.append(f"--json-schema={json.dumps(unversioned)}")
        return arguments

    def _sandbox(self, call: AgentCall) -> dict[str, Any]:
        names = self.env.keys() - self.command_variables(call.request).keys() - SWITCHES.keys()
        # Any other name would make it drop these settings, and no shell passes such a one on.
        withheld = sorted(name for name in names if name.isascii() and name.isidentifier())
        return {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in withheld]},
            "filesystem": {
                "denyRead": list(map(str, call.private)),
                "denyWrite": list(map(str, call.workspace.repository_folders)),
            },
        }

    def _cloud(self) -> str:
        chosen = (name for name in CLOUDS if self.env.get(name, "").lower() in ("1", "true"))
        return next(chosen, "").rpartition("_")[2]

    def _unset(self, *names: str) -> None:
        for name in names:
            self.env.pop(name, None)


def _session_file(folder: Path) -> Path:
    """It saves a session beside the file that it resumes, and a new one among the user's own.

    So the first turn also resumes one, which holds a notice that no model is sent.
    """
    folder.mkdir(exist_ok=True)
    if path := next(folder.glob("*.jsonl"), None):
        # With its totals, this turn would report the cost of the earlier ones again.
        records = [each for each in read_event_file(path) if each.get("type") != "cost-state"]
    else:
        path = folder / f"{uuid4()}.jsonl"
        notice = {"type": "system", "subtype": "informational", "level": "info", "content": ""}
        place = {"sessionId": path.stem, "uuid": str(uuid4()), "parentUuid": None}
        records = [notice | place | {"timestamp": datetime.now(UTC).isoformat()}]
    path.write_text("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in records))
    return path


def _read_rule(path: Path) -> str:
    """For its file tools. A rule is a gitignore pattern, in which `//` is the root."""
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(path))
    return f"Read(/{pattern}/**)" if path.is_dir() else f"Read(/{pattern})"
