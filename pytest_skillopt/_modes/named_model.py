"""The model for a command that spends nothing unless the user has named one."""

from pytest_skillopt._backends.defaults import default_optimizer
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.settings import Settings


def named_optimizer(settings: Settings) -> ModelSpec | None:
    """The optimizer, if it or the target that it follows is named. Nothing is looked for."""
    given, target = settings.optimizer, settings.target
    if given and given.model:
        return given
    if not (target and target.model):
        return None
    options = {name: getattr(given, name) for name in given.model_fields_set} if given else {}
    options.pop("model", None)
    return default_optimizer(target).model_copy(update=options)
