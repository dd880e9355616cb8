"""The settings as keyword arguments, for type checkers and editors."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from pytest_skillopt._core.calls import Request, Response

Model = str | Mapping[str, Any] | Callable[[Request], str | Response | Awaitable[str | Response]]
"""A model's name, a dict with `model` and its options, or a function."""


class SettingKeywords(TypedDict, total=False):
    target: Model | None
    optimizer: Model | None
    judge: Model | None
    judge_checks: int
    revision: str
    deterministic: bool | None
    timeout: float
    retries: int
    max_reply_tokens: int | None
    watch: str | Sequence[str]
    siblings: str | Sequence[str]
    collect: bool
    exclude: str | Sequence[str]
    trials: int
    min_score: float | None
    skill_files: Literal["inline", "tool", "hidden"]
    tools: Sequence[Mapping[str, Any] | Callable[..., Any]]
    mcp: str | Mapping[str, Any] | None
    sandbox: bool
    pass_env: str | Sequence[str]
    retired: Mapping[str, str]
    max_token_increase: float | None
    max_cost_increase: float | None
    max_latency_increase: float | None
    workers: int
    executor: str
    max_calls: int | None
    max_tokens: int | None
    max_cost: float | None
    split: str
    seed: int
    preset: Literal["quick", "paper"] | None
    train: Literal["body", "description"]
    train_files: str | Sequence[str] | None
    epochs: int
    batch_size: int
    minibatch_size: int | None
    candidates: int
    accumulation: int
    max_edits: int
    min_edits: int
    schedule: Literal["cosine", "linear", "constant", "autonomous"]
    mode: Literal["patch", "rewrite"]
    gate: Literal["prove", "strict"]
    metric: Literal["hard", "soft", "mixed"] | None
    max_edit_chars: int
    max_skill_tokens: int | None
    examples: bool | None
    slow_update: bool | None
    meta_skill: bool | None
    patience: int
    force: bool
    margin: float
    drop_untested: bool
