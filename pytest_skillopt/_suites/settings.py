"""Every setting. Each docstring here is also the setting's help in editors."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pytest_skillopt._core.env_references import variables_in
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.tools import Tools

ROLES = ("target", "optimizer", "judge")
Metric = Literal["hard", "soft", "mixed"]

_PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"epochs": 1, "candidates": 1, "examples": False},
    "paper": {
        "epochs": 4,
        "batch_size": 40,
        "minibatch_size": 8,
        "candidates": 1,
        "min_edits": 2,
        "schedule": "cosine",
        "examples": False,
        "slow_update": True,
        "meta_skill": True,
        "gate": "strict",
        "metric": "hard",
    },
}


class Settings(BaseModel):
    """The settings of a pytest-skillopt suite."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    target: ModelSpec | None = None
    """The model or agent that runs cases under the skill."""
    optimizer: ModelSpec | None = None
    """The model that proposes edits. By default an agent's own, or an API's strongest."""
    judge: ModelSpec | None = None
    """The model behind `rubric` graders. By default, the optimizer."""
    judge_checks: NonNegativeInt = 8
    """On how many `rubric` cases training and the gate check the judge. 0 turns that off."""
    revision: str = ""
    """Change this to retire stored replies, if a model has changed and its service does not say."""
    deterministic: bool | None = None
    """Whether the target always gives the same reply, so that one draw is proof."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600
    """Seconds for one call."""
    retries: Annotated[int, Field(ge=0, le=20)] = 5
    """Further tries after a rate limit or an outage."""
    max_reply_tokens: PositiveInt | None = None
    """The longest reply from the target."""

    skill: list[str] = Field(default_factory=list)
    """The prompt files under test, if the suite has no `SKILL.md`. The first is the main one."""
    watch: list[str] = Field(default_factory=list)
    """Globs of further files that belong to what is tested, relative to the suite's folder."""
    siblings: list[str] = Field(default_factory=lambda: ["../*"])
    """Globs of the other skills' folders that are installed for trigger cases."""
    collect: bool = False
    """Run the suite under a bare `pytest`."""
    exclude: list[str] = Field(default_factory=list)
    """Ids of cases to leave out. `*` matches any text."""
    trials: Annotated[int, Field(ge=1, le=1000)] = 1
    """Draws per case."""
    min_score: Annotated[float, Field(ge=0, le=1)] | None = None
    """The pass rate at which a plain run passes, in place of every case."""
    skill_files: Literal["inline", "tool", "hidden"] = "inline"
    """A chat target is sent the text files that the skill names, reads any by a tool, or none."""
    tools: Tools = Field(default_factory=list)
    """Tools that a chat target is offered in every case, with canned results."""
    mcp: str | dict[str, Any] | None = None
    """MCP servers for an agent target, as in `.mcp.json`, or the path of such a file."""
    sandbox: bool = True
    """Run `command` graders with no network, no home folder and no writes outside the workspace."""
    pass_env: list[str] = Field(default_factory=list)
    """Further environment variables for graders' and agents' commands. `*` matches any text."""

    retired: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    """The ids of cases that a change gives up on purpose, each with the reason."""
    max_token_increase: NonNegativeFloat | None = None
    """The gate fails if the target's tokens rise by more than this share, such as 0.2."""
    max_cost_increase: NonNegativeFloat | None = None
    """The gate fails if the target's cost rises by more than this share."""
    max_latency_increase: NonNegativeFloat | None = None
    """The gate fails if the target's time to reply rises by more than this share."""

    workers: Annotated[int, Field(ge=1, le=1024)] = 8
    """Calls in flight, for the whole run."""
    executor: str = "threads"
    """Where rollouts run: `threads`, `dask` or `dask://HOST:PORT`."""
    max_calls: NonNegativeInt | None = None
    """A cap on calls, for the whole run and all models."""
    max_tokens: NonNegativeInt | None = None
    """A cap on tokens, in and out, for the whole run and all models."""
    max_cost: NonNegativeFloat | None = None
    """A cap in US dollars, for the whole run and all models. With no terminal and no cap, $10."""

    split: str = "auto"
    """`auto`, or the shares of train, selection and test, such as `2:1:7`."""
    seed: int = 42
    """Decides a suite's first splits, and the order of batches."""
    preset: Literal["quick", "paper"] | None = None
    """Another set of defaults for training and `shrink`."""
    train: Literal["body", "description"] = "body"
    """What training may edit. `description` trains on the trigger cases."""
    train_files: Annotated[list[str], Field(min_length=1)] | None = None
    """Globs of the files that training may edit. By default prompts and references, not scripts."""
    epochs: Annotated[int, Field(ge=1, le=1000)] = 4
    """Passes over the train cases."""
    batch_size: PositiveInt = 40
    """Train cases in a batch."""
    minibatch_size: PositiveInt | None = None
    """Rollouts in one optimizer call, with failures and passes apart. By default, all that fit."""
    candidates: Annotated[int, Field(ge=1, le=8)] = 3
    """Different sets of edits that a step asks for, until one is kept. They race on selection."""
    accumulation: PositiveInt = 1
    """Batches in a step."""
    max_edits: PositiveInt = 4
    """The most edits in the first step."""
    min_edits: PositiveInt = 1
    """The most edits in the last step, unless `schedule` is `constant`."""
    schedule: Literal["cosine", "linear", "constant", "autonomous"] = "constant"
    """How the limit moves from `max_edits` to `min_edits`."""
    mode: Literal["patch", "rewrite"] = "patch"
    """Apply edits as they are, or let them steer one rewrite."""
    gate: Literal["prove", "strict"] = "prove"
    """`prove` tests each edit on its own train case first. `strict` gates a step as a bundle."""
    metric: Metric | None = None
    """What training raises. By default `hard`, with ties broken by `soft`."""
    max_edit_chars: PositiveInt = 1200
    """The most that one edit may add or remove."""
    max_skill_tokens: PositiveInt | None = None
    """How far the skill may grow. By default 2,000, or a quarter more than a larger seed."""
    examples: bool | None = None
    """Allow train cases as worked examples. Left unset, the report says what they would gain."""
    slow_update: bool | None = None
    """Write gated guidance at the end of each epoch. By default, if an epoch has several steps."""
    meta_skill: bool | None = None
    """Let the optimizer keep notes between epochs. By default, if an epoch has several steps."""
    patience: PositiveInt = 4
    """Stop after this many steps in a row that keep nothing."""
    force: bool = False
    """Train a seed with no headroom. At a perfect selection score, a higher train score wins."""

    margin: Annotated[float, Field(ge=0, le=1)] = 0.02
    """The most by which `shrink` may lower the test score. If set, `compare` uses it too."""
    drop_untested: bool = False
    """Let `shrink` remove the rules that no case exercises."""

    @property
    def key_variables(self) -> tuple[str, ...]:
        keys = (role.api_key_env for role in self.roles if role.api_key_env)
        texts = (text for role in self.roles for text in role.headers.values())
        return (*keys, *sorted(variables_in(texts)))

    @property
    def roles(self) -> list[ModelSpec]:
        return [role for role in (self.target, self.optimizer, self.judge) if role]

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        preset = dict(_PRESETS.get(str(values.get("preset")), {}))
        if str(values.get("max_edits")) == "1":
            preset.pop("min_edits", None)
        return preset | values

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_yes_as_one(cls, value: object, info: ValidationInfo) -> object:
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and kind not in (bool, bool | None):
            raise ValueError("should not be yes or no")
        return value

    @field_validator(*ROLES, mode="before", json_schema_input_type=str | ModelSpec | None)
    @classmethod
    def _model_from_text(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str) else value

    @field_validator("exclude", mode="before", json_schema_input_type=str | list[str | int])
    @classmethod
    def _list_of_one(cls, value: object) -> object:
        if isinstance(value, str) and "," in value:
            raise ValueError("should be a list: [a, b], or ['a,b'] for one id that holds a comma")
        return [value] if isinstance(value, str | int) else value

    @field_validator(
        "skill", "watch", "siblings", mode="before", json_schema_input_type=str | list[str]
    )
    @classmethod
    def _one_path_or_several(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("train_files", mode="before", json_schema_input_type=str | list[str] | None)
    @classmethod
    def _check_train_files(cls, value: object) -> object:
        globs = [value] if isinstance(value, str) else value
        if not isinstance(globs, list) or not all(isinstance(glob, str) for glob in globs):
            return globs
        if any(re.search(r"^\s*$|^[/~]|(^|/)\.\.(/|$)", glob) for glob in globs):
            raise ValueError("should be globs inside the skill's folder, such as scripts/*.py")
        return [glob.removeprefix("./") for glob in globs]

    @field_validator("pass_env", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _check_variables(cls, value: object) -> object:
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list) and not all(re.fullmatch(r"[\w*]+", str(n)) for n in names):
            raise ValueError("should be a list of variables' names, such as [DATABASE_URL, APP_*]")
        return names

    @field_validator("mcp", mode="before")
    @classmethod
    def _check_mcp(cls, value: object) -> object:
        if not isinstance(value, str | dict | None):
            raise ValueError("should be a file's path, such as .mcp.json, or servers by name")
        return value

    @field_validator("split")
    @classmethod
    def _check_split(cls, value: str) -> str:
        if value != "auto" and not re.fullmatch(r"(?:[1-9][0-9]{0,5}:){2}[0-9]{1,6}", value):
            raise ValueError("should be auto, or three whole shares such as 2:1:7")
        return value

    @field_validator("executor")
    @classmethod
    def _check_executor(cls, value: str) -> str:
        if not re.fullmatch(r"threads|dask(://\S+:\d+)?", value):
            raise ValueError("should be threads, dask or dask://HOST:PORT")
        return value

    @field_validator("min_edits")
    @classmethod
    def _check_edits(cls, value: int, info: ValidationInfo) -> int:
        if value > info.data.get("max_edits", value):
            raise ValueError(f"should be at most max_edits, which is {info.data['max_edits']}")
        return value
