"""`anthropic:MODEL`: the Messages API."""

from types import ModuleType
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from pytest_skillopt._backends.hosted import Hosted
from pytest_skillopt._backends.vendors import ANTHROPIC
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import FatalError
from skillopt_graders import Stop, Usage

STOPS: dict[str, Stop] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "pause_turn": "cut_off",
    "refusal": "refused",
}


class _Block(BaseModel):
    type: str
    text: str = ""


class _Usage(BaseModel):
    input_tokens: NonNegativeInt
    output_tokens: NonNegativeInt
    cache_read_input_tokens: NonNegativeInt | None = None
    cache_creation_input_tokens: NonNegativeInt | None = None

    def ours(self) -> Usage:
        read, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        return Usage(
            input_tokens=self.input_tokens + read + written,
            output_tokens=self.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


class _Message(BaseModel):
    content: list[_Block]
    stop_reason: str
    usage: _Usage | None = None


class Anthropic(Hosted):
    vendor = ANTHROPIC
    path = "/v1/messages"

    def identity(self) -> dict[str, Any]:
        """Without `temperature`, which this API does not take."""
        return {key: value for key, value in super().identity().items() if key != "temperature"}

    def credential(self) -> str:
        return super().credential().replace("no key", "no key, or an SDK profile", 1)

    def _connect(self, key: str | None, **options: Any) -> tuple[ModuleType, Any]:
        import anthropic

        if key is not None:
            is_token = self._key_variable == "ANTHROPIC_AUTH_TOKEN"
            options["auth_token" if is_token else "api_key"] = key
            return anthropic, anthropic.Anthropic(base_url=self.url, **options)
        try:
            client = anthropic.Anthropic(base_url=self.custom_url, **options)
        except anthropic.AnthropicError as error:
            raise FatalError(self._message("the profile cannot be used", str(error))) from None
        if client.credentials is None:
            client.close()
            raise self._no_key()
        return anthropic, client

    def _post(self, body: dict[str, Any]) -> bytes:
        import anthropic

        try:
            return super()._post(body)
        except anthropic.CredentialsError as error:
            raise FatalError(self._message("the profile cannot be used", str(error))) from None

    def _body(self, request: Request, schema: dict[str, Any] | None) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self.model,
            "max_tokens": request.max_tokens,
            "messages": [{"role": "user", "content": request.prompt}],
            **self.spec.extra_body,
        }
        if request.system.strip():  # The API rejects a blank block.
            cached = {"type": "ephemeral"}
            body["system"] = [{"type": "text", "text": request.system, "cache_control": cached}]
        if schema is not None and (supported := _supported(schema)):
            form = {"type": "json_schema", "schema": supported}
            body["output_config"] = {**body.get("output_config", {}), "format": form}
        return body

    def _read(self, data: bytes) -> Response:
        message = _Message.model_validate_json(data)
        text = "".join(block.text for block in message.content if block.type == "text")
        if message.stop_reason == "schema_enforcement_failed":
            text = ""  # The API says to discard such a reply. It was paid for all the same.
        usage = message.usage.ours() if message.usage else None
        return Response(text, stop=STOPS.get(message.stop_reason, "complete"), usage=usage)


def _supported(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema in the subset that the API enforces, if it can be put so."""
    import anthropic

    try:
        return anthropic.transform_schema(schema)
    except (ValueError, TypeError):
        return None
