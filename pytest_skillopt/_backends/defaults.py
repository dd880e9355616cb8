"""The models that a run uses when the user names none."""

import shutil
from importlib.util import find_spec

from pytest_skillopt._backends.vendors import ANTHROPIC, OPENAI, VENDOR_OF
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._suites.model_spec import ModelSpec

STRONGEST = {
    "anthropic": f"anthropic:{ANTHROPIC.strongest_model}",
    "openai": f"openai:{OPENAI.strongest_model}",
    "claude-code": "claude-code:fable",
    "codex": f"codex:{OPENAI.strongest_model}",
}

CHOICES = """name one with --skillopt-target, or as `target` in skillopt.yaml:
        claude-code, codex, copilot   an agent that is installed and logged in
        anthropic:MODEL               with ANTHROPIC_API_KEY set
        openai:MODEL                  with OPENAI_API_KEY or OPENAI_BASE_URL set
        local                         no key; needs the extra pytest-skillopt[local]
        cmd:COMMAND                   any program
        handoff                       requests as files, answered by you or your agent"""


def default_target() -> ModelSpec:
    if shutil.which("claude"):
        return ModelSpec(model="claude-code")
    for vendor in (ANTHROPIC, OPENAI):
        if vendor.key_variable(ModelSpec()):
            return ModelSpec(model=f"{vendor.name}:{vendor.default_model}")
    if find_spec("torch") and find_spec("transformers"):
        return ModelSpec(model="local")
    raise InputError(Problem("target", "no model is named, and none was found", CHOICES))


def default_optimizer(target: ModelSpec) -> ModelSpec:
    """A model of the target's own service, so cases go nowhere that the user did not choose."""
    strongest = STRONGEST.get(target.service, target.model)
    if strongest == target.model or VENDOR_OF[target.service].custom_url(target):
        return target
    # The target's price, temperature and extra body belong to its model, not to this one.
    return ModelSpec(model=strongest, base_url=target.base_url, api_key_env=target.api_key_env)
