"""Each real program keeps the login and the server that its user set up. All are dummies."""

import json
from pathlib import Path

import pytest

from pytest_skillopt._core.calls import Request
from pytest_skillopt._core.errors import FatalError
from support.agent_server import Fail, Run, steps

pytestmark = pytest.mark.slow
claude = pytest.mark.parametrize("service", ["claude-code"])
codex = pytest.mark.parametrize("service", ["codex"])
each_role = pytest.mark.parametrize("purpose", ["target", "reflect"])


def ask(backend, purpose="target"):
    return backend.complete(Request(purpose=purpose, system="", prompt="Hello."))


def save(name, text):
    path = Path.home() / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


@claude
@each_role
def test_claudes_stored_login(build, server, monkeypatch, purpose):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(FatalError, match="Not logged in"):
        ask(build(), purpose)
    login = {"accessToken": "stored-dummy", "expiresAt": 10**14, "scopes": ["user:inference"]}
    save(".claude/.credentials.json", json.dumps({"claudeAiOauth": login}))
    ask(build(), purpose)
    assert server.turns[0].headers["authorization"] == "Bearer stored-dummy"
    assert build().credential() == "your Claude Code login"


@claude
@each_role
def test_claudes_settings_name_the_key_the_server_and_the_model(
    build, server, monkeypatch, purpose
):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    env = {"ANTHROPIC_BASE_URL": server.url}
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{server.url}/elsewhere")
    settings = {"apiKeyHelper": "echo helper-dummy", "env": env, "model": "my-model"}
    save(".claude/settings.json", json.dumps(settings))
    ask(build(), purpose)
    assert server.turns[0].headers["x-api-key"] == "helper-dummy"
    assert server.turns[0].body["model"] == build().identity()["name"] == "my-model"
    assert build().credential() == "your apiKeyHelper"


@claude
def test_claudes_turn_limit_and_cost(build, server):
    server.script = steps(Run("ls"))
    response = ask(build(max_turns=3))
    assert (response.stop, len(server.turns), len(response.tool_calls)) == ("turn_limit", 3, 3)
    assert response.usage.cost > 0


@claude
def test_claude_never_falls_back_to_another_model(build, server):
    server.script = steps(Fail(404, "model: gone"))
    with pytest.raises(FatalError):
        ask(build())
    assert len({turn.body["model"] for turn in server.turns}) == 1


@codex
@each_role
def test_codexs_stored_login(build, server, monkeypatch, purpose):
    monkeypatch.delenv("OPENAI_API_KEY")
    save(".codex/auth.json", json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "stored-dummy"}))
    ask(build(model="codex"), purpose)
    assert server.turns[0].headers["authorization"] == "Bearer stored-dummy"
    assert build().credential() == "your Codex login"


@codex
def test_codexs_settings_name_the_key_the_server_and_the_model(build, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/elsewhere")
    monkeypatch.setenv("GATEWAY", "gateway-dummy")
    provider = f'name = "g"\nbase_url = "{server.url}/v1"\nenv_key = "GATEWAY"'
    config = f'model = "my-model"\nmodel_provider = "g"\n[model_providers.g]\n{provider}'
    save(".codex/config.toml", config)
    backend = build(model="codex")
    ask(backend)
    assert server.turns[0].headers["authorization"] == "Bearer gateway-dummy"
    assert server.turns[0].body["model"] == backend.identity()["name"] == "my-model"
    assert backend.credential() == "GATEWAY"
