"""Sleep's settings, from its config file and flags, and the places that follow from them."""

import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from pytest_skillopt._backends.registry import BUILT_IN, BackendFactory
from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem, did_you_mean
from pytest_skillopt._core.files import read_text
from pytest_skillopt._core.text import one_line
from pytest_skillopt._library.plugins import Plugins
from pytest_skillopt._modes.extensions import Extensions
from pytest_skillopt._sleep.places import FOLDER, MANAGED_SKILL, key_of, state_file_of
from pytest_skillopt._suites.case import Split
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.readers.strict_json import DECODER, TOO_DEEP, explain, find_flaw
from pytest_skillopt._suites.strict_yaml import parse_yaml

AGENTS = ("claude", "codex", "copilot")
HOME_VARIABLES = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME", "copilot": "COPILOT_HOME"}
MICROSOFTS_KEYS = {
    *("projects", "invoked_project", "state_dir", "codex_path", "managed_skill_name", "seed"),
    *("gate_mode", "gate_metric", "gate_mixed_weight", "llm_mine", "dream_factor"),
}
"""Keys of the tool that Sleep replaces, which shares its config file. They mean nothing here."""


class Config(BaseModel):
    """docs/sleep.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    project: Path
    backend: str = "mock"
    model: str = ""
    optimizer: str = ""
    transcript_source: Literal["claude", "codex", "copilot", "auto"] | None = None
    claude_home: str = ""
    codex_home: str = ""
    copilot_home: str = ""
    lookback_hours: NonNegativeFloat = 72
    max_sessions: NonNegativeInt = 0
    max_tasks_per_night: PositiveInt = 40
    max_tokens_per_night: PositiveInt = 400_000
    max_cost_per_night: NonNegativeFloat | None = None
    max_reply_tokens: PositiveInt | None = None
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.34
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0
    edit_budget: PositiveInt = 4
    dream_rollouts: Annotated[int, Field(ge=1, le=100)] = 1
    recall_k: NonNegativeInt = 0
    replay_mode: Literal["scratch", "fresh"] = "scratch"
    evolve_memory: bool = True
    evolve_skill: bool = True
    target_skill_path: str = ""
    preferences: str | list[str] = ""
    auto_adopt: bool = False
    trust: bool = False
    redact_secrets: bool = True

    @property
    def is_mock(self) -> bool:
        return self.backend == "mock"

    @property
    def preference_text(self) -> str:
        given = self.preferences
        return (given if isinstance(given, str) else "\n".join(given)).strip()

    @property
    def has_own_cap(self) -> bool:
        return bool({"max_tokens_per_night", "max_cost_per_night"} & self.model_fields_set)

    @property
    def spec(self) -> ModelSpec:
        return self._spec(f"{self.backend}:{self.model}" if self.model else self.backend)

    @property
    def optimizer_spec(self) -> ModelSpec | None:
        return self._spec(self.optimizer) if self.optimizer else None

    def _spec(self, name: str) -> ModelSpec:
        service, colon, model = name.partition(":")
        name = ("claude-code" if service == "claude" else service) + colon + model
        return ModelSpec(model=name, max_reply_tokens=self.max_reply_tokens)

    @cached_property
    def plugins(self) -> Plugins:
        return Plugins(self.project)

    @cached_property
    def extensions(self) -> Extensions:
        """Those that a suite beside the skill would have. This imports its `conftest.py` files."""
        folder = self.live_files["skill"].parent
        return self.plugins.extensions(folder if self.project in folder.parents else self.project)

    @property
    def backends(self) -> Mapping[str, BackendFactory]:
        """A night on built-in models runs no code of the project, which may not import here."""
        services = {name.partition(":")[0] for name in (self.backend, self.optimizer)}
        is_built_in = services <= {"", "mock", "claude", *BUILT_IN}
        return BUILT_IN if is_built_in else self.extensions.backends

    @property
    def agent(self) -> str:
        """Whose instruction files are trained."""
        for name in (self.transcript_source, self.spec.service.removesuffix("-code")):
            if name is not None and name in AGENTS:
                return name
        has = {name: (self.project / name).exists() for name in ("CLAUDE.md", "AGENTS.md")}
        only_agents = has["AGENTS.md"] and not has["CLAUDE.md"]
        return "codex" if self.transcript_source == "auto" and only_agents else "claude"

    @property
    def sources(self) -> tuple[str, ...]:
        return AGENTS if self.transcript_source == "auto" else (self.agent,)

    def home_of(self, agent: str) -> Path:
        home = getattr(self, f"{agent}_home") or os.environ.get(HOME_VARIABLES[agent])
        return _absolute(home or f"~/.{agent}", Path.cwd())

    @property
    def shares(self) -> dict[Split, float]:
        train = 1 - self.val_fraction - self.test_fraction
        return {"train": train, "selection": self.val_fraction, "test": self.test_fraction}

    @property
    def live_files(self) -> dict[str, Path]:
        """What the agent reads, by kind."""
        is_claude = self.agent == "claude"
        managed = f"{'.claude' if is_claude else '.agents'}/skills/{MANAGED_SKILL}/SKILL.md"
        skill = _absolute(self.target_skill_path or managed, self.project)
        return {
            "memory": self.project / ("CLAUDE.md" if is_claude else "AGENTS.md"),
            "skill": skill / "SKILL.md" if skill.is_dir() else skill,
        }

    @property
    def evolving(self) -> list[str]:
        """The kinds to train, in order. Memory is always loaded, so it leads a managed skill."""
        order = ("skill", "memory") if self.target_skill_path else ("memory", "skill")
        return [kind for kind in order if getattr(self, f"evolve_{kind}")]

    @property
    def folder(self) -> Path:
        return self.project / FOLDER

    @property
    def key(self) -> str:
        return key_of(self.project)

    @property
    def state_file(self) -> Path:
        return state_file_of(self.project)


def _absolute(path: str, base: Path) -> Path:
    return Path(os.path.normpath(base / os.path.expanduser(path)))  # noqa: PTH111


def load_config(project: Path, flags: Mapping[str, Any]) -> tuple[Config, list[str]]:
    """The settings, in which flags win, and a warning for each key that is not used."""
    if not project.is_dir():
        raise InputError(Problem(project, "the project is not a folder", "check --project"))
    path, written = _read_config_file()
    known = set(Config.model_fields) - {"project"}
    if unknown := sorted(set(map(str, written)) - known - MICROSOFTS_KEYS):
        fixes = {one_line(key): did_you_mean(key, known) for key in unknown}
        raise InputError(*(Problem(path, f"unknown setting {k!r}", v) for k, v in fixes.items()))
    values = {key: value for key, value in written.items() if key in known and value is not None}
    if flags.get("backend", values.get("backend")) != values.get("backend", flags.get("backend")):
        values.pop("model", None)  # These belong to the backend that the flag replaced.
        values.pop("optimizer", None)
    try:
        config = Config.model_validate({**values, **flags, "project": project.resolve()})
    except ValidationError as error:
        problems = [
            Problem(
                "the command line" if detail["loc"][0] in flags else path,
                f"{detail['loc'][0]} cannot be {one_line(repr(detail['input']), 60)}",
                detail["msg"].replace("Input", "it"),
            )
            for detail in error.errors()
        ]
        raise InputError(*problems) from None
    _check(config, path)
    return config, [f"{path}: {key!r} is not used" for key in written if key in MICROSOFTS_KEYS]


def _check(config: Config, path: Path) -> None:
    services = {"claude", *config.backends}
    for key, choices in (("backend", {"mock", *services}), ("optimizer", {"", *services})):
        service = getattr(config, key).partition(":")[0]
        if service not in choices or getattr(config, key).startswith("mock:"):
            cause = f"unknown {key} {getattr(config, key)!r}"
            raise InputError(Problem(key, cause, did_you_mean(service, choices - {""})))
    if config.model and ":" in config.backend:
        cause = f"the backend {config.backend!r} already names its model"
        raise InputError(Problem("model", cause, "give one of the two"))
    if config.shares["train"] <= 0:
        cause = "val_fraction and test_fraction leave no task to train on"
        raise InputError(Problem(path, cause, "make their sum less than 1"))
    if len({path.resolve() for path in config.live_files.values()}) == 1:
        cause, fix = "this is the memory file, not a skill", "set evolve_skill to false instead"
        raise InputError(Problem("target_skill_path", cause, fix))
    if not config.evolving:
        cause = "evolve_memory and evolve_skill are both false, so there is nothing to train"
        raise InputError(Problem(path, cause, "set one of them to true"))


def _read_config_file() -> tuple[Path, dict[str, Any]]:
    paths = [Path.home() / FOLDER / f"config.{suffix}" for suffix in ("json", "yaml", "yml")]
    path, *others = [path for path in paths if path.exists()] or paths[:1]
    if others:
        raise InputError(Problem(others[0], f"{path.name} is there too", "keep one of the two"))
    text = read_text(path, limits.SETTINGS_BYTES) if path.exists() else ""
    values = _parse_json(text, path) if path.suffix == ".json" else parse_yaml(text, path)[0]
    if not isinstance(values, dict | None):
        raise InputError(Problem(path, "this is not a mapping of settings", "use keys and values"))
    return path, values or {}


def _parse_json(text: str, path: Path) -> Any:
    try:
        values = DECODER.decode(text.rstrip() or "null")
    except json.JSONDecodeError as error:
        line, cause, fix = explain(error)
        raise InputError(Problem(path, cause, fix, line)) from None
    except RecursionError:
        raise InputError(Problem(path, *TOO_DEEP)) from None
    if flaw := find_flaw(values):
        raise InputError(Problem(path, *flaw))
    return values
