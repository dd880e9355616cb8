"""The one report model. `report.json` is this, and every other view is drawn from it."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from pytest_skillopt._core.files import File
from pytest_skillopt._core.redaction import PLACEHOLDER, redact_alike
from pytest_skillopt._core.text import one_line
from pytest_skillopt._gate.changes import SuiteChanges
from pytest_skillopt._gate.comparison import Flip
from pytest_skillopt._gate.difference import Difference
from pytest_skillopt._gate.findings import Findings
from pytest_skillopt._gate.min_score import ScoreCheck
from pytest_skillopt._gate.own_cases import OwnCase
from pytest_skillopt._gate.sensitivity import Sensitivity
from pytest_skillopt._gate.statistics import Agreement, Gain
from pytest_skillopt._gate.usage import UsageChange
from pytest_skillopt._reports.comparison import Comparing
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.history import Decision, Step, TrainedPrompt

FORMAT = "skillopt.report/1"

ModeName = Literal["test", "probe", "gate", "train", "shrink", "coverage", "compare"]
Verdict = Literal[
    "passed",
    "failed",
    "worth_training",
    "no_headroom",
    "too_few_cases",
    "improved",
    "cases_fixed",
    "unconfirmed",
    "smaller",
    "unchanged",
    "better",
    "no_regression_found",
    "new_skill",
    "worse",
    "measured",
    "compared",
    "incomplete",
]


class CaseResult(BaseModel):
    id: str
    status: Literal["passed", "failed", "error"]
    """`passed` means that every trial passed."""
    hard: int | float | None
    """The pass rate over the trials."""
    soft: float | None
    trials: int = 1
    flaky: bool = False
    task_type: str = ""
    detail: str = ""


class RolloutRecord(BaseModel):
    """Long texts are clipped. `skillopt show` gives them whole, from the store."""

    case: str
    version: str
    trial: int
    hard: int | None
    soft: float | None
    task_type: str = ""
    detail: str = ""
    parts: dict[str, bool] = {}
    reply: str = ""
    stop: str = "complete"
    tool_calls: list[str] = []
    files: list[str] = []
    calls: list[str] = []
    """Its calls, by their keys in the store."""
    conversation: list[dict[str, Any]] = []
    """Each has `role`, `text` and `turn`. Empty if there was one message of text and one reply."""
    failed_turns: list[int] = []
    skills: list[str] | None = None
    """In a trigger case, the skills that the agent loaded."""
    verdicts: list[dict[str, Any]] = []
    """The judge's, on each criterion. Each has the fields of a `Judgment`."""

    def said_in(self, turn: int, *roles: str) -> str:
        said = (each for each in self.conversation if each["turn"] == turn)
        return "\n".join(each["text"] for each in said if each["role"] in roles)


class Version(BaseModel):
    id: str
    """The skill's digest."""
    label: str


class RoleUsage(BaseModel):
    model: str = ""
    credential: str = ""
    served: list[str] = []
    """The models that gave its replies, where the service says."""
    calls: int = 0
    reused: int = 0
    oldest_reused: datetime | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    tokens_estimated: bool = False
    cost: float | None = 0
    """US dollars. None is unknown."""
    uncounted: bool = False
    """The target is an app that did not report its usage, so calls inside it are not counted."""


class Training(TrainedPrompt, BaseModel):
    """The fields of a `TrainedPrompt` are the main prompt's."""

    seed: str
    best: str
    """The two subjects' digests."""
    main_file: str = "SKILL.md"
    other_prompts: dict[str, TrainedPrompt] = {}
    files: dict[str, TrainedPrompt] = {}
    """The other files that training changed or created, by their paths in the skill's folder."""
    unchanged_files: dict[str, str] = {}
    """The SHA-256 of each remaining file of `best_skill/`."""
    diff: str = ""
    part: str = "body"
    mode: str = "patch"
    metric: str = "hard"
    gate: str = "prove"
    slow_updates: list[Step] = []
    decisions: list[Decision] = []
    test_gain: Gain | None = None
    own_cases: list[OwnCase] = []
    """For a suite whose own cases all trained, what new draws and its variants show of each."""
    test_opened: int | None = None
    """How many trainings, this one included, have scored this suite's test split."""

    @property
    def prompts(self) -> dict[str, TrainedPrompt]:
        return {self.main_file: self, **self.other_prompts}

    @property
    def trained_files(self) -> dict[str, TrainedPrompt]:
        return self.prompts | self.files

    def is_best(self, text: str, others: Mapping[str, str] = {}) -> bool:
        """Whether the main prompt, and any other prompts by name, are the trained ones."""
        texts = {**others, self.main_file: text}
        return texts.keys() == self.prompts.keys() and all(
            _is_best(texts[name], prompt) for name, prompt in self.prompts.items()
        )


