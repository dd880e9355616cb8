"""`cmd:COMMAND`: any program. The request is its input, and its output is the reply."""

import json
import os
import sys
from pathlib import Path

from pytest_skillopt._backends.base import Backend
from pytest_skillopt._core import limits
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import BackendError, FatalError, TransientError
from pytest_skillopt._core.redaction import redact
from pytest_skillopt._suites.model_spec import ModelSpec
from skillopt_graders.internal import (
    Finished,
    ProcessError,
    ProcessTimeoutError,
    run_process,
    shell_command,
)

SENT = ("purpose", "system", "prompt", "schema", "trial", "skill_files")
CANNOT_RUN = (126, 127, 9009)
QUOTED_CHARACTERS = 1000


class CommandBackend(Backend):
    returns_tool_calls = False
    takes_messages = takes_images = True

    def __init__(self, spec: ModelSpec, *, root: Path, timeout: float) -> None:
        super().__init__(spec, root=root, timeout=timeout)
        if not spec.name.strip():
            raise FatalError("cmd: no command is given\n    fix: write it as cmd:COMMAND")
        if sys.platform == "win32" and "\n" in spec.name.strip():
            cause = "cmd: `cmd.exe` would run only the first line of the command"
            raise FatalError(f"{cause}\n    fix: join the lines with &&, or put them in a script")
        self.command = spec.name
        self.env = dict(os.environ)  # Tests change the real one while calls are in flight.
        if sys.platform == "win32":  # Or a Python program would print in the system's code page.
            self.env.setdefault("PYTHONIOENCODING", "utf-8")

    def complete(self, request: Request) -> Response:
        messages = {"messages": [message.to_dict() for message in request.messages]}
        sent = json.dumps({key: getattr(request, key) for key in SENT} | messages) + "\n"
        try:
            finished = run_process(
                shell_command(self.command),
                cwd=self.root,
                env=self.env,
                stdin=sent.encode(),
                timeout=self.timeout,
                max_output=limits.REPLY_BYTES,
            )
        except ProcessTimeoutError as error:
            raise TransientError(self._message(str(error))) from None
        except ProcessError as error:
            raise BackendError(self._message(str(error))) from None
        if finished.returncode != 0:
            raise self._failure(finished)
        try:
            text = finished.stdout.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BackendError(self._message("wrote a reply that is not UTF-8")) from None
        if sys.platform == "win32":  # There `print` and `echo` write each line end so.
            text = text.replace("\r\n", "\n")
        # The last line end is `print`'s or `echo`'s, not the model's.
        return Response(text.removesuffix("\n").removesuffix("\r"))

    def _failure(self, finished: Finished) -> BackendError:
        code = finished.returncode
        cause = f"exited with status {code}" if code > 0 else f"was killed by signal {-code}"
        tail = redact(finished.stderr.decode(errors="replace")).strip()[-QUOTED_CHARACTERS:]
        message = self._message(cause) + (tail and f":\n{tail}")
        if code in CANNOT_RUN:
            return FatalError(f"{message}\n    fix: check that the command runs in {self.root}")
        return BackendError(message)

    def _message(self, cause: str) -> str:
        return f"{redact(self.spec.model)} {cause}"
