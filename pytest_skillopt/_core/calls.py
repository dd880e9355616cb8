"""What goes to a model and what comes back. Both are plain data: hashed, stored and pickled."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from pytest_skillopt._core.files import File
from pytest_skillopt._core.mcp import McpServer
from pytest_skillopt._core.messages import Image, Message, Tool, text_of
from skillopt_graders import Stop, ToolCall, Usage


@dataclass(frozen=True, kw_only=True)
class SkillFolder:
    """A skill as an agent finds it on disk: `SKILL.md` and the files beside it."""

    name: str
    files: dict[str, File]
    forced: bool = True
    """Whether the skill is surely loaded. In a trigger case the agent decides."""
    siblings: dict[str, File] = field(default_factory=dict)
    """In a trigger case, the `SKILL.md` of each other skill that is installed, by its folder."""


def installed_name(name: str) -> str:
    """The name of the folder in which an agent finds a skill."""
    return re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:64] or "skill"


@dataclass(frozen=True, kw_only=True)
class Checkout:
    """A commit that an agent works on, in a throw-away git worktree."""

    repository: str
    commit: str


@dataclass(frozen=True, kw_only=True)
class Request:
    purpose: str
    """`target`, or what the optimizer or judge is asked for: `reflect`, `merge` and so on."""
    system: str
    """The part that many requests share, so the one to mark for a prompt cache."""
    prompt: str
    """The user's latest message."""
    images: tuple[Image, ...] = ()
    """Those that go with `prompt`."""
    history: tuple[Message, ...] = ()
    """The conversation before `prompt`."""
    steps: tuple[Message, ...] = ()
    """What has followed `prompt` so far: the model's tool calls, and their results."""
    tools: tuple[Tool, ...] = ()
    schema: dict[str, Any] | None = None
    """The JSON Schema that the reply should follow, if any."""
    trial: int = 0
    max_tokens: int = 4096
    skill_files: dict[str, str] = field(default_factory=dict)
    """For the target, the text of each prompt and reference under test, by name."""
    skill: SkillFolder | None = None
    """Only for an agent as target. A chat model gets the skill's text as `system`."""
    files: dict[str, File] = field(default_factory=dict)
    """Only for an agent as target: what its workspace starts with."""
    checkout: Checkout | None = None
    mcp: dict[str, McpServer] = field(default_factory=dict)
    """Only for an agent as target. The subject's sources stand for them in the store's key."""
    keep_session: bool = False
    """Only for an agent: this is a turn of a conversation, so its `Response` needs a `state`."""
    private_paths: tuple[str, ...] = ()
    """Only for an agent: what it may not read, such as case files. Not in the store's key."""
    pass_env: tuple[str, ...] = ()
    """Only for an agent: further variables for its commands. Not in the store's key."""

    @property
    def messages(self) -> tuple[Message, ...]:
        """The whole conversation, in order."""
        return (*self.history, Message("user", self.prompt, images=self.images), *self.steps)

    @property
    def all_text(self) -> str:
        """What is sent, for counting."""
        forms = [*map(asdict, self.tools), *filter(None, [self.schema])]
        return self.system + text_of(self.messages) + "".join(map(json.dumps, forms))


@dataclass(frozen=True)
class Response:
    text: str
    stop: Stop = field(default="complete", kw_only=True)
    usage: Usage | None = field(default=None, kw_only=True)
    """None if the backend cannot count tokens."""
    tool_calls: tuple[ToolCall, ...] = field(default=(), kw_only=True)
    state: bytes = field(default=b"", kw_only=True, repr=False)
    """What the backend needs back to go on from this reply: signed thinking, or a session."""
    skill_triggered: bool | None = field(default=None, kw_only=True)
    siblings_loaded: tuple[str, ...] = field(default=(), kw_only=True)
    files: dict[str, File] = field(default_factory=dict, kw_only=True)
    """The files that an agent made or changed in its workspace."""
    deleted: tuple[str, ...] = field(default=(), kw_only=True)
    model: str | None = field(default=None, kw_only=True)
    """The model that served the call, where the service says."""
    stop_detail: str = field(default="", kw_only=True)
    """The service's reason for a refusal, or for cutting the reply off."""
    warning: str = field(default="", kw_only=True)
    """Something that the user is told once in a run."""
    seconds: float | None = field(default=None, kw_only=True, compare=False)
    """How long the attempt that succeeded took. It is measured unless the backend gives it."""

    def _workspace_after(self, before: Mapping[str, File]) -> dict[str, File]:
        return {name: f for name, f in before.items() if name not in self.deleted} | self.files


@dataclass(frozen=True, kw_only=True)
class RolloutUsage:
    """What the target's calls of one rollout used, whichever run paid for them."""

    tokens: float
    cost: float | None
    """In US dollars. None if the price is unknown."""
    latency: float | None
    """In seconds. None if a call was stored without its time."""
    estimated: bool = False
    """The backend counted no tokens, so they are estimated from the length of the text."""
    finished: float
    """When the oldest call was stored."""
