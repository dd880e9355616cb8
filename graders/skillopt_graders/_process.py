"""The one way to run a child: bounded in time and output, and never left behind."""

import os
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO

import psutil

from skillopt_graders._process_group import ProcessGroup

Argv = Sequence[str] | str
"""A string is a whole command line, as Windows takes it."""

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.5
_CHUNK_BYTES = 65_536

# Its input closes however we die, SIGKILL included.
_WATCHER = f"""
read group || exit
read _
kill -s TERM -- -$group || exit
sleep {_GRACE_SECONDS}
kill -s KILL -- -$group
"""

_running: dict[ProcessGroup, threading.Thread] = {}


class ProcessError(Exception):
    """The program could not start, or was not let finish."""


class ProcessTimeoutError(ProcessError):
    def __init__(self, message: str, stdout: bytes = b"") -> None:
        super().__init__(message)
        self.stdout = stdout


class OutputLimitError(ProcessError):
    def __str__(self) -> str:
        return f"wrote more than {self.args[0]:,} bytes of output"


@dataclass(frozen=True)
class Finished:
    returncode: int
    stdout: bytes
    stderr: bytes


def shell_command(command: str) -> Argv:
    """How the system's shell runs it: `sh`, or `cmd.exe`."""
    if sys.platform == "win32":
        # cmd.exe has quoting rules of its own. With /s it drops the outer quotes, and only those.
        return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{command}"'
    return ["/bin/sh", "-c", command]


def run_process(
    argv: Argv,
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes = b"",
    timeout: float,
    max_output: int,
) -> Finished:
    """Run a program in a process group that ends with it. `max_output` covers both streams."""
    exchange = _exchange_on_threads if sys.platform == "win32" else _exchange
    with _watched(argv, cwd, env) as process:
        try:
            stdout, stderr = exchange(process, stdin, timeout, max_output)
        except subprocess.TimeoutExpired as error:
            message = f"did not finish within {timeout:g} s"
            raise ProcessTimeoutError(message, error.output or b"") from None
        if process not in _running:
            raise ProcessError("was interrupted")
        return Finished(process.returncode, stdout, stderr)


def end_all_processes(threads: Collection[threading.Thread] | None = None) -> None:
    """End what these threads, or all, are running now. Each of those runs raises ProcessError."""
    processes = [p for p, thread in _running.copy().items() if threads is None or thread in threads]
    for process in processes:
        _running.pop(process, None)
    _end(*processes)


@contextmanager
def _watched(argv: Argv, cwd: Path, env: Mapping[str, str]) -> Iterator[ProcessGroup]:
    with ExitStack() as stack:
        watcher = None
        if sys.platform != "win32":
            watch = _start(shell_command(_WATCHER), Path("/"), {"PATH": os.defpath}, DEVNULL)
            watcher = stack.enter_context(watch)
        process = stack.enter_context(_start(argv, cwd, env, PIPE))
        try:
            _running[process] = threading.current_thread()
            if watcher and watcher.stdin:
                watcher.stdin.write(b"%d\n" % process.pid)
            yield process
        finally:
            _running.pop(process, None)
            _end(process)
            if watcher:
                watcher.kill()


def _start(argv: Argv, cwd: Path, env: Mapping[str, str], output: int) -> ProcessGroup:
    try:
        return ProcessGroup(
            argv, cwd=cwd, env=env, stdin=PIPE, stdout=output, stderr=output, bufsize=0
        )
    except (OSError, ValueError) as error:
        raise ProcessError(f"could not start: {error}") from None


def _exchange(
    process: ProcessGroup, stdin: bytes, timeout: float, max_output: int
) -> tuple[bytes, bytes]:
    assert process.stdin
    assert process.stdout
    assert process.stderr
    deadline = time.monotonic() + timeout
    unsent = memoryview(stdin)
    stdout, stderr = bytearray(), bytearray()
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)
        while pipes.get_map():
            # A background child may hold the pipes open, so their end cannot be waited for.
            exited = process.poll() is not None
            if exited:
                process.kill_all()
            elif time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(process.args, timeout, bytes(stdout))
            ready = pipes.select(0 if exited else _POLL_SECONDS)
            if exited and not ready:
                break
            for pipe, _ in ready:
                if pipe.fileobj is process.stdin:
                    unsent = _send(pipe.fd, unsent)
                    if not unsent:
                        pipes.unregister(process.stdin)
                        process.stdin.close()
                elif chunk := os.read(pipe.fd, _CHUNK_BYTES):
                    pipe.data.extend(chunk)
                else:
                    pipes.unregister(pipe.fileobj)
            if len(stdout) + len(stderr) > max_output:
                raise OutputLimitError(max_output)
    process.wait(deadline - time.monotonic())
    return bytes(stdout), bytes(stderr)


def _exchange_on_threads(
    process: ProcessGroup, stdin: bytes, timeout: float, max_output: int
) -> tuple[bytes, bytes]:
    """Windows cannot select on a pipe. But no child can leave its job, so each pipe does end."""
    stdout, stderr = bytearray(), bytearray()

    def write(pipe: IO[bytes] | None) -> None:
        assert pipe
        with suppress(OSError), pipe:  # A program need not read its input.
            pipe.write(stdin)

    def read(pipe: IO[bytes] | None, output: bytearray) -> None:
        while pipe and (chunk := pipe.read(_CHUNK_BYTES)):
            output.extend(chunk)
            if len(stdout) + len(stderr) > max_output:
                process.kill_all()
                raise OutputLimitError(max_output)

    with ThreadPoolExecutor(3) as threads:
        try:
            threads.submit(write, process.stdin)
            readers = [
                threads.submit(read, process.stdout, stdout),
                threads.submit(read, process.stderr, stderr),
            ]
            process.wait(timeout)
        finally:
            process.kill_all()
    for reader in readers:
        reader.result()
    return bytes(stdout), bytes(stderr)


def _send(descriptor: int, data: memoryview) -> memoryview:
    """Write what the pipe takes, and return the rest."""
    try:
        return data[os.write(descriptor, data[:_CHUNK_BYTES]) :]
    except BlockingIOError:
        return data
    except BrokenPipeError:
        return data[:0]


def _end(*processes: ProcessGroup) -> None:
    running = [process for process in processes if process.returncode is None]
    # Agents start their tools in groups of their own, and do not always end them in time.
    descendants = [child for process in running for child in _descendants(process)]
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for process in processes:
            process.terminate_all()
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
    finally:
        for process in processes:
            process.kill_all()
        for child in descendants:
            with suppress(psutil.Error):
                child.kill()


def _descendants(process: ProcessGroup) -> list[psutil.Process]:
    try:
        return psutil.Process(process.pid).children(recursive=True)
    except psutil.Error:
        return []
