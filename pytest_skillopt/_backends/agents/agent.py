"""One headless run of an agent, whichever program it is."""

import os
import re
import shutil
import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pytest_skillopt._backends.agents import environment
from pytest_skillopt._backends.agents.scratch import (
    scratch_folder,
    scratch_parent,
    sweep,
    temporary_folder,
)
from pytest_skillopt._backends.agents.stream import Event, Outcome, read_events
from pytest_skillopt._backends.agents.workspace import Workspace
from pytest_skillopt._backends.base import Backend
from pytest_skillopt._core import limits
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import BackendError, FatalError
from pytest_skillopt._core.redaction import MARK, SHORTEST_ENVIRONMENT_SECRET, redact
from pytest_skillopt._suites.model_spec import ModelSpec
from skillopt_graders._process import (
    Finished,
    ProcessError,
    ProcessTimeoutError,
    end_all_processes,
    run_process,
)
from skillopt_graders._scratch import Scratch, check_room

PROBE_SECONDS = 60
QUOTED_CHARACTERS = 1000


@dataclass(frozen=True)
class Call:
    request: Request
    scratch: Path
    """For the program's own files. It holds the workspace, and goes when the call ends."""
    workspace: Workspace

    @property
    def is_target(self) -> bool:
        return self.request.purpose == "target"

    def write(self, name: str | Path, text: str) -> Path:
        """Write one of the program's own files. Arguments are short, and others can read them."""
        path = self.scratch / name
        path.write_text(text, encoding="utf-8", errors="replace")
        return path


@dataclass(frozen=True)
class Launch:
    arguments: list[str]
    env: dict[str, str]
    """What to add to the agent's variables."""
    stdin: str


class Agent(Backend):
    agentic = True

    program: ClassVar[str]
    package: ClassVar[str]
    skill_homes: ClassVar[tuple[str, ...]]
    """Where in a project it looks for skills."""
    login_variables: ClassVar[re.Pattern[str]]
    """Those of its own variables that say who pays, for which model, on which server."""
    sandbox_programs: ClassVar[tuple[str, ...]] = ()
    """What its sandbox needs on Linux."""

    def __init__(self, spec: ModelSpec, *, root: Path, timeout: float) -> None:
        super().__init__(spec, root=root, timeout=timeout)
        if not (executable := shutil.which(self.program)):
            fix = f"npm install -g {self.package}"
            raise FatalError(f"`{self.program}` is not on PATH\n    fix: {fix}")
        if spec.extra_body:
            raise FatalError(f"{self.program} takes no `extra_body`\n    fix: remove the setting")
        self.executable = str(Path(executable).absolute())
        self.env = environment.inherited(self.login_variables)
        # Calls run beside tests, which change the environment. So it is read here alone.
        self.home = Path.home()
        self.key = os.environ.get(spec.api_key_env or "", "").strip()
        self._scratch_parent = scratch_parent(self.home)
        self._closed = False
        sweep(self._scratch_parent)

    @property
    @abstractmethod
    def model(self) -> str:
        """The model that the spec or the user's settings name. Empty for the program's default."""

    @property
    @abstractmethod
    def server(self) -> str:
        """Where requests go. Empty for the vendor's own service."""

    @abstractmethod
    def launch(self, call: Call) -> Launch:
        """Write the program's own files for this call, and say how to start it."""

    @abstractmethod
    def read(self, events: list[Event], call: Call) -> Outcome:
        """What the run gave. Raises if the stream reports a failure."""

    def identity(self) -> dict[str, Any]:
        found = {"version": self.version, "name": self.model, "server": redact(self.server)}
        return super().identity() | found | {"commands": self.runs_commands}

    def complete(self, request: Request) -> Response:
        if self.spec.api_key_env and not self.key:
            raise FatalError(f"{self.spec.api_key_env} is not set\n    fix: put the key in it")
        try:
            with self.scratch() as scratch, temporary_folder(self._scratch_parent) as temporary:
                workspace = Workspace(request, scratch, self.skill_homes, self.env, self.timeout)
                call = Call(request, scratch, workspace)
                return self._response(call, self._run(call, temporary))
        except OSError as error:
            raise BackendError(f"{self.program}'s workspace failed: {error}") from None
        except BackendError as error:
            error.args = (f"{self.program}: {self._without_secrets(str(error))}",)
            raise error from None

    def close(self) -> None:
        self._closed = True
        end_all_processes()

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

    @property
    def secret_names(self) -> list[str]:
        return environment.secret_names(self.env, self.spec.api_key_env)

    def scratch(self) -> Scratch:
        return scratch_folder(self._scratch_parent)

    def probe(self, argv: Sequence[str], **env: str) -> Finished:
        """Run a short command that calls no model."""
        try:
            return run_process(
                argv, cwd=Path("/"), env=self.env | env, timeout=PROBE_SECONDS, max_output=limits.MB
            )
        except ProcessError as error:
            raise FatalError(f"`{' '.join(argv)}` {error}") from None

    def _run(self, call: Call, temporary: Path) -> Outcome:
        launch = self.launch(call)
        if self._closed:
            raise BackendError("it was interrupted")
        try:
            done = run_process(
                [self.executable, *launch.arguments],
                cwd=call.workspace.path,
                env=self.env | launch.env | {"TMPDIR": str(temporary)},
                stdin=launch.stdin.encode(errors="replace"),
                timeout=self.timeout,
                max_output=limits.AGENT_OUTPUT_BYTES,
            )
        except ProcessTimeoutError as error:
            fix = "raise `timeout`, or check the model service"
            raise BackendError(f"it {error}\n    fix: {fix}") from None
        except ProcessError as error:
            raise BackendError(f"it {error}") from None
        if done.returncode < 0:
            raise BackendError(f"it was killed by signal {-done.returncode}")
        events = read_events(done.stdout)
        # Wrappers report a signal as 128 and more.
        if not events and 0 < done.returncode < 128:
            raise FatalError(f"it would not start: {self._last_words(done)}")
        return self.read(events, call)

    def _response(self, call: Call, outcome: Outcome) -> Response:
        if len(outcome.text.encode(errors="replace")) > limits.REPLY_BYTES:
            raise BackendError(f"its reply is longer than {limits.REPLY_BYTES:,} bytes")
        workspace, skill = call.workspace, call.request.skill
        response = Response(
            workspace.relative(outcome.text), stop=outcome.stop, usage=outcome.usage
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
        loaded = any(folder.search(text) and "SKILL.md" in text for text in outcome.loads)
        check_room(call.scratch)
        files, deleted = workspace.changes()
        return replace(
            response,
            tool_calls=tuple(
                replace(tool, arguments=workspace.relative(tool.arguments))
                for tool in outcome.tool_calls
            ),
            skill_triggered=skill is not None and (skill.forced or loaded),
            files=files,
            deleted=deleted,
        )

    def _last_words(self, done: Finished) -> str:
        text = (done.stderr or done.stdout).decode(errors="replace").strip()
        return self._without_secrets(text)[-QUOTED_CHARACTERS:] or f"exit {done.returncode}"

    def _without_secrets(self, text: str) -> str:
        """`redact` does not know a key in a variable of any name, or in the user's settings."""
        for secret in self.secrets():
            if len(secret) >= SHORTEST_ENVIRONMENT_SECRET:
                text = text.replace(secret, f"{MARK} secret]")
        return redact(text)

    def secrets(self) -> list[str]:
        return [self.env[name].strip() for name in self.secret_names]
