"""What happened in a training run. These records go into the report as they are."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import BaseModel

from pytest_skillopt._evaluator import Rollout
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training.edits import Edit


class Decision(BaseModel):
    """One pass through the gate."""

    after_step: int
    version: str
    """The candidate's digest."""
    accepted: bool
    before: float
    after: float
    """If scoring was `cut_short`, the most that the candidate could still have reached."""
    cut_short: bool = False
    fixed: list[str] = []
    broke: list[str] = []
    train: tuple[float, float] | None = None
    """The train scores before and after, where `force` let them break a tie on selection."""
    beaten_by: float | None = None
    """The score of the step's other candidate that was kept."""
    objection: str = ""
    """Why a candidate that scored higher was not kept."""

    def __str__(self) -> str:
        after = f"{'at most ' if self.cut_short else ''}{self.after:.2f}"
        tie = " with a higher soft score" if self.accepted and self.after == self.before else ""
        if self.train:
            tie = f", train {self.train[0]:.2f} -> {'' if self.accepted else 'at most '}"
            tie += f"{self.train[1]:.2f}"
        if self.beaten_by is not None:
            tie += f", and another candidate was kept at {self.beaten_by:.2f}"
        tie += f", but {self.objection}" * bool(self.objection)
        return f"selection {self.before:.2f} -> {after}{tie}"


class Step(BaseModel):
    number: int
    epoch: int
    batch: list[str] = []
    train_score: float | None = None
    limit: int = 0
    edits: list[Edit] = []
    """The edits of the candidate that won or, if none did, of the first."""
    dropped: list[Edit] = []
    """The edits that were refused, did not fix their case, or were in another candidate."""
    accepted: bool = False
    decision: Decision | None = None
    calls: list[str] = []
    """The optimizer's calls, by their keys in the store."""


class TrainedPrompt(BaseModel):
    """One file, before and after. A written report has a placeholder for each real secret."""

    path: str = ""
    """Its file, relative to the rootdir. Empty if it was given as text, or trained by 0.1.0."""
    seed_sha256: str = ""
    best_sha256: str = ""
    """Of the file, byte for byte."""
    seed_text: str = ""
    best_text: str = ""
    accepted_texts: dict[str, str] = {}
    """Its text in each accepted candidate, by the candidate's digest."""
    created: bool = False
    """Training made the file, so it has no `seed_sha256`."""
    code: bool = False
    """It is a script, or another file that a program may run or obey."""


@dataclass
class History:
    best: Subject
    steps: list[Step] = field(default_factory=list)
    slow_updates: list[Step] = field(default_factory=list)
    """Each has the number of the step before it, and at most one edit, whose op is `guidance`."""
    decisions: list[Decision] = field(default_factory=list)
    accepted: dict[str, Subject] = field(default_factory=dict)
    """The accepted candidates, by digest."""
    seed_train: float | None = None
    seed_selection: float | None = None
    best_selection: float | None = None
    no_headroom: bool = False
    proofs: dict[tuple[str, ...], Rollout] = field(default_factory=dict)
    """The first run of a train case with an edit alone, by the edit's `same_change`."""
    spare: list[Edit] = field(default_factory=list)
    """The edits of candidates that were not kept, though they scored no lower than their start."""
    notes: list[str] = field(default_factory=list)

    def edits(self, epoch: int | None = None) -> Iterator[Edit]:
        for step in (*self.steps, *self.slow_updates):
            if epoch in (None, step.epoch):
                yield from (*step.edits, *step.dropped)
