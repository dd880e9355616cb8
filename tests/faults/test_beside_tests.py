"""Calls run on other threads while pytest sets and removes PYTEST_CURRENT_TEST."""

import gc
import os

import pytest

from pytest_skillopt._backends.registry import BUILT_IN, build_backend
from pytest_skillopt._core.calls import Request
from pytest_skillopt._suites.model_spec import ModelSpec
from support.chat_server import ChatServer


@pytest.mark.filterwarnings("ignore:Exception ignored in.*SyncHttpxClientWrapper")
@pytest.mark.parametrize("model", ["anthropic:simulated", "openai:simulated"])
def test_a_variable_that_goes_while_an_sdk_connects_fails_no_call(model, monkeypatch, tmp_path):
    walk = type(os.environ).__iter__

    def walk_as_it_goes(environ):
        for name in walk(environ):
            if name == "GOING":
                del environ[name]
            yield name

    with ChatServer(lambda call: "hello") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        backend = build_backend(ModelSpec(model=model), BUILT_IN, root=tmp_path, timeout=60)
        pytest.importorskip(backend.spec.service)
        monkeypatch.setenv("GOING", "1")
        monkeypatch.setattr(type(os.environ), "__iter__", walk_as_it_goes)
        assert backend.complete(Request(purpose="target", system="", prompt="hi")).text == "hello"
        assert "GOING" not in os.environ
        backend.close()
    gc.collect()  # The SDK's half-made client complains as it goes.
