"""What a grader reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar

from skillopt_graders._reading import ends_in_reasoning, visible_text

T = TypeVar("T")

Stop = Literal["complete", "cut_off", "refused", "turn_limit"]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    failed: bool = False
    output: str = ""
    """What the tool gave the model: its output, or its error. Empty if that is not known."""
    id: str = field(default="", kw_only=True, compare=False, repr=False)
    """The service's name for a call that waits for its result."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    input_tokens: int = 0
    """All of them, those read from or written to a prompt cache included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """In US dollars, where the service itself says."""


class Judge(Protocol):
    def __call__(
        self, system: str, prompt: str, schema: dict[str, Any], read: Callable[[str], T], /
    ) -> T:
        """Ask the judge, and return `read(reply)`. `read` raises ValueError on a bad reply."""


class Ruling(NamedTuple):
    """A verdict on one criterion."""

    passed: bool
    reason: str


Block = tuple[str, str]
"""A part of the judge's prompt: its name and its text."""


@dataclass(frozen=True, kw_only=True)
class Briefing:
    """What a suite knows that decides the judge's evidence."""

    window: int | None = None
    """The judge's context window, in tokens."""
    skill_files: Mapping[str, str] = field(default_factory=dict)
    """The skill's references and scripts, as its author wrote them."""
    trained_lines: tuple[str, ...] = ()
    """What an optimizer wrote into the skill. The judge rewards it, so must not hear it."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a suite knows about a reply, for the graders that need more than its text."""

    task: str = ""
    reference_text: str = ""
    suite_dir: Path | None = None
    case_dir: Path | None = None
    judge: Judge | None = None
    judge_name: str = ""
    """The model that the `judge` setting names."""
    briefing: Callable[[], Briefing] = Briefing
    seconds: float | None = None
    """How long the target took, when its reply was made."""
    dollars: float | None = None
    """What the reply cost."""
    has_tools: bool = True
    sandbox: bool = True
    project_dir: Path | None = None
    private: tuple[Path, ...] = ()
    """What a sandboxed command may not read, though it lies in the project."""
    pass_env: tuple[str, ...] = ()
    secret_env: tuple[str, ...] = ()
    """Variables known to hold keys (`api_key_env`), whatever their names look like."""
    redact: Callable[[str], str] = str
    """Hides secrets from the judge. Long evidence goes through it before it is cut."""
    settle: Callable[[str, list[Block], dict[str, Ruling]], dict[str, Ruling]] | None = None
    """From the judge's prompt, the work that it judged and its rulings, to those that count."""


@dataclass(frozen=True)
class Reply:
    """What the target said and did."""

    text: str
    """Without any reasoning that came before it."""
    tool_calls: tuple[ToolCall, ...] = field(default=(), kw_only=True, repr=False)
    workspace: Path | None = field(default=None, kw_only=True, repr=False)
    usage: Usage | None = field(default=None, kw_only=True, repr=False)
    stop: Stop = field(default="complete", kw_only=True, repr=False)
    stop_detail: str = field(default="", kw_only=True, repr=False)
    """The service's reason for a refusal or a cut."""
    skill_triggered: bool | None = field(default=None, kw_only=True, repr=False)
    _context: Context = field(default=Context(), kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.stop == "complete" and ends_in_reasoning(self.text):
            object.__setattr__(self, "stop", "cut_off")
        object.__setattr__(self, "text", visible_text(self.text))


class TextWith(str):
    """A text that also has the attributes of its `whole`, for functions that may expect either.

    Given only a `Reply`, `lambda reply: reply == "yes"` would fail every case without a word.
    """

    whole: Any = None

    def __new__(cls, text: str, whole: object = None) -> Self:
        made = super().__new__(cls, text)
        made.whole = whole
        return made

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.whole, name)
