"""What is known of each hosted service without importing its SDK."""

import os
from dataclasses import dataclass

from pytest_skillopt._suites.model_spec import ModelSpec


@dataclass(frozen=True, kw_only=True)
class Vendor:
    name: str
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    default_model: str
    strongest_model: str

    def model(self, spec: ModelSpec) -> str:
        return spec.name or self.default_model

    def custom_url(self, spec: ModelSpec) -> str | None:
        """The server that the settings or the environment name, unless it is the vendor's own."""
        url = (spec.base_url or os.environ.get(self.url_variable, "")).strip().rstrip("/")
        return None if url in ("", self.url) else url

    def key_variable(self, spec: ModelSpec) -> str | None:
        """The environment variable that holds the key, if one does."""
        names = (spec.api_key_env,) if spec.api_key_env else self.key_variables
        return next((name for name in names if os.environ.get(name, "").strip()), None)


# These models are all in the bundled price table, so that `max_cost` works with no set-up.
ANTHROPIC = Vendor(
    name="anthropic",
    url="https://api.anthropic.com",
    url_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    default_model="claude-sonnet-5-5",
    strongest_model="claude-fable-5-2",
)
OPENAI = Vendor(
    name="openai",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    default_model="gpt-6.2-sol",
    strongest_model="gpt-6.3-astra",
)

VENDOR_OF = {"anthropic": ANTHROPIC, "claude-code": ANTHROPIC, "openai": OPENAI, "codex": OPENAI}
"""Whose models a service runs, and so whose prices apply."""
