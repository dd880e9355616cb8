"""Test, gate and train agent skills like code.

These names are for extensions and annotations. They load on first use, since pytest imports this
package in every project.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_skillopt._backends.base import Backend
    from pytest_skillopt._core.calls import Request, Response
    from pytest_skillopt._core.errors import BackendError, FatalError, TransientError
    from pytest_skillopt._session.agent import Agent
    from pytest_skillopt._suites.case import Case

__all__ = [
    "Agent",
    "Backend",
    "BackendError",
    "Case",
    "FatalError",
    "Request",
    "Response",
    "TransientError",
]

_HOMES = {
    "Agent": "_session.agent",
    "Backend": "_backends.base",
    "BackendError": "_core.errors",
    "Case": "_suites.case",
    "FatalError": "_core.errors",
    "Request": "_core.calls",
    "Response": "_core.calls",
    "TransientError": "_core.errors",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
