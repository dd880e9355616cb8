"""YAML without the silent misreads that PyYAML allows, and within our limits."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import one_line

Keys = tuple[str, ...]

_TAG = "tag:yaml.org,2002:"
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_TOO_MANY = f"it holds over {limits.SETTINGS_VALUES:,} values"


class _Loader(yaml.SafeLoader):
    """Numbers are decimal: `1e-3` is one, and `2:1:7`, `010` and dates stay text."""

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is yaml.ScalarNode and implicit[0]:
            if _DECIMAL.fullmatch(value):
                return _TAG + ("int" if _WHOLE.fullmatch(value) else "float")
            if tag.removeprefix(_TAG) in ("int", "float", "timestamp", "value"):
                return _TAG + "str"
        return tag


def parse_yaml(
    text: str, origin: Path | str, as_text: Collection[Keys] = ()
) -> tuple[Any, dict[Keys, int]]:
    """A document's value, and the line of each key. What is under `as_text` stays as written."""
    try:
        _check_events(text, origin)
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None, {}
        nodes, lines = _walk(root, origin)
        for path, node in nodes:
            is_value = isinstance(node, yaml.ScalarNode) and node.tag != _TAG + "null"
            if is_value and (path in as_text or path[:-1] in as_text):
                node.tag = _TAG + "str"
        return loader.construct_document(root), lines
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"this is not valid YAML: {one_line(str(getattr(error, 'problem', error)))}"
        fix = "indent with spaces, and put 'single quotes' round a value that holds `: ` or `\\`"
        raise InputError(Problem(origin, cause, fix, mark and mark.line + 1)) from None


def _check_events(text: str, origin: Path | str) -> None:
    depth = values = 0
    for event in yaml.parse(text, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else None
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        if depth > limits.NESTING:
            raise InputError(Problem(origin, f"it nests over {limits.NESTING} deep", "flatten it"))
        if values > limits.SETTINGS_VALUES:
            raise InputError(Problem(origin, _TOO_MANY, "shorten it", line))
        if getattr(event, "tag", None) not in (None, _TAG + "str"):
            fix = "remove it, or put 'single quotes' round a value that starts with `!`"
            raise InputError(Problem(origin, "YAML tags are not read", fix, line))
        getattr(event, "value", "").encode()  # An escape may be half of a character.


def _walk(
    root: yaml.Node, origin: Path | str
) -> tuple[list[tuple[Keys, yaml.Node]], dict[Keys, int]]:
    """Every node and every key's line, with aliases expanded, which is also what bounds them."""
    lines: dict[Keys, int] = {}
    nodes: list[tuple[Keys, yaml.Node]] = [((), root)]
    for path, node in nodes:
        if len(nodes) > limits.SETTINGS_VALUES or len(path) > limits.NESTING:
            cause = f"with its aliases expanded, {_TOO_MANY}"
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
    return nodes, lines
