"""Which model plays each role. The judge follows the optimizer, which follows the target."""

from pytest_skillopt._backends.defaults import default_optimizer, default_target
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.settings import Settings


def spec_for(role: str, settings: Settings) -> ModelSpec:
    """A role that gives options and no model gets them on top of its default."""
    given: ModelSpec | None = getattr(settings, role)
    if given and given.model:
        return given
    if role == "target":
        default = default_target()
    elif role == "optimizer":
        default = default_optimizer(spec_for("target", settings))
    else:
        default = spec_for("optimizer", settings)
    options = given.model_fields_set - {"model"} if given else ()
    return default.model_copy(update={name: getattr(given, name) for name in options})


def named_optimizer(settings: Settings) -> ModelSpec | None:
    """For a command that spends nothing unless the optimizer or the target is named."""
    is_named = any(spec and spec.model for spec in (settings.optimizer, settings.target))
    return spec_for("optimizer", settings) if is_named else None
