"""What a model service must provide."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._suites.model_spec import ModelSpec


class Backend(ABC):
    """A model service. Only `complete` is required.

    A backend is built even when every result is stored, so `__init__` and `identity` should be
    quick and import no SDK. `__init__` raises `FatalError` for a spec that cannot work.
    """

    agentic: bool = False
    """It has tools and a workspace, and cannot be stopped at a given token."""
    deterministic: bool = False
    """The same request always gets the same reply."""
    small: bool = False
    """As an optimizer it needs narrow, plain-text prompts."""
    paid: bool = True
    """Calls cost money or a subscription's allowance."""
    reports_cost: bool = False
    """Each reply's usage says what it cost, so no price is needed."""
    default_max_tokens: int = 4096
    """The longest reply from it as target, unless `max_reply_tokens` is set."""
    starting_note: str = ""
    """Shown until the first reply, if that may be slow to come."""

    def __init__(self, spec: ModelSpec, *, root: Path, timeout: float) -> None:
        self.spec = spec
        self.root = root
        self.timeout = timeout

    @abstractmethod
    def complete(self, request: Request) -> Response:
        """Make one call, without retrying. It is called from many threads at once.

        Raise `TransientError` to be retried, `FatalError` to stop the run, and `BackendError`
        to fail this call alone.
        """

    def identity(self) -> dict[str, Any]:
        """Everything, besides the request, that decides a reply. It is part of the store's key."""
        return self.spec.model_dump(exclude={"api_key_env", "price"}, exclude_defaults=True)

    def credential(self) -> str:
        """What pays, in a few words for the header. Never the secret itself."""
        return "its own credentials"

    def close(self) -> None:  # noqa: B027
        """Stop what is running and free what is held."""
