"""Test, gate and train agent skills like code.

These names load on first use, since pytest imports this package in every project.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "_api.functions": ("compare", "evaluate", "gate", "probe", "train"),
    "_backends.base": ("Backend",),
    "_core.calls": ("Request", "Response"),
    "_core.errors": ("BackendError", "FatalError", "InputError", "SkilloptError", "TransientError"),
    "_core.messages": ("Image", "Message", "Tool"),
    "_reports.report": ("Report",),
    "_session.agent": ("Agent", "Chat"),
    "_suites.case": ("Case",),
}

if TYPE_CHECKING:
    from pytest_skillopt._api.functions import compare, evaluate, gate, probe, train
    from pytest_skillopt._backends.base import Backend
    from pytest_skillopt._core.calls import Request, Response
    from pytest_skillopt._core.errors import (
        BackendError,
        FatalError,
        InputError,
        SkilloptError,
        TransientError,
    )
    from pytest_skillopt._core.messages import Image, Message, Tool
    from pytest_skillopt._reports.report import Report
    from pytest_skillopt._session.agent import Agent, Chat
    from pytest_skillopt._suites.case import Case
else:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Agent",
    "Backend",
    "BackendError",
    "Case",
    "Chat",
    "FatalError",
    "Image",
    "InputError",
    "Message",
    "Report",
    "Request",
    "Response",
    "SkilloptError",
    "Tool",
    "TransientError",
    "compare",
    "evaluate",
    "gate",
    "probe",
    "train",
]
