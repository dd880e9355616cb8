"""The one case type, whichever file or Python test it came from."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pytest_skillopt._core.calls import Checkout
from pytest_skillopt._core.files import File, read_file
from pytest_skillopt._core.messages import Message
from pytest_skillopt._suites.prompt_template import PromptTemplate
from pytest_skillopt._suites.tools import ToolSpec
from skillopt_graders import Grader
from skillopt_graders.internal import All, Need

Split = Literal["train", "selection", "test"]


@dataclass(frozen=True)
class Turn:
    """A user's message, and how the reply to it is graded."""

    task: str
    grader: Grader | None = None
    images: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SimulatedUser:
    goal: str
    facts: tuple[str, ...] = ()
    max_turns: int
    """The most messages that it sends, with the case's `task`."""


@dataclass(frozen=True, kw_only=True)
class Case:
    id: str
    task: str
    grader: Grader | None
    """Of the reply to `task`. None for a Python test, whose asserts grade it, for a case that
    `lacks` checks, and for one that grades only later turns."""
    source: Path
    line: int | None = None
    own_folder: Path | None = None
    """In a format that gives each case a folder."""
    task_type: str = ""
    reference_text: str = ""
    split: Split | None = None
    files: Mapping[str, Path | File] = field(default_factory=dict)
    """Each input file's path in the workspace, and where it is read from, or its content."""
    messages: tuple[Message, ...] = ()
    """What was said before `task`."""
    images: Mapping[str, Path] = field(default_factory=dict)
    """Those that go with `task`, by their names in the case file."""
    turns: tuple[Turn, ...] = ()
    """The user's messages after `task`."""
    simulated_user: SimulatedUser | None = None
    """It writes those messages instead, and `grader` then grades the whole conversation."""
    vars: Mapping[str, str] | None = None
    """For the skill's placeholders. The case's own texts are already filled in."""
    template: PromptTemplate | None = None
    """It makes the request, and `task` then only stands for it."""
    tools: tuple[ToolSpec, ...] = ()
    trigger: bool = False
    """The agent decides whether to load the skill, and that is what the case checks."""
    unforced: bool = False
    """The agent decides too, but the case checks what it then does."""
    lacks: str = ""
    """Why the case can never run as it is, with the fix."""
    checkout: Checkout | None = None
    python: bool = False
    """The case is a pytest test, whose node id is `id`."""
    line_id: str = ""
    """For a test that is parametrized over a case file, the id that the file gives."""
    variant_of: str = ""
    """For a model-written variant, the id of the author's case."""
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def all_turns(self) -> tuple[Turn, ...]:
        return (Turn(self.task, self.grader, self.images), *self.turns)

    @property
    def until_first_grade(self) -> "Case":
        """Two conversations that are alike this far share a graded reply."""
        first = next((n for n, turn in enumerate(self.all_turns) if turn.grader), 0)
        return replace(self, turns=self.turns[:first]) if self.turns else self

    @property
    def all_graders(self) -> Grader | None:
        """Every turn's grader as one: to ask what the case checks, never to grade a reply."""
        graders = tuple(turn.grader for turn in self.all_turns if turn.grader)
        return All(graders=graders) if graders[1:] else next(iter(graders), None)

    @property
    def needs(self) -> frozenset[Need]:
        needs = graders._needs() if (graders := self.all_graders) else frozenset()
        return needs | {"judge"} if self.simulated_user else needs

    @property
    def most_turns(self) -> int:
        return self.simulated_user.max_turns if self.simulated_user else 1 + len(self.turns)

    @property
    def further_texts(self) -> list[str]:
        """What the user says or may say, besides `task`."""
        earlier = [each.content for each in self.messages if each.role == "user"]
        facts = self.simulated_user.facts if self.simulated_user else ()
        return [*earlier, *(turn.task for turn in self.turns), *facts]

    @property
    def input_paths(self) -> list[Path]:
        images = (path for turn in self.all_turns for path in turn.images.values())
        files = (path for path in self.files.values() if isinstance(path, Path))
        return [*files, *images, *(self.template.files if self.template else ())]

    @property
    def sends_the_subject(self) -> bool:
        """What is under test is in its template, so it is not sent as a skill too."""
        return bool(self.template and self.template.under_test)

    @property
    def answer_paths(self) -> list[Path]:
        """What no target may see."""
        return [self.source, *filter(None, [self.own_folder])]

    @cached_property
    def further_inputs(self) -> tuple[str, ...]:
        """A digest of what the target gets besides `task` and `files`. Empty if that is nothing."""
        images = [[read_file(p).digest for p in turn.images.values()] for turn in self.all_turns]
        inputs = [
            [message.to_dict() for message in self.messages],
            [turn.task for turn in self.turns],
            any(images) and images,
            self.simulated_user and asdict(self.simulated_user),
            self.vars,
            [tool.model_dump() for tool in self.tools],
            *(self.template.own_inputs if self.template else ()),
        ]
        if not any(inputs):
            return ()
        return (File(json.dumps(inputs, sort_keys=True, default=str).encode()).digest,)

    def with_graders(self, change: Callable[[Grader], Grader]) -> "Case":
        first, *turns = (replace(t, grader=t.grader and change(t.grader)) for t in self.all_turns)
        return replace(self, grader=first.grader, turns=tuple(turns))


def spec_of(grader: Grader) -> dict[str, Any]:
    """As a case file writes it."""
    if inner := getattr(grader, "graders", ()):
        return {"type": grader.type, "graders": list(map(spec_of, inner))}
    return {"type": grader.type} | grader.model_dump(mode="json", exclude_defaults=True)


def leaves_of(grader: Grader) -> Iterator[Grader]:
    if inner := getattr(grader, "graders", ()):
        for each in inner:
            yield from leaves_of(each)
    else:
        yield grader
