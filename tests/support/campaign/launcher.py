"""Runs `skillopt` and `pytest` as real processes, forked so that none pays for its imports.

A run counts its *moments* on two clocks: calls of the product's functions, and operations on files
and processes. A strike falls on one moment, so a seed means much the same on a busy machine.
Linux only: the launcher adopts whatever a run orphans, and so knows exactly what was left running.
"""

import atexit
import ctypes
import errno
import faulthandler
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

import pytest_skillopt
import skillopt_graders

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_FOR_A_RUN = 120
_SECONDS_FOR_ORPHANS = 5
_OUTPUT_BYTES = 1 << 20
_OPERATIONS = ("open", "os.", "fcntl.flock", "shutil.", "sqlite3.connect", "subprocess.Popen")
_NO_OPERATIONS = ("os.listdir", "os.scandir", "os.walk", "os.putenv", "os.unsetenv", "os.killpg")
_IMPORTED_LATE = (
    "anthropic",
    "openai",
    "httpcore2",
    "genai_prices.data",
    "regex",
    "pdb",
    "unittest",
)
_PRODUCT = (*pytest_skillopt.__path__, *skillopt_graders.__path__)


@dataclass(frozen=True)
class Strike:
    blow: str
    """`kill`, `interrupt`, `no_bytes` (no file grows) or `no_inodes` (nor is one made)."""
    clock: str
    moment: int
    room: int = 0
    """The size that a file can still reach on the full disk."""


@dataclass(frozen=True)
class Ending:
    code: int
    output: str
    struck: bool
    stuck: bool
    moments: dict
    left_running: list


class Launcher:
    def __init__(self):
        self.sabotage = ""
        """Code that each run executes first, to break its own copy of the product."""
        roots = [*(Path(folder).parent for folder in _PRODUCT), Path(__file__).parents[2]]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env={"PYTHONPATH": os.pathsep.join(map(str, roots)), "LANG": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, argv, cwd, env, strike=None, copies=1):
        """Start that many copies at once, and give each one's Ending."""
        order = {"argv": argv, "cwd": str(cwd), "env": env, "strike": strike and asdict(strike)}
        order["sabotage"] = self.sabotage
        print(json.dumps([order] * copies), file=self._process.stdin, flush=True)
        return [Ending(**each) for each in json.loads(self._process.stdout.readline())]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()


class _Clocks:
    """Inside a run."""

    def __init__(self, strike, notes):
        self.moments = Counter()
        self._strike = strike and Strike(**strike)
        self._notes = notes
        self._calls = Counter()
        self._no_inodes = False
        sys.addaudithook(self._on_operation)
        sys.settrace(self._on_call)
        threading.settrace(self._on_call)

    def note(self, **facts):
        os.write(self._notes, json.dumps(facts).encode() + b"\n")

    def _on_call(self, frame, event, _):
        """A function's 1st, 2nd, 4th, 8th... call counts, or inner loops would get every strike."""
        if frame.f_code.co_filename.startswith(_PRODUCT):
            self._calls[frame.f_code] += 1
            if self._calls[frame.f_code].bit_count() == 1:
                self._tick("calls")

    def _on_operation(self, event, arguments):
        if not self.moments or not event.startswith(_OPERATIONS) or event in _NO_OPERATIONS:
            return
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        self._tick("operations")
        makes = event in ("os.mkdir", "os.symlink") or (
            event == "open" and arguments[2] & os.O_CREAT
        )
        path = arguments[1] if event == "os.symlink" else arguments[0]
        if self._no_inodes and makes and not isinstance(path, int) and not os.path.lexists(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    def _tick(self, clock):
        self.moments[clock] += 1
        strike = self._strike
        if not strike or strike.clock != clock or self.moments[clock] < strike.moment:
            return
        self._strike = None
        self.note(struck=True)
        if strike.blow == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif strike.blow == "interrupt":
            os.killpg(0, signal.SIGINT)  # As a terminal does.
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (strike.room, strike.room))
            self._no_inodes = strike.blow == "no_inodes"


def _be_the_run(order, output, notes):
    from pytest_skillopt._cli.main import main
    from pytest_skillopt._rollouts import service

    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(order["cwd"])
    os.environ.update(order["env"])
    faulthandler.dump_traceback_later(_SECONDS_FOR_A_RUN, exit=True, file=output)
    tempfile.gettempdir()  # Its probe is Python's own file, which a strike could leave behind.
    service._FIRST_WAIT = 0.002
    exec(order["sabotage"], {})
    clocks = _Clocks(order["strike"], notes)
    program, *arguments = order["argv"]
    try:
        code = {"pytest": pytest.main, "skillopt": main}[program](arguments)
    finally:
        sys.settrace(None)
        clocks.note(moments=clocks.moments)
    # Like Python's own exit, less the freeing of every module, which costs as much as the run.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


def _fork(order):
    (output, their_output), (notes, their_notes) = os.pipe(), os.pipe()
    fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, _OUTPUT_BYTES)
    if not (pid := os.fork()):
        _be_the_run(order, their_output, their_notes)
    os.close(their_output)
    os.close(their_notes)
    return pid, output, notes


def _ending(pid, output, notes):
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    text = _drain(output)
    ending = {"code": code, "output": text, "struck": False, "moments": {}}
    for line in _drain(notes).splitlines():
        ending |= json.loads(line)
    return ending | {"stuck": "Timeout (0:" in text}


def _drain(pipe):
    os.set_blocking(pipe, False)
    with os.fdopen(pipe, "rb") as stream:
        return (stream.read() or b"").decode(errors="replace")


def _end_orphans():
    """Give what the runs left a moment to end, then end it, and say what it was."""
    deadline, left = time.monotonic() + _SECONDS_FOR_ORPHANS, {}
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in _children() if time.monotonic() > deadline else ():
                left.setdefault(pid, Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "))
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
    return list(left.values())


def _children():
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                yield int(path.parent.name)


def _serve():
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("cannot adopt orphans")
    for module in pkgutil.walk_packages(pytest_skillopt.__path__, "pytest_skillopt."):
        if ".local" not in module.name and "__main__" not in module.name:
            importlib.import_module(module.name)
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        endings = [_ending(*run) for run in [_fork(order) for order in json.loads(line)]]
        left = _end_orphans()
        print(json.dumps([ending | {"left_running": left} for ending in endings]), flush=True)


if __name__ == "__main__":
    _serve()
