"""The one case type, whichever file or Python test it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pytest_skillopt._core.calls import Checkout
from skillopt_graders import Grader

Split = Literal["train", "selection", "test"]


@dataclass(frozen=True, kw_only=True)
class Case:
    id: str
    task: str
    grader: Grader | None
    """None for a Python test, whose asserts grade it, and for a case that `lacks` checks."""
    source: Path
    line: int | None = None
    task_type: str = ""
    reference_text: str = ""
    split: Split | None = None
    files: Mapping[str, Path] = field(default_factory=dict)
    """Each input file's path in the workspace, and where it is read from."""
    trigger: bool = False
    """The agent decides whether to load the skill."""
    lacks: str = ""
    """Why the case can never run as it is, with the fix."""
    checkout: Checkout | None = None
    python: bool = False
    """The case is a pytest test, whose node id is `id`."""
    line_id: str = ""
    """For a test that is parametrized over a case file, the id that the file gives."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
