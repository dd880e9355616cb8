import json

import pytest


@pytest.fixture
def project(tmp_path):
    (tmp_path / "app").mkdir()
    return tmp_path / "app"


@pytest.fixture
def model(monkeypatch):
    """The simulated model, as Sleep's configured backend."""
    from support.chat_server import ChatServer
    from support.sleeping import configure, simulated_reply

    with ChatServer(lambda call: simulated_reply(call.system, call.prompt, call.schema)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        configure(backend="anthropic")
        yield server


@pytest.fixture
def tasks_file(tmp_path):
    def write(check=None, reviewed=True, **keys):
        judge = {"kind": "rule", "checks": [check or {"op": "contains", "arg": "Refs: none"}]}
        task = {"reference": 'Always end it with "Refs: none"', "judge": judge, **keys}
        tasks = [{"id": f"t{n}", "intent": f"Commit change {n}", **task} for n in range(4)]
        path = tmp_path / "tasks.json"
        path.write_text(json.dumps({"reviewed": reviewed, "tasks": tasks}))
        return path

    return write
