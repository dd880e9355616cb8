"""What differs between Linux, macOS and Windows. Each test here runs on all three."""

import importlib
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from pytest_skillopt._core.errors import BackendError, TransientError
from pytest_skillopt._core.files import write_atomically
from pytest_skillopt._core.places import command_line, is_reserved_on_windows
from skillopt_graders.internal import Scratch, lock, shell_command
from support.backends import build, request
from support.project import topic_cases
from support.repository import TRAINED, WITHOUT_REFUNDS, branch_off, gate, trained_suite

PYTHON = command_line([sys.executable, "-S"])
STARTS_A_CHILD = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(200)"])
with open("pid.tmp", "w") as file:
    file.write(str(child.pid))
os.rename("pid.tmp", "pid")
"""


def program(folder, text, **options):
    (folder / "my app.py").write_text(text, encoding="utf-8")
    return build(f'cmd:{PYTHON} "my app.py"', root=folder, **options)


def child_has_ended(folder):
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((folder / "pid").read_text()))
        return any(
            not child.is_running() or child.status() == psutil.STATUS_ZOMBIE or time.sleep(0.1)
            for _ in range(100)
        )
    return True


def test_a_command_with_quotes_gets_the_request_and_prints_any_text(tmp_path):
    backend = program(tmp_path, "import json; print(json.loads(input())['prompt'])")
    text = "é → 日本\n" * 50_000 + "the end"
    assert backend.complete(request(text)).text == text


def test_a_commands_child_neither_delays_nor_outlives_it(tmp_path):
    assert program(tmp_path, STARTS_A_CHILD + "print('done')").complete(request()).text == "done"
    assert child_has_ended(tmp_path)


def test_a_command_that_hangs_or_floods_is_ended(tmp_path):
    with pytest.raises(TransientError, match="did not finish"):
        program(tmp_path, "import time; time.sleep(200)", timeout=0.2).complete(
            request("x" * 10**6)
        )
    with pytest.raises(BackendError, match="wrote more than"):
        program(tmp_path, STARTS_A_CHILD + "while True: print('y' * 9999)").complete(request())
    assert child_has_ended(tmp_path)


def test_a_commands_child_ends_when_the_run_is_killed(tmp_path):
    (tmp_path / "app.py").write_text("input()" + STARTS_A_CHILD + "time.sleep(200)")
    script = f"""
import os
from skillopt_graders.internal import run_process, shell_command
argv = shell_command({PYTHON + " app.py"!r})
print(os.getpid(), flush=True)
run_process(argv, cwd=".", env=os.environ, stdin=b"go", timeout=200, max_output=99)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=-1) as run:
        pid = int(run.stdout.readline())  # On Windows, `run` is only a launcher.
        assert any((tmp_path / "pid").exists() or time.sleep(0.1) for _ in range(600))
        psutil.Process(pid).kill()
    assert child_has_ended(tmp_path)


def test_a_printed_command_can_be_pasted():
    words = ["a b", "it's", "R&D", "", "x,y", "C:\\my skills\\", "--set=a=b"]
    script = "import json, sys; print(json.dumps(sys.argv[1:]))"
    pasted = shell_command(f"{PYTHON} {command_line(['-c', script, *words])}")
    assert json.loads(subprocess.check_output(pasted)) == words


def test_two_holders_of_a_folders_lock_take_turns(tmp_path):
    order = []

    def second():
        with lock(tmp_path):
            order.append("second")

    with lock(tmp_path):
        (thread := threading.Thread(target=second)).start()
        thread.join(0.2)
        order.append("first")
    thread.join()
    assert (order, list(tmp_path.iterdir())) == (["first", "second"], [])


def test_a_read_only_or_briefly_open_file_is_replaced_and_removed(tmp_path):
    with Scratch("test", tmp_path) as folder:
        write_atomically(path := folder / "a", b"old", 0o400)
        threading.Timer(0.2, path.open("rb").close).start()
        write_atomically(path, b"new\n", 0o400)
        assert (path.read_bytes(), list(folder.iterdir())) == (b"new\n", [path])
    assert list(tmp_path.iterdir()) == []


def test_names_that_windows_reserves():
    assert all(map(is_reserved_on_windows, ["aux.md", "a/NUL/b", "com1.a.py", "a:b", "a./b"]))
    assert not any(map(is_reserved_on_windows, ["auxiliary.md", "./a/icon.md", "com10", ".env"]))


def test_the_gate_on_a_checkout_with_crlf_and_an_ignored_folder(project):
    project.write("app/bot.py", "print(open('data/queue.txt').read())\n")
    kept = project.write("data/queue.txt", "billing")
    project.write(".gitignore", "data\n")
    trained_suite(project, "skills/triage", deterministic=True)
    project.suite("app", topic_cases(1))
    project.settings("app", target=f"cmd:{PYTHON} {Path('app/bot.py')}", deterministic=True)
    branch_off(project)
    project.git("config", "core.autocrlf", "true")
    (skill := project.path / "skills/triage/SKILL.md").unlink()
    project.git("checkout", "--", "skills")
    assert skill.read_bytes() == TRAINED.replace("\n", "\r\n").encode()
    result, _ = gate(project, "skills", suite="skills--triage")
    assert (result.ret, project.requests) == (0, [])

    skill.write_bytes(WITHOUT_REFUNDS.replace("\n", "\r\n").encode())
    project.write("app/bot.py", "print('sales')\r\n")
    _, report = gate(project, suite="skills--triage")
    assert (report["verdict"], report["suite"]) == ("worse", "skills/triage")
    assert "\\" not in "".join([report["root"], report["run"], *report["paths"].values()])
    assert (project.report("app")["verdict"], kept.read_text()) == ("worse", "billing")


def test_output_to_a_pipe_holds_any_text(project):
    project.suite("日本", [{"task": "→", "grader": {"type": "exact", "expect": "✓"}}])
    command = [sys.executable, "-m", "pytest_skillopt", "test", "--target=cmd:echo no"]
    done = subprocess.run(command, env=os.environ | {"LANG": "C.UTF-8"}, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert {"日", "✓"} <= set(done.stdout.decode())


@pytest.mark.parametrize(
    ("settings", "grader", "message"),
    [
        ({"sandbox": False}, {"type": "command", "cmd": "true"}, "does not run on Windows"),
        ({"target": "codex"}, {"type": "exact", "expect": "a"}, "cannot drive `codex` on Windows"),
    ],
)
def test_what_windows_lacks_is_refused_before_any_call(
    project, monkeypatch, settings, grader, message
):
    for name in ("_backends.agents.agent", "_modes.sandbox_check"):
        module = importlib.import_module(f"pytest_skillopt.{name}")
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))
    project.suite(cases=[{"task": "a", "grader": grader}], **settings)
    result = project.run("--skillopt")
    assert (result.ret != 0, project.requests) == (True, [])
    assert message in result.stdout.str() + result.stderr.str()
