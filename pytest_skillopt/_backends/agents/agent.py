"""One headless run of an agent, whichever program it is."""

import json
import os
import re
import shutil
import sys
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from pytest_skillopt._backends.address import Address
from pytest_skillopt._backends.agents import (
    environment,
    mcp_servers,
    private_paths,
    session,
    skill_text,
)
from pytest_skillopt._backends.agents.scratch import (
    scratch_folder,
    scratch_parent,
    sweep,
    temporary_folder,
)
from pytest_skillopt._backends.agents.stream import (
    AgentResult,
    Event,
    read_events,
    read_whole_lines,
)
from pytest_skillopt._backends.agents.workspace import Workspace
from pytest_skillopt._backends.base import Backend
from pytest_skillopt._backends.vendors import is_dated
from pytest_skillopt._core import limits
from pytest_skillopt._core.calls import Request, Response, SkillFolder
from pytest_skillopt._core.errors import BackendError, FatalError
from pytest_skillopt._core.files import File
from pytest_skillopt._core.redaction import redact
from pytest_skillopt._core.secret_search import MARK, SHORTEST_ENVIRONMENT_SECRET
from pytest_skillopt._suites.model_spec import ModelSpec
from skillopt_graders import Usage
from skillopt_graders.internal import (
    Finished,
    ProcessError,
    ProcessTimeoutError,
    Scratch,
    check_room,
    command_environment,
    run_process,
)

PROBE_SECONDS = 60
QUOTED_CHARACTERS = 1000
MCP_FOLDER = "mcp"
SKILL_FILE = re.compile(r"(\.\w+/skills/[^/]+/)?SKILL\.md|\.claude/commands/.+\.md")
MODEL_KEY = re.compile(r"(ANTHROPIC|CLAUDE|CODEX|COPILOT|OPENAI)_\w*(KEY|TOKEN|HEADERS)")


@dataclass(frozen=True)
class AgentCall:
    request: Request
    scratch: Path
    """For the program's own files. It holds the workspace, and goes when the call ends."""
    workspace: Workspace
    private: list[Path]
    """What its tools may not read."""
    mcp: mcp_servers.Entries

    @property
    def is_target(self) -> bool:
        return self.request.purpose == "target"

    @property
    def resumes(self) -> bool:
        """The session of the last turn has been put back in the backend's `session_folder`."""
        return bool(self.request.history)

    def image_files(self) -> list[Path]:
        paths = []
        for number, image in enumerate(self.request.images, 1):
            paths.append(self.scratch / f"image-{number}{image.suffix}")
            paths[-1].write_bytes(image.data)
        return paths

    def write_mcp_config(self, servers: mcp_servers.Entries) -> Path:
        return self.write(f"{MCP_FOLDER}/config.json", json.dumps({"mcpServers": servers}))

    def write(self, name: str | Path, text: str) -> Path:
        """Write one of the program's own files. Arguments are short, and others can read them."""
        path = self.scratch / name
        path.write_text(text, encoding="utf-8", errors="replace")
        return path


@dataclass(frozen=True)
class Launch:
    arguments: list[str]
    env: dict[str, str]
    """All of the program's variables."""
    stdin: str


