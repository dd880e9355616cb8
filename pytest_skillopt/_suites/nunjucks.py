"""The part of Nunjucks, promptfoo's template language, that Jinja can render to the same text."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import ChainableUndefined, Template, TemplateError, Undefined, meta, nodes
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment

_SAME_MEANING = (
    *(nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.Getattr, nodes.Getitem),
    *(nodes.If, nodes.CondExpr, nodes.Not, nodes.And, nodes.Or, nodes.For, nodes.Filter),
    *(nodes.Compare, nodes.Operand),
)
_LOOP = ("index", "index0", "revindex", "revindex0", "first", "last", "length")
_MOST_LOOPS = 3


class _List(list[Any]):
    def __bool__(self) -> bool:
        return True


class _Object(dict[str, Any]):
    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(())


def js_text(value: Any) -> str:
    """As JavaScript prints a value in a template."""
    if value is None or isinstance(value, Undefined):
        return ""
    if isinstance(value, list):
        return ",".join(map(js_text, value))
    if isinstance(value, dict):
        return "[object Object]"
    return value if isinstance(value, str) else js_json(value)


def js_json(value: Any, indent: int | None = None) -> str:
    separators = (",", ": " if indent else ":")
    return json.dumps(_as_js(value), ensure_ascii=False, indent=indent, separators=separators)


def _as_js(value: Any) -> Any:
    """An empty list is true there, and 2.0 is 2."""
    if isinstance(value, dict):
        return _Object({key: _as_js(each) for key, each in value.items()})
    if isinstance(value, list):
        return _List(map(_as_js, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


class _Environment(SandboxedEnvironment):
    def getitem(self, obj: Any, argument: Any) -> Any:
        """Only data: `order.items` is never a method."""
        if isinstance(obj, LoopContext) and argument in _LOOP:
            return getattr(obj, argument)
        if isinstance(obj, dict):
            return obj.get(js_text(argument), ChainableUndefined())
        if isinstance(obj, list | str) and argument == "length":
            return len(obj)
        if isinstance(obj, list | str) and argument in range(len(obj)):
            return obj[argument]
        return ChainableUndefined()

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)


_JINJA = _Environment(undefined=ChainableUndefined, finalize=js_text, keep_trailing_newline=True)
_JINJA.globals = {}
_JINJA.filters = {
    "default": lambda v, other, lax=False: (
        other if isinstance(v, Undefined) or lax > bool(v) else v
    ),
    "dump": lambda v, indent=None: v if isinstance(v, Undefined) else js_json(v, indent),
    "join": lambda v, separator="": separator.join(map(js_text, v or ())),
    "length": lambda v: len(v or ()),
    "load": lambda v: _as_js(json.loads(v)),
    "lower": lambda v: js_text(v).lower(),
    "safe": lambda v: v,
    "trim": lambda v: js_text(v).strip(),
    "upper": lambda v: js_text(v).upper(),
}


def render(text: str, values: Mapping[str, Any]) -> str:
    """Raises ValueError, with a clause that names what cannot be rendered."""
    if not has_tags(text):
        return text
    template, names, _ = _compiled(text)
    for name in {"env", "_conversation"} & (names - values.keys()):
        raise ValueError(f"the template reads `{name}`, which is not passed on")
    try:
        return template.render({name: _as_js(values[name]) for name in names & values.keys()})
    except (TemplateError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"the template cannot be filled in ({error})") from None


def has_tags(text: str) -> bool:
    return re.search(r"\{[{%#]", text) is not None


def names_in(text: str) -> frozenset[str]:
    return _compiled(text)[1] if has_tags(text) else frozenset()


def needed_by(text: str) -> frozenset[str]:
    """The names that are printed whatever the other values are."""
    return _compiled(text)[2] if has_tags(text) else frozenset()


@lru_cache(maxsize=256)
def _compiled(text: str) -> tuple[Template, frozenset[str], frozenset[str]]:
    try:
        tree = _JINJA.parse(text)
        for node in tree.find_all(nodes.Node):
            if not isinstance(node, _SAME_MEANING) or _differs(node):
                kind = type(node).__name__.lower()
                raise ValueError(f"the template's `{kind}` on its line {node.lineno} is not read")
        if _depth(tree) > _MOST_LOOPS:
            raise ValueError(f"the template nests over {_MOST_LOOPS} loops")
        names = frozenset(meta.find_undeclared_variables(tree))
        printed = (n for each in tree.body if isinstance(each, nodes.Output) for n in each.nodes)
        needed = frozenset(node.name for node in printed if isinstance(node, nodes.Name))
        return _JINJA.from_string(tree), names, needed
    except (TemplateError, RecursionError) as error:
        raise ValueError(f"the template cannot be read ({error})") from None


def _differs(node: nodes.Node) -> bool:
    """JavaScript converts types to compare them, so only a comparison with a word is sure."""
    match node:
        case nodes.Operand(op="eq" | "ne", expr=nodes.Const(value=str(word))):
            return not re.search(r"[^\W\d]", word) and word != ""
        case nodes.Operand():
            return True
        case nodes.For():
            return bool(node.test or node.recursive)
    return False


def _depth(node: nodes.Node) -> int:
    return isinstance(node, nodes.For) + max(map(_depth, node.iter_child_nodes()), default=0)
