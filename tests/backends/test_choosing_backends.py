import subprocess
import sys

import pytest

from pytest_skillopt._backends import defaults
from pytest_skillopt._backends.defaults import default_optimizer, default_target
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._suites.model_spec import ModelSpec, Price
from support.backends import build

BUILD_ALL = """
import sys
from pathlib import Path
from pytest_skillopt._backends import defaults, prices
from pytest_skillopt._backends.registry import BUILT_IN, ModelSpec, build_backend

for model in ("anthropic", "openai", "local", "cmd:cat", "handoff"):
    backend = build_backend(ModelSpec(model=model), BUILT_IN, root=Path(), timeout=1)
    backend.identity(), backend.credential(), backend.close()
heavy = {"anthropic", "openai", "httpx2", "torch", "transformers", "genai_prices"}
print(sorted(heavy & set(sys.modules)))
"""


def test_building_imports_nothing_heavy():
    assert subprocess.check_output([sys.executable, "-c", BUILD_ALL], text=True) == "[]\n"


def test_an_unknown_service_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'anthropic'"):
        build("antropic:claude-haiku-5-5")


def test_the_order_of_default_targets(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "")
    monkeypatch.setattr(defaults, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"(?s)--skillopt-target.*local.*handoff"):
        default_target()
    monkeypatch.setattr(defaults, "find_spec", lambda name: name)
    assert default_target().service == "local"
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert default_target().service == "openai"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert default_target().service == "anthropic"
    (tmp_path / "claude").touch(0o755)
    assert default_target().service == "claude-code"


def test_the_optimizer_is_the_vendors_strongest_on_the_same_key():
    price = Price(input=1, output=1)
    target = ModelSpec(model="openai:gpt-6-luna", api_key_env="MINE", temperature=0, price=price)
    assert default_optimizer(target) == ModelSpec(model="openai:gpt-6.3-astra", api_key_env="MINE")
    assert default_optimizer(ModelSpec(model="anthropic")).model == "anthropic:claude-fable-5-2"


@pytest.mark.parametrize("model", ["local:a/b", "cmd:cat", "handoff", "copilot:x", "mine:x"])
def test_other_services_optimize_with_the_target(model):
    assert default_optimizer(ModelSpec(model=model)).model == model


@pytest.mark.parametrize("service", ["anthropic", "openai", "claude-code", "codex"])
def test_a_custom_server_keeps_the_model(service, monkeypatch):
    by_setting = ModelSpec(model=f"{service}:mine", base_url="http://127.0.0.1:1")
    assert default_optimizer(by_setting) == by_setting
    plain = ModelSpec(model=f"{service}:mine")
    assert default_optimizer(plain) != plain
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    assert default_optimizer(plain) == plain
