"""`openai:MODEL`: chat completions, at OpenAI or on any compatible server."""

from types import ModuleType
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt

from pytest_skillopt._backends.hosted import Hosted, Rejected
from pytest_skillopt._backends.vendors import OPENAI
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import FatalError, TransientError
from skillopt_graders import Stop, Usage

STOPS: dict[str | None, Stop] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "refused",
}
# Compatible servers report a failure in mid-reply as a 200 with one of these.
FAILED = ("error", "abort", "insufficient_system_resource")


class _Part(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or self.refusal or ""


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _PromptDetails(BaseModel):
    cached_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _PromptDetails | None = None

    def ours(self) -> Usage | None:
        if not self.prompt_tokens:  # A server that does not count sends zeros or nothing.
            return None
        details = self.prompt_tokens_details or _PromptDetails()
        # Some servers count reasoning in the total alone.
        output = max(self.completion_tokens or 0, (self.total_tokens or 0) - self.prompt_tokens)
        return Usage(
            input_tokens=self.prompt_tokens,
            output_tokens=output,
            cache_read_tokens=details.cached_tokens or 0,
            cache_write_tokens=details.cache_write_tokens or 0,
        )


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class OpenAI(Hosted):
    vendor = OPENAI
    path = "/chat/completions"
    _needs_new_limit = False

    def _connect(self, key: str | None, **options: Any) -> tuple[ModuleType, Any]:
        if key is None and self.custom_url is None:
            raise self._no_key()
        try:
            import openai
        except ImportError:
            raise FatalError(
                f"{self.spec.model}: the `openai` package is not installed\n"
                "    fix: install this package again, with its extra: pytest-skillopt[openai]"
            ) from None
        return openai, openai.OpenAI(api_key=key or "none", base_url=self.url, **options)

    def _body(self, request: Request, schema: dict[str, Any] | None) -> dict[str, Any]:
        system = [{"role": "system", "content": request.system}] if request.system else []
        # OpenAI's reasoning models reject the old name, and some other servers ignore the new one.
        is_new = self.custom_url is None or self._needs_new_limit
        body: dict[str, Any] = {
            "model": self.model,
            "messages": [*system, {"role": "user", "content": request.prompt}],
            "max_completion_tokens" if is_new else "max_tokens": request.max_tokens,
        }
        if self.spec.temperature is not None:
            body["temperature"] = self.spec.temperature
        if schema is not None:
            # Not `strict`, which allows no optional key.
            form = {"name": "reply", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": form}
        return body | self.spec.extra_body

    def _post(self, body: dict[str, Any]) -> bytes:
        try:
            return super()._post(body)
        except Rejected as rejected:
            advised = rejected.blames_request and "max_completion_tokens" in rejected.response.text
            if not (advised and "max_tokens" in body):
                raise
        body["max_completion_tokens"] = body.pop("max_tokens")
        data = super()._post(body)
        self._needs_new_limit = True
        return data

    def _read(self, data: bytes) -> Response:
        completion = _Completion.model_validate_json(data)
        choice = completion.choices[0]
        if choice.finish_reason in FAILED:
            raise TransientError(self._message("the server gave up", choice.finish_reason))
        stop = "refused" if choice.message.refusal else STOPS.get(choice.finish_reason, "complete")
        usage = completion.usage.ours() if completion.usage else None
        return Response(choice.message.text(), stop=stop, usage=usage)
