"""A role's model: which service, which name, and the options that go with it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt, field_serializer

FUNCTION_SERVICES = ("python", "function")
"""A function of the user's, by its name or as an object."""
APP_SERVICES = ("cmd", *FUNCTION_SERVICES)
"""The user's own code, which may make any calls of its own."""

RISKY_OPTIONS = ("base_url", "api_key_env", "headers", "extra_body", "permissions")
"""What a stranger's settings may not choose without --trust."""


class Price(BaseModel):
    """US dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class ModelSpec(BaseModel):
    """One role's model. In settings, a plain string stands for `model` alone."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str = ""
    """`SERVICE` or `SERVICE:NAME`, such as `anthropic:claude-haiku-5-5` or `local`."""
    base_url: str | None = None
    """The server, in place of the one that the service's environment variable names."""
    api_key_env: str | None = None
    """The environment variable that holds the key."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """Further HTTP headers. `${NAME}` in a value is read from the environment."""
    temperature: NonNegativeFloat | None = None
    """Sent to services that take it."""
    max_reply_tokens: PositiveInt | None = None
    """The longest reply from this model, its thinking included."""
    context_window: PositiveInt | None = None
    """The tokens that the model can hold, for one that the bundled table does not know."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Further fields for each request's body."""
    price: Price | None = None
    """The price, for a model that the bundled table does not know."""
    permissions: Literal["workspace", "full"] = "workspace"
    """What an agent may touch."""
    max_turns: PositiveInt = 30
    """How often the model may be called for one message, in a tool loop or by an agent."""
    images: bool = True
    """Set this to false for a model that cannot see images, so that it is sent none."""

    @field_serializer("headers", when_used="json")
    def _names_alone(self, headers: dict[str, str]) -> dict[str, str]:
        return dict.fromkeys(headers, "...")

    @property
    def service(self) -> str:
        return self.model.partition(":")[0]

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]
