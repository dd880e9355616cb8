"""`audit` and `init` are pointed at strangers' skills, whose settings may name code or a server."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_skillopt._modes.extensions import BUILT_INS, Extensions
from pytest_skillopt._suites.model_spec import RISKY_OPTIONS, ModelSpec
from pytest_skillopt._suites.settings import ROLES
from pytest_skillopt._suites.settings_files import SETTINGS_NAME, Layer
from pytest_skillopt._suites.suite import load_settings


def untrusting_flags(
    root: Path,
    folder: Path,
    flags: Sequence[Layer],
    extensions: Callable[[], Extensions],
    say: Callable[[str], None],
) -> list[Layer]:
    """The flags, after one that drops the files' models if the optimizer would owe them a risk.

    Dropping only the option would send the skill to a service that nobody chose.
    """
    without = [Layer("--trust", dict.fromkeys(ROLES)), *flags]
    merged, typed = (load_settings(root, folder, layers) for layers in (flags, without))
    roles = ("optimizer",) if merged.optimizer and merged.optimizer.model else ROLES[:2]
    for role in roles:
        if risks := _risks(getattr(merged, role), getattr(typed, role), extensions):
            say(
                f"The models in {SETTINGS_NAME} are not used, since its {role} has "
                f"{' and '.join(risks)}. If you wrote that file, add --trust."
            )
            return without
    return list(flags)


def _risks(
    spec: ModelSpec | None, typed: ModelSpec | None, extensions: Callable[[], Extensions]
) -> list[str]:
    spec, typed = spec or ModelSpec(), typed or ModelSpec()
    risks = [f"`{name}`" for name in RISKY_OPTIONS if getattr(spec, name) != getattr(typed, name)]
    if spec.model == typed.model:
        return risks
    if spec.service == "cmd":
        return ["a command", *risks]
    if spec.service not in BUILT_INS.backends and spec.service not in extensions().backends:
        return ["a service that is not installed", *risks]
    return risks
