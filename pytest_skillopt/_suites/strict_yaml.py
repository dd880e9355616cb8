"""YAML without the silent misreads that PyYAML allows, and within our limits."""

import re
from collections.abc import Callable, Collection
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
_TRUTHS = ("true", "True", "TRUE", "false", "False", "FALSE")
_CUT_BY_A_HASH = re.compile(r" +#\w.*")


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


class _CaseLoader(_Loader):
    """As in YAML 1.2, `yes`, `no`, `on` and `off` are words: they are likely answers."""

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        return _TAG + "str" if tag == _TAG + "bool" and value not in _TRUTHS else tag


def parse_yaml(
    text: str, origin: Path | str, as_text: Collection[Keys] = ()
) -> tuple[Any, dict[Keys, int]]:
    """A document's value, and the line of each key and item. `as_text` stays as written."""

    def is_text(path: Keys, node: yaml.Node) -> bool:
        return node.tag != _TAG + "null" and (path in as_text or path[:-1] in as_text)

    return _parse(text, origin, _Loader, limits.SETTINGS_VALUES, is_text)


def parse_cases_yaml(
    text: str, origin: Path, as_text: re.Pattern[str] | None = None, whole: bool = False
) -> tuple[Any, dict[Keys, int]]:
    """The same for a file of cases. `as_text` is searched in a value's keys, joined by `/`.

    There a number stays as written, so that `1.10` is not read as `1.1`. With `whole`, a text
    may not end at what YAML takes for a comment, as in `Fix issue #12`.
    """

    def is_text(path: Keys, node: yaml.Node) -> bool:
        if not (as_text and as_text.search("/".join(path))):
            return False
        is_plain = getattr(node, "style", "") is None
        if whole and is_plain and (rest := _CUT_BY_A_HASH.match(text, node.end_mark.index)):
            cause = f"YAML takes {rest[0].strip()[:60]!r} for a comment, and leaves it out"
            fix = "put 'single quotes' round the whole value, or a space after a comment's #"
            raise InputError(Problem(origin, cause, fix, node.end_mark.line + 1))
        return node.tag in (_TAG + "int", _TAG + "float", _TAG + "bool")

    return _parse(text, origin, _CaseLoader, limits.YAML_VALUES, is_text)


def _parse(
    text: str,
    origin: Path | str,
    kind: type[_Loader],
    most: int,
    is_text: Callable[[Keys, yaml.Node], bool],
) -> tuple[Any, dict[Keys, int]]:
    try:
        _check_events(text, origin, most)
        loader = kind(text)
        if (root := loader.get_single_node()) is None:
            return None, {}
        nodes, lines = _walk(root, origin, most)
        for path, node in nodes:
            if isinstance(node, yaml.ScalarNode) and is_text(path, node):
                node.tag = _TAG + "str"
        return loader.construct_document(root), lines
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"this is not valid YAML: {one_line(str(getattr(error, 'problem', error)))}"
        fix = "indent with spaces, and put 'single quotes' round a value that holds `: ` or `\\`"
        fix += ". A no-break space (U+00A0) is no space" * ("\xa0" in text)
        raise InputError(Problem(origin, cause, fix, mark and mark.line + 1)) from None


def _check_events(text: str, origin: Path | str, most: int) -> None:
    depth = values = 0
    for event in yaml.parse(text, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else None
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        if depth > limits.NESTING:
            raise InputError(Problem(origin, f"it nests over {limits.NESTING} deep", "flatten it"))
        if values > most:
            raise InputError(Problem(origin, f"it holds over {most:,} values", "shorten it", line))
        if getattr(event, "tag", None) not in (None, _TAG + "str"):
            fix = "remove it, or put 'single quotes' round a value that starts with `!`"
            raise InputError(Problem(origin, "YAML tags are not read", fix, line))
        getattr(event, "value", "").encode()  # An escape may be half of a character.


def _walk(
    root: yaml.Node, origin: Path | str, most: int
) -> tuple[list[tuple[Keys, yaml.Node]], dict[Keys, int]]:
    """Every node and every key's line, with aliases expanded, which is also what bounds them."""
    lines: dict[Keys, int] = {}
    nodes: list[tuple[Keys, yaml.Node]] = [((), root)]
    for path, node in nodes:
        if len(nodes) > most or len(path) > limits.NESTING:
            cause = f"with its aliases expanded, it holds over {most:,} values"
            raise InputError(Problem(origin, cause, "remove the aliases"))
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                nodes.append((here := (*path, str(index)), item))
                lines[here] = item.start_mark.line + 1
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(Problem(origin, "a key is not a name", "use a name", line))
                if (here := (*path, key.value)) in lines:
                    cause = f"{key.value!r} is already set on line {lines[here]}"
                    raise InputError(Problem(origin, cause, "keep one of the two", line))
                lines[here] = line
                key.tag = key.tag if key.tag == _TAG + "merge" else _TAG + "str"
                nodes.append((here, value))
    return nodes, lines
