"""The morning report: what a night did. It is `report.json`, and what `--json` prints."""

from typing import Literal

from pydantic import BaseModel

from pytest_skillopt._sleep.state import Outcome


class AcceptedEdit(BaseModel):
    """One accepted edit."""

    added: str
    removed: str
    corrections: list[str]
    """Those of the train tasks on which it was proven, and of others in their groups."""
    fixed: list[str]
    """The held-out requests of those groups that failed before tonight's edits, and now pass."""


class TrainedFile(BaseModel):
    """One live file's training."""

    path: str
    lines: list[AcceptedEdit]
    turned_down: int
    scores: dict[str, dict[str, float | None]]
    """For `seed` and `best`, the pass rate on `selection` and `test`."""
    broke: list[str]
    """Held-out requests that passed before, and now fail."""
    sizes: dict[str, int] = {}
    """How many tasks each split had."""
    suite_cases: int = 0
    """The cases of the skill's own suite, on which the edits did no worse."""
    withheld: str = ""
    """Why edits that passed on the held-out tasks are still not proposed."""
    offered_cases: int = 0
    """The tasks that `adopt --with-cases` adds to the skill's suite."""


class Cost(BaseModel):
    calls: int = 0
    reused: int = 0
    tokens: int = 0
    dollars: float | None = None
    estimated: bool = False
    """The tokens are worked out from the length of the text."""


class NightReport(BaseModel):
    format: Literal["skillopt.sleep-report/1"] = "skillopt.sleep-report/1"
    name: str
    project: str
    backend: str
    dry_run: bool
    redacted: bool
    max_tokens: int
    outcome: Outcome = "failed"
    error: str = ""
    """Why the night did not finish. Edits that passed the gate before then are still proposed."""
    waiting: str = ""
    """The handoff requests that a paused night waits for."""
    blocked: list[str] = []
    """The skills that could not be trained. `notes` says why."""
    transcripts: int = 0
    skipped: dict[str, int] = {}
    splits: dict[str, list[str]] = {}
    files: list[TrainedFile] = []
    planned: Cost | None = None
    cost: Cost = Cost()
    cut: list[str] = []
    notes: list[str] = []
    folder: str | None = None
    """Where the report is, and any proposal."""
    adopted: bool = False

    @property
    def line_count(self) -> int:
        return sum(len(file.lines) for file in self.files)
