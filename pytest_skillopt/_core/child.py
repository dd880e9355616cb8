"""A Python process of our own, for code that must not share modules with this one.

Either side can call the other's functions. Arguments and results are pickled, but a
`functools.partial` among them is not copied: the other side gets a `Remote` that calls it.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from multiprocessing.connection import Pipe
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any, NoReturn

from pytest_skillopt._core.errors import BackendError, CaseError, FatalError, SkilloptError
from pytest_skillopt._core.text import redacted
from skillopt_graders.internal import ProcessGroup

if sys.platform == "win32":
    from multiprocessing.connection import PipeConnection as Connection
else:
    from multiprocessing.connection import Connection

GRACE_SECONDS = 5
_QUOTED_BYTES = 2000
_START = f"from {__name__} import serve; serve()"


@dataclass(frozen=True)
class Remote:
    """A function of the other process."""

    channel: "_Channel"
    number: int

    def __call__(self, *arguments: object) -> Any:
        return self.submit(*arguments).result()

    def submit(self, *arguments: object) -> Future[Any]:
        return self.channel.call(self.number, arguments)


class ChildProcess:
    """It starts at once, serves many calls at a time, and ends when this process does."""

    def __init__(
        self,
        name: str,
        main: str,
        setup: object,
        folder: Path,
        path: Sequence[str],
        env: Mapping[str, str],
    ) -> None:
        """Runs `main(setup, offer)`, given as `module:function`, with `path` as its import path."""
        self.offered: Future[Any] = Future()
        """What `main` passes to `offer`. An error if the process ends first."""
        self._name = name
        pipe, theirs = Pipe()
        output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            # With -B, no cached bytecode can outlive an edit that keeps a file's size and second.
            self._process = ProcessGroup(
                [sys.executable, "-B", "-P", "-c", _START, str(theirs.fileno())],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **_inheriting(theirs.fileno()),
            )
        with suppress(OSError):  # `_receive` tells why it has gone.
            pipe.send((main, setup, list(path)))
        self._channel = _Channel(pipe, self.offered.set_result)
        threading.Thread(target=self._receive, args=(pipe, output), daemon=True).start()

    def close(self) -> None:
        self._end(BackendError(f"{self._name} was interrupted"))

    def _receive(self, pipe: Connection, output: IO[bytes]) -> None:
        with output, pipe:
            self._channel.receive()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
            output.seek(max(0, output.seek(0, os.SEEK_END) - 10 * _QUOTED_BYTES))
            tail = redacted(output.read().decode(errors="replace")).strip()[-_QUOTED_BYTES:]
            cause = f"{self._name} ended its process, with status {self._process.returncode}"
            self._end(FatalError(cause + (tail and f":\n{tail}")))

    def _end(self, reason: SkilloptError) -> None:
        if not self._channel.end(reason):
            return
        if sys.platform == "win32":
            self._channel.send(-1, 0, ())  # In place of the signal: see `serve`.
        with suppress(InvalidStateError):
            self.offered.set_exception(reason)
        for end in (self._process.terminate_all, self._process.kill_all):
            end()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)


class _Channel:
    """Either end. Each call is answered on a thread of its own."""

    def __init__(self, pipe: Connection, *functions: Callable[..., object]) -> None:
        self._pipe = pipe
        self._functions = dict(enumerate(functions))
        self._numbers = count(len(functions))
        self._waiting: dict[int, Future[Any]] = {}
        self._ended: SkilloptError | None = None
        self._lock, self._sending = threading.Lock(), threading.Lock()

    def call(self, function: int, arguments: object) -> Future[Any]:
        with self._lock:
            if self._ended:
                raise self._ended
            future = self._waiting[number := next(self._numbers)] = Future[Any]()
        try:
            self.send(number, function, arguments)
        except Exception as error:  # As it is, a test that made the call would score it as a miss.
            raise CaseError(f"a value cannot be sent to another process: {error}") from None
        return future

    def receive(self) -> None:
        """Until the other end has gone."""
        with suppress(EOFError, OSError):
            while True:
                unpickler = _Unpickler(io.BytesIO(self._pipe.recv_bytes()))
                unpickler.persistent_load = self._function_for  # type: ignore[method-assign]
                number, kind, value = unpickler.load()
                if isinstance(kind, int):
                    work = partial(self._answer, number, self._functions[kind], value)
                    threading.Thread(target=work, daemon=True).start()
                elif future := self._waiting.pop(number, None):
                    with suppress(InvalidStateError):
                        (future.set_exception if kind == "error" else future.set_result)(value)

    def end(self, reason: SkilloptError) -> bool:
        """Fail every call from now on. Returns whether this was the first time."""
        with self._lock:
            if self._ended:
                return False
            self._ended = reason
        for future in self._waiting.copy().values():
            with suppress(InvalidStateError):
                future.set_exception(reason)
        return True

    def _answer(self, number: int, function: Callable[..., object], arguments: Any) -> None:
        try:
            self.send(number, "result", function(*arguments))
        except BaseException as error:
            self.send(number, "error", portable(error))

    def send(self, *message: object) -> None:
        pickler = _Pickler(buffer := io.BytesIO())
        pickler.persistent_id = self._name_of  # type: ignore[method-assign]
        pickler.dump(message)
        with self._sending, suppress(OSError):  # `receive` notices that the other end has gone.
            self._pipe.send_bytes(buffer.getvalue())

    def _name_of(self, value: object) -> tuple[bool, int] | None:
        """For a function: whether it is the receiver's own, and its number."""
        if isinstance(value, Remote) and value.channel is self:
            return True, value.number
        if not isinstance(value, partial | Remote):
            return None
        self._functions[number := next(self._numbers)] = value
        return False, number

    def _function_for(self, name: tuple[bool, int]) -> Callable[..., object]:
        is_own, number = name
        return self._functions[number] if is_own else Remote(self, number)


class _Pickler(pickle.Pickler):
    """Unlike its base, it lets `persistent_id` be set in every version of Python."""


class _Unpickler(pickle.Unpickler):
    """The same, for `persistent_load`."""


def portable(error: BaseException) -> Exception:
    """The other process may not have an error's class, or may have another version of it."""
    if isinstance(error, ValueError):
        return ValueError(str(error))
    if not isinstance(error, SkilloptError):
        return CaseError(f"{type(error).__name__}: {error}")
    ours = next(each for each in type(error).__mro__ if each.__module__.startswith("pytest_skill"))
    copy: SkilloptError = ours(*error.args)
    for name in ("usage", "retry_after", "rate_limited"):
        setattr(copy, name, getattr(error, name, None))
    return copy


def _inheriting(handle: int) -> dict[str, Any]:
    """The options with which a child gets this one open file."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}
    return {"pass_fds": [handle]}


def wait_for_the_end() -> NoReturn:
    """In short sleeps, since Windows runs a signal's handler only between them."""
    while True:
        time.sleep(0.1)


def serve() -> None:
    """The child's side. `main` waits until SystemExit ends it, so that it can clean up."""
    pipe = Connection(int(sys.argv.pop()))
    if sys.platform != "win32":
        os.set_inheritable(pipe.fileno(), False)
    name, setup, path = pipe.recv()
    main, channel = resolve_name(name), _Channel(pipe, partial(signal.raise_signal, signal.SIGTERM))
    sys.path[:] = path

    def follow_parent() -> None:
        channel.receive()
        if sys.platform != "win32":  # There the parent's job object does it.
            os.killpg(0, signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    threading.Thread(target=follow_parent, daemon=True).start()
    main(setup, Remote(channel, 0))