def _is_best(text: str, prompt: TrainedPrompt) -> bool:
    now, then = (PLACEHOLDER.sub("", each) for each in redact_alike(text, prompt.best_text))
    return now == then or File(text.encode()).digest == prompt.best_sha256


class Shrinking(BaseModel):
    """The result's files are under `training`, from where they are audited and adopted."""

    tokens_before: int
    tokens_after: int
    """Estimated, in the files that hold the rules."""
    margin: float
    cuts: list[Edit] = []
    untested_kept: int = 0
    untested_dropped: int = 0


class Gating(Findings, BaseModel):
    ref: str
    commit: str
    base: str | None
    head: str
    """The two subjects' digests."""
    diff: str = ""
    changes: SuiteChanges = SuiteChanges()
    broke: list[Flip] = []
    fixed: list[Flip] = []
    noisy: list[str] = []
    failing_on_both: list[str] = []
    sensitivity: Sensitivity | None = None
    usage: list[UsageChange] = []
    min_score: ScoreCheck | None = None


class Advice(BaseModel):
    action: Literal["keep", "retire", "train", "needs_cases"]
    reason: str
    description_tokens: int
    """Of the name and description, which an agent is sent with every request."""
    body_tokens: int


class Probing(BaseModel):
    skill: str
    """The probed skill's digest."""
    over_no_skill: Gain | None = None
    over_own_skill: Gain | None = None
    """With `--skillopt-skill`, the gain over the suite's own."""
    pass_without_skill: list[str] = []
    give_away: list[str] = []
    effect: Difference | None = None
    """Against no skill at all."""
    advice: Advice | None = None


class RuleCoverage(BaseModel):
    file: str
    line: int
    text: str
    status: Literal["guarded", "redundant", "untested"]
    cases: list[str] = []
    """Those that guard it or, in a model's opinion, exercise it."""


class NamedCriterion(BaseModel):
    """A criterion that a check of the judge names."""

    case: str
    criterion: str
    reason: str
    """The judge's. Where it disagreed with itself, that of its second thought."""
    reply: str = ""
    """As in a rollout's `verdicts`."""


class Judging(BaseModel):
    """What is known of the judge's worth."""

    checked: list[str] = []
    """The cases that the checks used."""
    judged_cases: int = 0
    """How many they could have used."""
    pass_empty: list[NamedCriterion] = []
    prohibitions: list[NamedCriterion] = []
    """These pass an empty reply too, as they should."""
    pass_without_skill: list[NamedCriterion] = []
    inconsistent: list[NamedCriterion] = []
    overruled: int = 0
    """How many of this run's verdicts the user's marks reversed."""
    agreement: Agreement | None = None
    """With the marks on this judge's verdicts that were picked at random."""


class CoveredFile(BaseModel):
    file: str
    around: list[str]
    """Its text before, between and after its rules."""


class CoverageDetails(BaseModel):
    files: list[CoveredFile]
    backed_up: list[int]
    """By their places in `coverage`, guarded rules for which an unguarded one covers."""
    failing: list[str]
    """Cases that fail with the whole skill."""
    unexplained: list[str]
    """Cases that break without all unguarded rules, though no one rule was confirmed."""
    has_opinion: bool


