import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skillopt_graders._process import (
    Finished,
    OutputLimitError,
    ProcessError,
    ProcessTimeoutError,
    end_all_processes,
    run_process,
)

pytestmark = pytest.mark.posix("runs sh")

STUBBORN_CHILD = "(trap '' TERM; exec sleep 60) & echo $! > pid.tmp; mv pid.tmp pid"


def shell(script, cwd, **options):
    options = {"timeout": 20, "max_output": 10_000_000} | options
    return run_process(["sh", "-c", script], cwd=cwd, env={"PATH": os.defpath}, **options)


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def child_ends(folder):
    pid = int((folder / "pid").read_text())

    def is_gone():
        try:
            os.kill(pid, 0)
            status = Path(f"/proc/{pid}/stat")
            return status.exists() and ") Z " in status.read_text()
        except (ProcessLookupError, FileNotFoundError):
            return True

    return eventually(is_gone)


def test_gives_both_streams_and_the_exit_code(tmp_path):
    assert shell("echo a; echo b >&2; exit 3", tmp_path) == Finished(3, b"a\n", b"b\n")


def test_large_input_and_output_do_not_deadlock(tmp_path):
    data = bytes(range(256)) * 10_000
    assert shell("cat", tmp_path, stdin=data).stdout == data


def test_a_program_need_not_read_its_input(tmp_path):
    assert shell("echo a", tmp_path, stdin=b"x" * 1_000_000).stdout == b"a\n"


@pytest.mark.parametrize("argv", [["./missing"], ["sh", "-c", "nul\0"]])
def test_a_program_that_cannot_start(tmp_path, argv):
    with pytest.raises(ProcessError, match="could not start"):
        run_process(argv, cwd=tmp_path, env={}, timeout=5, max_output=1)


@pytest.mark.parametrize("script", ["yes", "yes >&2"])
def test_endless_output_is_cut_short(tmp_path, script):
    with pytest.raises(OutputLimitError, match="100,000 bytes"):
        shell(script, tmp_path, max_output=100_000)


@pytest.mark.parametrize("start", [":", "exec >&- 2>&-"])
def test_a_timeout_ends_the_group(tmp_path, start):
    with pytest.raises(ProcessTimeoutError):
        shell(f"{start}; {STUBBORN_CHILD}; wait", tmp_path, timeout=0.5)
    assert child_ends(tmp_path)


def test_an_interruption_ends_a_child_that_left_the_group(tmp_path):
    detach = "import os, sys; os.setsid(); os.execvp('sh', ['sh', '-c', sys.stdin.read()])"
    with ThreadPoolExecutor() as pool:
        script = f'{sys.executable} -c "{detach}"; true'
        run = pool.submit(shell, script, tmp_path, stdin=f"{STUBBORN_CHILD}; wait".encode())
        assert eventually((tmp_path / "pid").exists)
        end_all_processes()
        with pytest.raises(ProcessError, match="interrupted"):
            run.result()
    assert child_ends(tmp_path)


def test_a_background_child_neither_delays_nor_outlives_the_program(tmp_path):
    assert shell(f"{STUBBORN_CHILD}; echo done", tmp_path).stdout == b"done\n"
    assert child_ends(tmp_path)


def test_an_ended_run_gives_no_result_and_later_runs_work(tmp_path):
    with ThreadPoolExecutor() as pool:
        run = pool.submit(shell, f"trap 'exit 0' TERM; {STUBBORN_CHILD}; wait", tmp_path)
        assert eventually((tmp_path / "pid").exists)
        end_all_processes()
        with pytest.raises(ProcessError, match="interrupted"):
            run.result()
    assert child_ends(tmp_path)
    assert shell("true", tmp_path).returncode == 0


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_the_group_ends_when_we_do(tmp_path, name):
    script = f"""
import os, signal
from skillopt_graders._process import run_process
signal.signal(signal.SIGINT, signal.default_int_handler)
argv = ["sh", "-c", "cat; {STUBBORN_CHILD}; wait"]
run_process(argv, cwd=".", env=os.environ, timeout=60, max_output=99)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as parent:
        assert eventually((tmp_path / "pid").exists)
        parent.send_signal(signal.Signals[name])
    assert child_ends(tmp_path)


def test_threads_get_their_own_results(tmp_path):
    inputs = [b"%d" % number for number in range(32)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda i: shell("cat", tmp_path, stdin=i).stdout, inputs)) == inputs
