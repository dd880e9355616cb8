"""The `command` grader."""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import PositiveFloat

from skillopt_graders._environment import command_environment
from skillopt_graders._fields import Text
from skillopt_graders._grader import Grade, Grader, GraderError, Need, quoted, shortened
from skillopt_graders._process import Finished, ProcessError, run_process
from skillopt_graders._reply import Context, Reply
from skillopt_graders._sandbox import TURN_OFF, run_sandboxed
from skillopt_graders._sandbox_view import View, view_for
from skillopt_graders._scratch import Scratch, check_room
from skillopt_graders._text import graded_text

OUTPUT_BYTES = 8_000_000
NEEDS_POSIX = "does not run on Windows, which has neither its shell nor its sandbox"
USE_WSL = "run this suite in WSL, or grade with a Python function"

_NO_VERDICT = {
    126: "could not be executed (exit code 126)",
    127: "was not found (exit code 127)",
    -9: "was killed from outside",
    -15: "was ended from outside",
    # How a shell, or bubblewrap, reports the same of its child.
    137: "was killed from outside (exit code 137)",
    143: "was ended from outside (exit code 143)",
}
_PLACEHOLDER = re.compile(r"(?<!\$)\{(response_file|suite_dir|workspace)\}")
_REFUSAL = re.compile(
    r"Read-only file system|Operation not permitted|Network is unreachable|Could not resolve host"
    r"|failure in name resolution|nodename nor servname|EAI_AGAIN|ENETUNREACH",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(r"No such file|not found|Cannot find module", re.IGNORECASE)
_UNSET = re.compile(r"KeyError|unbound|not set|undefined|missing|required", re.IGNORECASE)
_UNBLOCK = (
    "have it write only to {workspace} or $TMPDIR, keep what it reads in the project, and name "
    "its variables in `pass_env`; or "
)


class _Ended(NamedTuple):
    code: int
    output: str
    refusals: list[str]
    """The lines of the output that tell of something which the command is denied."""


class Command(Grader):
    """A shell command exits with 0."""

    type: str = "command"
    cmd: Text
    """May hold `{response_file}`, `{suite_dir}` and `{workspace}`."""
    cwd: Text = "."
    """Relative to the case file's folder. May hold `{suite_dir}` or `{workspace}`."""
    timeout: PositiveFloat = 60
    """In seconds. Running out of time is an error, not a miss."""
    sandbox: bool | None = None
    """Whether it runs in the sandbox. By default the `sandbox` setting decides, which is on."""

    def grade(self, reply: Reply) -> Grade:
        if sys.platform == "win32":
            raise GraderError(f"the `command` grader {NEEDS_POSIX}\n    fix: {USE_WSL}")
        ended = self._attempt(reply)
        said = ended.output and f": {shortened(ended.output, 1000)}"
        if ended.refusals and (refusal := self._refusal_for_any_reply(reply, ended)):
            raise GraderError(
                f"the command {quoted(self.cmd)} is denied something whatever the reply is: "
                f"{shortened(refusal)}\n    fix: {_UNBLOCK}{TURN_OFF}"
            )
        if cause := _NO_VERDICT.get(ended.code):
            raise GraderError(f"the command {quoted(self.cmd)} {cause}{said}")
        if ended.code:
            used = set(re.findall(r"\$\{?(\w+)", self.cmd)) & _withheld(reply._context)
            said += "".join(f"\n${name} is empty, as `pass_env` lacks it" for name in sorted(used))
            return Grade(0, 0.0, f"the command exited with {ended.code}{said}")
        return Grade(1, 1.0)

    def _refusal_for_any_reply(self, reply: Reply, ended: _Ended) -> str | None:
        """What an empty reply is refused too is the grader's doing, and must not score as 0."""
        with suppress(GraderError):
            control = self._attempt(Reply("", _context=reply._context))
            return next((line for line in ended.refusals if line in control.refusals), None)
        return None

    def _attempt(self, reply: Reply) -> _Ended:
        try:
            with _scratch_folder() as scratch:
                places = _lay_out(reply, scratch)
                finished, view = self._run(reply._context, places, scratch)
                if not finished.returncode:
                    return _Ended(0, "", [])
                check_room(scratch)
                output = b"\n".join([finished.stdout.strip(), finished.stderr])
                text = output.decode(errors="replace")
                withheld = _withheld(reply._context)
                refused = [line for line in text.splitlines() if _is_refusal(line, view, withheld)]
                text, *refused = (_without_paths(t, places, scratch) for t in (text, *refused[:20]))
                return _Ended(finished.returncode, text, refused)
        except ProcessError as error:
            raise GraderError(f"the command {quoted(self.cmd)} {error}") from None
        except OSError as error:
            raise GraderError(f"the command {quoted(self.cmd)} could not run: {error}") from None

    def _run(
        self, context: Context, places: Mapping[str, Path], scratch: Path
    ) -> tuple[Finished, View | None]:
        words = {name: _shell_word(path, scratch / name) for name, path in places.items()}
        argv = ["/bin/sh", "-c", _filled(self.cmd, words)]
        case_dir = (context.case_dir or Path()).resolve()
        cwd = Path(os.path.realpath(case_dir / _filled(self.cwd, places)))
        env = command_environment(context.pass_env, keys=context.secret_env)
        view, run = None, partial(run_process, argv)
        if context.sandbox if self.sandbox is None else self.sandbox:
            if self.cwd.startswith("{workspace}") and not cwd.is_relative_to(places["workspace"]):
                raise ProcessError(f"could not start: {self.cwd} leads out of the workspace")
            view = view_for(self.cmd, context, env, places, cwd)
            view.access[places["workspace"]] = "write"
            run = partial(run_sandboxed, argv, view, scratch)
        return run(cwd=cwd, env=env, timeout=self.timeout, max_output=OUTPUT_BYTES), view

    def _needs(self) -> frozenset[Need]:
        needs: set[Need] = {"shell"}
        if self.sandbox is not False:
            needs.add("sandbox" if self.sandbox else "sandbox_by_setting")
        if "{workspace}" in self.cmd + self.cwd:
            needs.add("workspace")
        return frozenset(needs)

    def _internals(self) -> tuple[str, ...]:
        return (self.cmd,)


def _scratch_folder() -> Scratch:
    parent = os.path.realpath(tempfile.gettempdir())
    return Scratch("command", Path(parent if shlex.quote(parent) == parent else "/tmp"))


def _lay_out(reply: Reply, scratch: Path) -> dict[str, Path]:
    """Make what the placeholders stand for."""
    response_file, empty = scratch / "response.txt", scratch / "empty"
    response_file.write_bytes(graded_text(reply).encode(errors="replace"))
    empty.mkdir()
    context = reply._context
    return {
        "response_file": response_file,
        "workspace": (reply.workspace or empty).resolve(strict=True),
        "suite_dir": (context.suite_dir or context.case_dir or Path()).resolve(strict=True),
    }


def _shell_word(path: Path, link: Path) -> str:
    """A name that needs no quoting, so it is right in quotes, here-documents and inner shells."""
    if shlex.quote(str(path)) == str(path):
        return str(path)
    link.symlink_to(path)
    return f"{link}/."  # `find` and `cp -R` follow a link only when it is not the last part.


def _filled(template: str, values: Mapping[str, object]) -> str:
    return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), template)


def _withheld(context: Context) -> set[str]:
    passed = command_environment(context.pass_env, keys=context.secret_env)
    return set(os.environ) - {*passed, "PWD", "OLDPWD", "SHLVL", "_"}


def _is_refusal(line: str, view: View | None, withheld: set[str]) -> bool:
    if _UNSET.search(line) and not withheld.isdisjoint(re.findall(r"[A-Z][A-Z\d_]+", line)):
        return True
    if view is None:
        return False
    paths = re.findall(r"/[\w@+./-]+", line[:1000]) if _NOT_FOUND.search(line) else []
    return bool(_REFUSAL.search(line)) or any(view.hides_in_home(Path(path)) for path in paths)


def _without_paths(output: str, places: Mapping[str, Path], scratch: Path) -> str:
    """The output, the same wherever the command ran: it becomes part of the optimizer's prompt."""
    names = {str(scratch): "{tmp}"}
    for name, path in places.items():
        for spelling in (str(path), str(scratch / name), f"{scratch / name}/."):
            names[spelling] = f"{{{name}}}"
    paths = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(paths, lambda match: names[match[0]], output).strip()