class AgentBackend(Backend):
    agentic = resumes_sessions = takes_images = True
    mcp_transports: tuple[str, ...] = ("stdio", "http", "sse")

    program: ClassVar[str]
    package: ClassVar[str]
    skill_homes: ClassVar[tuple[str, ...]]
    """Where in a project it looks for skills."""
    session_folder: ClassVar[str]
    """Where in a call's scratch folder it keeps the session."""
    login_variables: ClassVar[re.Pattern[str]]
    """Those of its own variables that say who pays, for which model, on which server."""
    sandbox_programs: ClassVar[tuple[str, ...]] = ()
    """What its sandbox needs on Linux."""
    takes_query: ClassVar[bool] = False
    """Whether its server's address may have a query."""
    usual_window: ClassVar[int]
    """The smallest context window among the models of its own service."""

    def __init__(self, spec: ModelSpec, *, root: Path, timeout: float) -> None:
        super().__init__(spec, root=root, timeout=timeout)
        if sys.platform == "win32":
            fix = "run skillopt in WSL, or name a model's API, such as `anthropic` or `openai`"
            raise FatalError(f"skillopt cannot drive `{self.program}` on Windows\n    fix: {fix}")
        if not (executable := shutil.which(self.program)):
            fix = f"npm install -g {self.package}"
            raise FatalError(f"`{self.program}` is not on PATH\n    fix: {fix}")
        if option := "extra_body" * bool(spec.extra_body) or "headers" * bool(spec.headers):
            raise FatalError(f"{self.program} takes no `{option}`\n    fix: remove the setting")
        if "?" in (spec.base_url or "") and not self.takes_query:
            cause = f"{self.program} cannot use a `base_url` with a query"
            raise FatalError(f"{cause}\n    fix: remove the `?` and what follows it")
        self.executable = str(Path(executable).absolute())
        self.env = environment.inherited(self.login_variables)
        # Calls run beside tests, which change the environment. So it is read here alone.
        self.home = Path.home()
        self.key = os.environ.get(spec.api_key_env or "", "").strip()
        self._key_paths = private_paths.key_paths(self.home, root)
        self._scratch_parent = scratch_parent(self.home)
        self._closed = False
        self._working_servers: set[str] = set()
        self._trying_servers = threading.Lock()
        sweep(self._scratch_parent)

    @property
    @abstractmethod
    def model(self) -> str:
        """The model that the spec or the user's settings name. Empty for the program's default."""

    @property
    @abstractmethod
    def server(self) -> str:
        """Where requests go. Empty for the vendor's own service."""

    @property
    @abstractmethod
    def model_settings(self) -> dict[str, Any]:
        """The user's settings that change how the model answers, such as its reasoning effort."""

    @abstractmethod
    def launch(self, call: AgentCall) -> Launch:
        """Write the program's own files for this call, and say how to start it."""

    @abstractmethod
    def read(self, events: list[Event], call: AgentCall) -> AgentResult:
        """What the run gave. Raises if the stream reports a failure."""

    @abstractmethod
    def usage(self, events: list[Event], call: AgentCall) -> Usage | None:
        """What the run was billed for, however it ended."""

    def describe_model(self, window: object = None) -> None:
        """For the end of `__init__`. `window` is the one in the user's settings, if any."""
        self.pinned = is_dated(self.model)
        stated = int(str(window)) if str(window).isdecimal() else None
        usual = None if self.server else self.usual_window
        self.context_window = self.spec.context_window or stated or usual

    def identity(self) -> dict[str, Any]:
        found = {"version": self.version, "name": self.model, "server": redact(self.server)}
        return super().identity() | found | {"commands": self.runs_commands} | self.model_settings

    def complete(self, request: Request) -> Response:
        return self.attempt(request, {})

    def attempt(self, request: Request, env: Mapping[str, str]) -> Response:
        """Run the program once, in a workspace of its own, with `env` added to its variables."""
        if self.spec.api_key_env and not self.key:
            raise FatalError(f"{self.spec.api_key_env} is not set\n    fix: put the key in it")
        try:
            saved = session.SavedSession(request.history[-1].state) if request.history else None
            # In the same folder, the conversation stays as the service has signed and cached it.
            with (
                self.scratch(saved.scratch.name if saved else "") as scratch,
                temporary_folder(self._scratch_parent) as temporary,
            ):
                call = self._prepare(request, scratch)
                if saved:
                    saved.restore(scratch, scratch / self.session_folder)
                return self._run(call, {**env, "TMPDIR": str(temporary)})
        except OSError as error:
            raise BackendError(f"{self.program}'s workspace failed: {error}") from None
        except BackendError as error:
            error.args = (f"{self.program}: {self._without_secrets(str(error))}",)
            raise error from None

    def close(self) -> None:
        self._closed = True

    @cached_property
    def version(self) -> str:
        done = self.probe([self.executable, "--version"])
        if version := re.search(rb"\d+\.\d+\.\d+(-[\w.]*\w)?", done.stdout):
            return version[0].decode()
        cause = f"`{self.program} --version` gave no version: {self._last_words(done)}"
        raise FatalError(f"{cause}\n    fix: npm install -g {self.package}")

    @cached_property
    def runs_commands(self) -> bool:
        """Under `workspace`, commands run only where the program can sandbox them."""
        if self.spec.permissions == "full" or not self.sandbox_programs or sys.platform == "darwin":
            return True
        if not all(map(shutil.which, self.sandbox_programs)):
            return False
        bwrap = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
        return self.probe(bwrap).returncode == 0

    def has_sandbox(self) -> bool:
        return self.spec.permissions == "workspace" and self.runs_commands

    @property
    def key_variable(self) -> str | None:
        """A variable that holds the key, and whose name may not show it."""
        return self.spec.api_key_env

    def command_variables(self, request: Request) -> dict[str, str]:
        """What commands get under `workspace`: the same as a grader's, and never a model's key."""
        keys = [*filter(None, [self.key_variable]), *filter(MODEL_KEY.fullmatch, self.env)]
        return command_environment(request.pass_env, keys=keys, source=self.env)

    def would_not_start(self, done: Finished) -> FatalError:
        return FatalError(f"it would not start: {self._last_words(done)}")

    def stand_in_home(self, call: AgentCall) -> Path:
        is_full = self.spec.permissions == "full"
        return environment.home_without_agents(self.home, call.scratch, shell_files=is_full)

    def scratch(self, former_name: str = "") -> Scratch:
        return scratch_folder(self._scratch_parent, former_name)

    def probe(self, argv: Sequence[str], **env: str) -> Finished:
        """Run a short command that calls no model."""
        try:
            return run_process(
                argv, cwd=Path("/"), env=self.env | env, timeout=PROBE_SECONDS, max_output=limits.MB
            )
        except ProcessError as error:
            raise FatalError(f"`{' '.join(argv)}` {error}") from None

    def _prepare(self, request: Request, scratch: Path) -> AgentCall:
        if self.spec.permissions == "workspace":
            request = _without_allowed_tools(request)
        workspace = Workspace(request, scratch, self.skill_homes, self.env, self.timeout)
        needed = [scratch, self.home.resolve(), *workspace.repository_folders]
        servers = self._mcp_servers(request, scratch / MCP_FOLDER, workspace) if request.mcp else {}
        hidden: list[Path | str] = [*request.private_paths, *self._key_paths, scratch / MCP_FOLDER]
        private = private_paths.deniable(hidden, needed)
        return AgentCall(request, scratch, workspace, private, servers)

    def _mcp_servers(
        self, request: Request, folder: Path, workspace: Workspace
    ) -> mcp_servers.Entries:
        folder.mkdir()
        allowed = self.command_variables(request)
        set_up = partial(mcp_servers.set_up, request.mcp, env=self.env, allowed=allowed)
        with self._trying_servers:
            if (servers := json.dumps(request.mcp, default=dict)) not in self._working_servers:
                with self.scratch() as spare:
                    mcp_servers.try_out(set_up(spare, spare))
                self._working_servers.add(servers)
        return set_up(folder, workspace.path)

    def _run(self, call: AgentCall, env: Mapping[str, str]) -> Response:
        launch = self.launch(call)
        if self._closed:
            raise BackendError("it was interrupted")
        events: list[Event] = []
        try:
            done = run_process(
                [self.executable, *launch.arguments],
                cwd=call.workspace.path,
                env={**launch.env, **env},
                stdin=launch.stdin.encode(errors="replace"),
                timeout=self.timeout,
                max_output=limits.AGENT_OUTPUT_BYTES,
            )
            if done.returncode < 0:
                events = read_whole_lines(done.stdout)
                raise BackendError(f"it was killed by signal {-done.returncode}")
            events = read_events(done.stdout)
            # Wrappers report a signal as 128 and more.
            if not events and 0 < done.returncode < 128:
                raise self.would_not_start(done)
            outcome = self.read(events, call)
            if done.returncode and outcome.stop == "complete":
                raise BackendError(f"it failed after its reply: {self._last_words(done)}")
            return self._response(call, outcome, self.usage(events, call))
        except ProcessTimeoutError as error:
            events = read_whole_lines(error.stdout)
            failure = BackendError(f"it {error}\n    fix: raise `timeout`, or check the service")
        except ProcessError as error:
            failure = BackendError(f"it {error}")
        except OSError as error:
            failure = BackendError(f"its workspace failed: {error}")
        except BackendError as error:
            failure = error
        failure.usage = self.usage(events, call)
        raise failure

    def _response(self, call: AgentCall, outcome: AgentResult, usage: Usage | None) -> Response:
        if len(outcome.text.encode(errors="replace")) > limits.REPLY_BYTES:
            raise BackendError(f"its reply is longer than {limits.REPLY_BYTES:,} bytes")
        workspace, skill = call.workspace, call.request.skill
        response = Response(
            workspace.relative(outcome.text),
            stop=outcome.stop,
            stop_detail=self._without_secrets(outcome.stop_detail)[:QUOTED_CHARACTERS],
            usage=usage,
            model=outcome.model,
        )
        if not call.is_target:
            return response
        folder = re.compile(re.escape(workspace.skill_folder) + r"(?![\w-])")
        if skill and not self.runs_commands and any(map(folder.search, outcome.denied_commands)):
            needs = ", ".join(self.sandbox_programs)
            raise BackendError(
                "it could not run the skill's script, since its sandbox does not work here"
                f"\n    fix: install {needs} and allow user namespaces, or set `permissions: full`"
            )
        loaded = skill is not None and (
            skill.forced or _was_loaded(skill, workspace.skill_folder, outcome)
        )
        siblings = tuple(
            name
            for name, file in (skill.siblings if skill else {}).items()
            if _was_loaded(
                SkillFolder(name=name, files={"SKILL.md": file}),
                f"{self.skill_homes[0]}/{name}",
                outcome,
            )
        )
        check_room(call.scratch)
        files, deleted = workspace.changes()
        if call.request.keep_session:
            state = session.save(call.scratch, workspace, call.scratch / self.session_folder)
            response = replace(response, state=state)
        return replace(
            response,
            tool_calls=tuple(
                replace(
                    tool,
                    arguments=workspace.relative(tool.arguments),
                    output=self._without_own_keys(workspace.relative(tool.output)),
                )
                for tool in outcome.tool_calls
            ),
            skill_triggered=loaded,
            siblings_loaded=siblings,
            files=files,
            deleted=deleted,
        )

    def _last_words(self, done: Finished) -> str:
        text = (done.stderr or done.stdout).decode(errors="replace").strip()
        return self._without_secrets(text)[-QUOTED_CHARACTERS:] or f"exit {done.returncode}"

    def _without_secrets(self, text: str) -> str:
        return redact(self._without_own_keys(text))

    def _without_own_keys(self, text: str) -> str:
        """`redact` does not know a key in a variable of any name, or in the user's settings."""
        for secret in self.secrets():
            if len(secret) >= SHORTEST_ENVIRONMENT_SECRET:
                text = text.replace(secret, f"{MARK} secret]")
        return text

    def secrets(self) -> list[str]:
        names = environment.secret_names(self.env, self.key_variable)
        secrets = [self.key, *(self.env[name].strip() for name in names)]
        with suppress(ValueError):  # A cloud's name, or nothing.
            secrets += Address(self.server).secrets
        return secrets


def _was_loaded(skill: SkillFolder, folder: str, outcome: AgentResult) -> bool:
    by_tool = any(re.search(re.escape(folder) + r"(?![\w-])", path) for path in outcome.loads)
    return by_tool or skill_text.was_received(skill, outcome.received)


def _without_allowed_tools(request: Request) -> Request:
    """For the skill under test, and for those among the case's files."""

    def changed(files: dict[str, File]) -> dict[str, File]:
        skills = filter(SKILL_FILE.fullmatch, files)
        return files | {name: skill_text.without_allowed_tools(files[name]) for name in skills}

    skill = request.skill and replace(request.skill, files=changed(request.skill.files))
    others = {name: file for name, file in request.files.items() if name.startswith(".")}
    return replace(request, skill=skill, files=request.files | changed(others))
