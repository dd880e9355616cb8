"""Settings from files and flags, each value remembered with where it came from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem, did_you_mean
from pytest_skillopt._core.files import read_text
from pytest_skillopt._core.text import one_line
from pytest_skillopt._suites.model_spec import ModelSpec, Price
from pytest_skillopt._suites.settings import ROLES, Settings

SETTINGS_NAME = "skillopt.yaml"

_SKILLOPT_NAMES = {
    "learning_rate": "max_edits",
    "lr_scheduler": "schedule",
    "skill_update_mode": "mode",
    "split_ratio": "split",
}
"""What Microsoft's SkillOpt calls four of the settings."""


@dataclass(frozen=True)
class Layer:
    """The settings that one file or flag gives."""

    origin: Path | str
    values: dict[str, Any]
    lines: dict[tuple[str, ...], int] = field(default_factory=dict)


class _Loader(yaml.SafeLoader):
    """YAML, except that `2:1:7` and dates stay text."""

    def construct_number(self, node: yaml.ScalarNode) -> object:
        if ":" in node.value:
            return node.value
        return yaml.SafeLoader.yaml_constructors[node.tag](self, node)

    def construct_date(self, node: yaml.ScalarNode) -> object:
        return node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_date)


def file_layer(path: Path) -> Layer:
    if not path.exists():
        if path.with_suffix(".yml").exists():
            cause = "settings are not read from a .yml file"
            raise InputError(Problem(path.with_suffix(".yml"), cause, f"rename it {path.name}"))
        return Layer(path, {})
    text = read_text(path, limits.SETTINGS_BYTES)
    values, lines = parse_yaml(text, path)
    if not isinstance(values, dict | None):
        fix = "write one setting a line, with a space after the colon: `epochs: 2`"
        raise InputError(Problem(path, "this is not a mapping of settings", fix, 1))
    written = [*text.splitlines(), ""]
    for key, value in (values or {}).items():
        line = lines.get((key,))
        if value is None and line and not re.search(r":\s*(null|~)", written[line - 1]):
            raise InputError(Problem(path, f"{key} has no value", "give one, or remove it", line))
    return Layer(path, values or {}, lines)


def flag_layer(assignment: str, flag: str = "--skillopt-set") -> Layer:
    """`KEY=VALUE`, where a dotted key reaches into a role."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(Problem(flag, f"{assignment!r} has no value", "write KEY=VALUE"))
    path = key.strip().split(".")
    value: Any = text
    if text.startswith(("[", "{", '"', "'")) or text == "null" or "extra_body" in path:
        value, _ = parse_yaml(text, flag)
    for name in reversed(path):
        value = {name: value}
    return Layer(flag, value)


def resolve_settings(layers: Sequence[Layer]) -> Settings:
    """Later layers win."""
    layers = [_in_our_words(layer) for layer in layers]
    try:
        return Settings.model_validate(_merge(layers))
    except ValidationError as error:
        raise InputError(*(_problem(detail, layers) for detail in error.errors())) from None


def parse_yaml(text: str, origin: Path | str) -> tuple[Any, dict[tuple[str, ...], int]]:
    """A YAML document's value, and the line of each key."""
    try:
        _refuse_deep_nesting(text, origin)
        loader = _Loader(text)
        if (node := loader.get_single_node()) is None:
            return None, {}
        lines = _key_lines(node, origin)
        return loader.construct_document(node), lines
    except (yaml.YAMLError, ValueError, LookupError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"this is not valid YAML: {one_line(str(getattr(error, 'problem', error)))}"
        fix = "indent with spaces, and put 'single quotes' round a value that holds `: ` or `\\`"
        raise InputError(Problem(origin, cause, fix, mark and mark.line + 1)) from None


def _refuse_deep_nesting(text: str, origin: Path | str) -> None:
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.NESTING:
            raise InputError(Problem(origin, f"it nests over {limits.NESTING} deep", "flatten it"))


def _key_lines(root: yaml.Node, origin: Path | str) -> dict[tuple[str, ...], int]:
    """Walk the document with its aliases expanded, which is also what bounds them."""
    lines: dict[tuple[str, ...], int] = {}
    nodes: list[tuple[tuple[str, ...], yaml.Node]] = [((), root)]
    for path, node in nodes:
        if len(nodes) > limits.SETTINGS_VALUES or len(path) > limits.NESTING:
            cause = f"with its aliases expanded, it holds over {limits.SETTINGS_VALUES:,} values"
            raise InputError(Problem(origin, cause, "remove the aliases"))
        if isinstance(node, yaml.SequenceNode):
            nodes.extend(((*path, str(index)), item) for index, item in enumerate(node.value))
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(Problem(origin, "a key is not a name", "use a name", line))
                if (here := (*path, key.value)) in lines:
                    cause = f"{key.value!r} is already set on line {lines[here]}"
                    raise InputError(Problem(origin, cause, "keep one of the two", line))
                lines[here] = line
                nodes.append((here, value))
    return lines


def _in_our_words(layer: Layer) -> Layer:
    values, lines = dict(layer.values), dict(layer.lines)
    if values.get("skill_update_mode") == "rewrite_from_suggestions":
        values["skill_update_mode"] = "rewrite"
    for theirs, ours in _SKILLOPT_NAMES.items():
        if theirs not in values:
            continue
        if ours in values:
            cause, line = f"{theirs} is another name for {ours}", lines.get((theirs,))
            raise InputError(Problem(layer.origin, cause, "keep one of the two", line))
        values[ours] = values.pop(theirs)
        if (theirs,) in lines:
            lines[(ours,)] = lines[(theirs,)]
    return Layer(layer.origin, values, lines)


def _merge(layers: Iterable[Layer]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.values.items():
            merged[key] = _merge_role(merged.get(key), value) if key in ROLES else value
    return merged


def _merge_role(old: object, new: object) -> object:
    """Options stay with a role until its service changes: a key is never sent to another."""
    old, new = ({"model": side} if isinstance(side, str) else side for side in (old, new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if "model" in old and old["model"] != new.get("model", old["model"]):
        if len({str(side["model"]).partition(":")[0] for side in (old, new)}) > 1:
            return new
        old = {key: value for key, value in old.items() if key != "price"}
    nested = {
        key: old[key] | value
        for key, value in new.items()
        if isinstance(value, dict) and isinstance(old.get(key), dict)
    }
    return old | new | nested


def _problem(detail: ErrorDetails, layers: Sequence[Layer]) -> Problem:
    path = tuple(map(str, detail["loc"]))
    givers = [layer for layer in layers if path[0] in map(str, layer.values)] or list(layers)
    layer = next((giver for giver in reversed(givers) if path in giver.lines), givers[-1])
    line = layer.lines.get(path) or layer.lines.get(path[:1])
    name = ".".join(path)
    if detail["type"] in ("extra_forbidden", "invalid_key"):
        known = (Settings, ModelSpec, Price)[len(path) - 1].model_fields
        fix = did_you_mean(path[-1], known)
        if len(path) == 1 and path[0] in ModelSpec.model_fields:
            fix = f"it belongs to a role: `target: {{model: ..., {path[0]}: ...}}`"
        return Problem(layer.origin, f"unknown setting {one_line(name)!r}", fix, line)
    if detail["type"] == "missing":
        return Problem(layer.origin, f"{name} is missing", "add it", line)
    wanted = re.sub(r"^(Input|Value error,) ", "", detail["msg"])
    cause = f"{name} cannot be {one_line(repr(detail['input']), 60)}"
    return Problem(layer.origin, cause, f"it {wanted}" if wanted[0].islower() else wanted, line)
