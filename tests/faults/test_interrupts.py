"""Ctrl-C can land between any two calls, and the run must still end."""

import itertools
import os
import subprocess
import sys

import pytest

from pytest_skillopt import Request, Response
from pytest_skillopt._rollouts.store import Store
from support.project import topic_cases

HANGS_AFTER_CTRL_C = """
import os, signal, threading
from pytest_skillopt import Backend

signal.signal(signal.SIGINT, signal.default_int_handler)
first = threading.Lock()

class Hung(Backend):
    def complete(self, request):
        if first.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        threading.Event().wait()

def pytest_skillopt_backends():
    return {"hung": Hung}
"""


def interrupted_at(moment, action):
    """The exception, whose traceback keeps every frame alive, as pytest's does. Or None."""
    moments = itertools.count()

    def strike(frame, event, function):
        # Python holds a signal back until a `with` is entered, except on 3.14 (CPython gh-148874).
        if event == "c_return" and function.__name__ == "__enter__":
            return
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        action()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
    return None


def test_an_interrupted_lookup_leaves_the_store_usable(tmp_path):
    store = Store(tmp_path)
    store.put(
        "key",
        "model",
        Request(purpose="target", system="system", prompt="prompt"),
        Response("reply"),
    )
    kept = []
    while interrupt := interrupted_at(len(kept), lambda: store.get("key")):
        kept.append(interrupt)
        assert not store._lock.locked()
        assert store.get("key")[0].text == "reply"
    store.close()
    assert len(kept) > 10


@pytest.mark.parametrize("mode", ["--skillopt", "--skillopt-train"])
def test_one_ctrl_c_ends_a_run_whose_backend_hangs(project, mode):
    project.suite(cases=topic_cases(9))
    project.write("conftest.py", HANGS_AFTER_CTRL_C)
    command = [sys.executable, "-m", "pytest", mode, "--skillopt-target=hung", "--skillopt-yes"]
    command.append("--skillopt-optimizer=hung")
    env = {"PATH": os.defpath, "HOME": str(project.path)}
    done = subprocess.run(command, cwd=project.path, env=env, capture_output=True, timeout=30)
    assert done.returncode == pytest.ExitCode.INTERRUPTED, done.stdout
    assert project.report()["verdict"] == "incomplete"
