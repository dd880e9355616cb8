"""GitHub Copilot CLI."""

import json
import re
from pathlib import Path
from typing import Any

from pytest_skillopt._backends.agents import copilot_stream, environment, instructions
from pytest_skillopt._backends.agents.agent import Agent, Call, Launch
from pytest_skillopt._backends.agents.stream import Event, Outcome
from pytest_skillopt._suites.model_spec import ModelSpec

SERVER = "COPILOT_PROVIDER_BASE_URL"
PROVIDER_KEYS = (
    "COPILOT_PROVIDER_API_KEY_COMMAND",
    "COPILOT_PROVIDER_BEARER_TOKEN",
    "COPILOT_PROVIDER_API_KEY",
)
GITHUB_TOKENS = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
LOGIN_SETTING = re.compile(r"(?i)logged_?in|tokens$|token_?plaintext")
BUNDLED_SKILLS = ("customize-cloud-agent", "github-pr-media")
ARGUMENTS = (
    *("--output-format=json", "--no-auto-update", "--no-ask-user", "--no-custom-instructions"),
    *("--no-remote-export", "--disable-builtin-mcps"),
)


class Copilot(Agent):
    program = "copilot"
    package = "@github/copilot"
    skill_homes = (".github/skills", ".agents/skills", ".claude/skills")
    login_variables = re.compile(r"COPILOT_(PROVIDER_|(GITHUB_TOKEN|GH_HOST|MODEL|OFFLINE)$)")
    sandbox_programs = ("bwrap", "slirp4netns", "iptables", "ip6tables", "unshare", "nsenter")

    def __init__(self, spec: ModelSpec, *, root: Path, timeout: float) -> None:
        super().__init__(spec, root=root, timeout=timeout)
        folder = environment.user_folder("COPILOT_HOME", ".copilot")
        self._user = environment.user_settings(folder / "config.json", _json_with_comments)
        self._user |= environment.user_settings(folder / "settings.json", _json_with_comments)
        self.env["COPILOT_AUTO_UPDATE"] = "false"
        # It unpacks some 200 MB into each cache folder that it has not seen.
        self.env.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        if spec.base_url:
            self.env[SERVER] = spec.base_url
        if spec.api_key_env:
            for name in PROVIDER_KEYS:
                self.env.pop(name, None)
            name = "COPILOT_PROVIDER_API_KEY" if self.env.get(SERVER) else "COPILOT_GITHUB_TOKEN"
            self.env[name] = self.key

    @property
    def model(self) -> str:
        return self.spec.name or self.env.get("COPILOT_MODEL") or self._user.get("model") or ""

    @property
    def server(self) -> str:
        return next(filter(None, map(self.env.get, (SERVER, "COPILOT_GH_HOST", "GH_HOST"))), "")

    def identity(self) -> dict[str, Any]:
        routing = re.compile(r"COPILOT_PROVIDER_(TYPE|MODEL_ID|WIRE_\w+|MAX_\w+)")
        return super().identity() | {k: v for k, v in self.env.items() if routing.fullmatch(k)}

    def credential(self) -> str:
        if self.spec.api_key_env:
            return self.spec.api_key_env
        if self.env.get(SERVER):
            return next(filter(self.env.get, PROVIDER_KEYS), "no key")
        return next(filter(self.env.get, GITHUB_TOKENS), "your GitHub Copilot login")

    def launch(self, call: Call) -> Launch:
        home = environment.home_without_agents(self.home, call.scratch)
        folder = home / ".copilot"
        folder.mkdir()
        settings: dict[str, Any] = {"disableAllHooks": True, "disabledSkills": BUNDLED_SKILLS}
        arguments = [*ARGUMENTS, f"--usage-output-file={call.scratch / 'usage.json'}"]
        if self.model:
            arguments.append(f"--model={self.model}")
        if not call.is_target:
            arguments.append("--available-tools=none")
            preamble = instructions.for_answer(call.request.system, call.request.schema)
        else:
            arguments += self._permissions()
            if self.spec.permissions == "workspace" and self.runs_commands:
                settings["sandbox"] = _sandbox(call)
            preamble = instructions.for_target(call.request, call.workspace.skill_folder)
        login = {key: value for key, value in self._user.items() if LOGIN_SETTING.search(key)}
        call.write(folder / "config.json", json.dumps(login))
        call.write(folder / "settings.json", json.dumps(settings))
        # Its only other way to take instructions would load the workspace's own as well.
        prompt = instructions.before_task(preamble, call.request.prompt)
        return Launch(arguments, {"HOME": str(home), "COPILOT_HOME": str(folder)}, prompt)

    def read(self, events: list[Event], call: Call) -> Outcome:
        outcome = copilot_stream.read(events)
        outcome.usage = copilot_stream.read_usage(call.scratch / "usage.json")
        return outcome

    def _permissions(self) -> list[str]:
        if self.spec.permissions == "full":
            return ["--allow-all"]
        arguments = ["--allow-tool=write", *(f"--secret-env-vars={n}" for n in self.secret_names)]
        return [*arguments, "--allow-tool=shell"] if self.runs_commands else arguments


def _sandbox(call: Call) -> dict[str, Any]:
    """Its default hides most folders, so a virtual environment's Python could not start."""
    system = ("dev", "proc", "run", "sys")
    folders = [p for p in Path("/").iterdir() if p.name not in system and not p.is_symlink()]
    folders += call.workspace.repository_folders
    return {
        "enabled": True,
        "allowBypass": False,
        "allowDevToolAccess": False,
        "auth": {"git": False, "gh": False},
        "userPolicy": {
            "filesystem": {"readonlyPaths": [str(p) for p in sorted(folders) if p.is_dir()]},
            "network": {"allowOutbound": False, "allowLocalNetwork": False},
        },
    }


def _json_with_comments(text: str) -> Any:
    return json.loads(re.sub(r"(?m)^\s*//.*$", "", text))
