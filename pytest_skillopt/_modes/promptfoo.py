"""A promptfoo config's providers are never called. The user names the target instead."""

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import listing, one_line
from pytest_skillopt._suites.model_spec import APP_SERVICES
from pytest_skillopt._suites.suite import Suite

_APPS = ("http", "ws", "file:", "exec:", "python:", "golang:", "ruby:", "webhook:", "browser")


def refuse_unnamed_target(suite: Suite) -> None:
    """The tests may be meant for a local model, so whichever key is at hand must not get them."""
    config = next((case.source for case in suite.cases if case.template), None)
    if config and not (suite.settings.target and suite.settings.target.model):
        cause = "promptfoo's `providers` are not used, and no target is named"
        fix = "add --target MODEL, or set `target` in a skillopt.yaml"
        raise InputError(Problem(config, cause, fix))


def provider_notes(suite: Suite) -> list[str]:
    names = {name: 0 for case in suite.cases if case.template for name in case.template.providers}
    if not names:
        return []
    shown = listing((one_line(name, 60) for name in names), 3)
    note = f"promptfoo's providers and their options are not used ({shown}): the target answers."
    is_app = suite.settings.target and suite.settings.target.service in APP_SERVICES
    if not is_app and any(name.startswith(_APPS) for name in names):
        note += " To test the app behind that provider, name it as a `cmd:` or `python:` target."
    return [note]