class Report(BaseModel):
    """What one run found on one suite. The fields are the keys of `report.json`."""

    format: str = FORMAT
    mode: ModeName
    verdict: Verdict = "incomplete"
    summary: str = "This run has not finished."
    """The verdict, in a sentence."""
    paused: bool = False
    """The run is `incomplete` only because `handoff` requests wait. `errors` names them."""
    suite: str
    skill: str = ""
    """The skill's file, relative to the rootdir."""
    root: str = ""
    """The rootdir, relative to the suite's output folder."""
    run: str = ""
    """The folder in which this run is kept, in the same form as `paths`."""
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    seconds: float = 0
    errors: list[str] = []
    notes: list[str] = []
    splits: dict[str, list[str]] = {"train": [], "selection": [], "test": []}
    scores: dict[str, float | dict[str, float | None] | None] = {}
    min_score: float | None = None
    steps: list[Step] = []
    cases: list[CaseResult] = []
    task_types: dict[str, float] = {}
    excluded: list[str] = []
    usage: dict[str, RoleUsage] = {"target": RoleUsage(), "optimizer": RoleUsage()}
    training: Training | None = None
    shrinking: Shrinking | None = None
    gate: Gating | None = None
    probe: Probing | None = None
    coverage: list[RuleCoverage] | None = None
    judge: Judging | None = None
    coverage_details: CoverageDetails | None = None
    compare: Comparing | None = None
    paths: dict[str, str] = {}
    versions: list[Version] = []
    tasks: dict[str, str] = {}
    rollouts: list[RolloutRecord] = []
    best_skill: str | None = Field(default=None, exclude=True)
    """The trained main prompt, exactly. It may hold a secret, so no view shows it."""
    best_files: dict[str, str] = Field(default={}, exclude=True)
    """Likewise, by its name, every prompt and every other file that training changed or created."""

    def to_dict(self) -> dict[str, Any]:
        """The content of `report.json`."""
        from pytest_skillopt._reports.export import redacted_report, render_json

        return dict(json.loads("".join(render_json(redacted_report(self)))))

    def __str__(self) -> str:
        from pytest_skillopt._reports.export import redacted_report
        from pytest_skillopt._reports.terminal import render_text

        return render_text(redacted_report(self))

    def __repr__(self) -> str:
        name, summary = one_line(self.suite), one_line(self.summary, 200)
        return f"<Report {self.mode} {name}: {self.outcome}. {summary}>"

    def _repr_html_(self) -> str:
        from pytest_skillopt._reports.export import redacted_report
        from pytest_skillopt._reports.html.page import render_frame

        return render_frame(redacted_report(self))

    @property
    def ok(self) -> bool:
        return self.verdict not in ("failed", "worse", "incomplete")

    @property
    def outcome(self) -> str:
        """The verdict as a reader is told it."""
        return "paused" if self.paused else self.verdict

    @property
    def subject(self) -> str | None:
        """The digest of the skill that the verdict is about."""
        if self.training:
            return self.training.best
        if self.gate:
            return self.gate.head
        return self.versions[0].id if self.versions else None

    def score(self, version: str, split: str) -> float | None:
        scores = self.scores.get(version)
        return scores.get(split) if isinstance(scores, dict) else None

    def rollout(self, case: str, version: str | None, trial: int = 0) -> RolloutRecord | None:
        wanted = (case, version, trial)
        return next((r for r in self.rollouts if (r.case, r.version, r.trial) == wanted), None)


def total_cost(usage: Mapping[str, RoleUsage]) -> float | None:
    """None if any role's cost is unknown."""
    costs = [used.cost for used in usage.values()]
    return None if None in costs else sum(filter(None, costs))


def total_usage(usages: Iterable[Mapping[str, RoleUsage]]) -> dict[str, RoleUsage]:
    totals: dict[str, RoleUsage] = {}
    for role, used in (entry for usage in usages for entry in usage.items()):
        total = totals.setdefault(role, RoleUsage(model=used.model, credential=used.credential))
        for name in ("calls", "reused", "input_tokens", "output_tokens", "cached_tokens"):
            setattr(total, name, getattr(total, name) + getattr(used, name))
        total.served = sorted({*total.served, *used.served})
        total.tokens_estimated |= used.tokens_estimated
        total.uncounted |= used.uncounted
        total.cost = None if total.cost is None or used.cost is None else total.cost + used.cost
        times = filter(None, (total.oldest_reused, used.oldest_reused))
        total.oldest_reused = min(times, default=None)
    return totals
