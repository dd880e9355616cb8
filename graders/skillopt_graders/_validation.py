"""`jsonschema`, kept off the network and within time limits. Slow to import."""

import heapq
import json
import time
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from skillopt_graders._grader import GraderError, quoted, shortened
from skillopt_graders._patterns import checked_pattern, search

REFERENCE_SECONDS = 1

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_deadline: ContextVar[float] = ContextVar("deadline")

Errors = Iterator[ValidationError]


def check_schema(schema: dict[str, Any]) -> None:
    """Raise ValueError(cause, fix) unless the schema can be used."""
    try:
        _validator(json.dumps(schema))
    except SchemaError as error:
        cause = f"is not a valid JSON Schema: {error.json_path}: {shortened(error.message)}"
        raise ValueError(cause, "correct the schema") from None
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"is not a valid JSON Schema: {error}", "correct the schema") from None


def violations(schema: dict[str, Any], value: Any) -> list[str]:
    """The first few ways in which the value breaks the schema."""
    validator = _validator(json.dumps(schema))
    _deadline.set(time.thread_time() + REFERENCE_SECONDS)
    try:
        found = (f"{e.json_path}: {e.message}" for e in validator.iter_errors(value))
        return heapq.nsmallest(5, map(shortened, found))
    except GraderError:
        raise
    except Exception as error:  # A `$ref` may loop, or lead to a part that is no schema.
        raise GraderError(f"the schema could not be applied: {shortened(repr(error))}") from error


@lru_cache(maxsize=256)
def _validator(source: str) -> Any:
    schema = json.loads(source)
    draft: Any = validators.validator_for(schema, default=Draft202012Validator)
    draft.check_schema(schema, format_checker=None)
    if '"unevaluatedProperties"' in source and '"patternProperties"' in source:
        cause = "has 'patternProperties' with 'unevaluatedProperties', which has no time limit"
        raise ValueError(cause, "use 'additionalProperties'")
    _prepare(schema, specification_with(draft.ID_OF(draft.META_SCHEMA)))
    return _bounded(draft)(schema, registry=Registry())


def _prepare(root: Any, dialect: Specification[Any]) -> None:
    """Check the patterns and references of every part that validation can reach."""
    pending = [(root, Registry().resolver_with_root(dialect.create_resource(root)))]
    seen = set()
    while pending:
        schema, resolver = pending.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        # On meeting this key, the library would go back to its own unbounded validator.
        schema.pop("$schema", None)
        for pattern in [schema.get("pattern", ""), *schema.get("patternProperties", ())]:
            checked_pattern(pattern)
        for reference in (schema[key] for key in _REFERENCES if key in schema):
            try:
                found = resolver.lookup(reference)
            except Unresolvable:
                cause = f"refers to {quoted(reference)}, which is not inside it; nothing is fetched"
                raise ValueError(cause, "copy that schema under '$defs', and refer to it") from None
            pending.append((found.contents, found.resolver))
        for part in dialect.subresources_of(schema):
            pending.append((part, resolver.in_subresource(dialect.create_resource(part))))


@cache
def _bounded(draft: Any) -> Any:
    def timed(keyword: str) -> Any:
        def follow(*arguments: Any) -> Any:
            if time.thread_time() > _deadline.get():
                raise GraderError(f"the schema's references took over {REFERENCE_SECONDS} s")
            return draft.VALIDATORS[keyword](*arguments)

        return follow

    def additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> Errors:
        if validator.is_type(value, "object"):
            patterns = schema.get("patternProperties", ())
            matched = [key for key in value if any(search(p, key) for p in patterns)]
            known = {"properties": dict.fromkeys([*matched, *schema.get("properties", ())])}
            yield from draft.VALIDATORS["additionalProperties"](validator, rule, value, known)

    keywords = {keyword: timed(keyword) for keyword in _REFERENCES if keyword in draft.VALIDATORS}
    keywords["additionalProperties"] = additional_properties
    keywords["pattern"] = _pattern
    keywords["patternProperties"] = _pattern_properties
    keywords["uniqueItems"] = _unique_items
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _pattern(validator: Any, pattern: str, value: Any, _: Any) -> Errors:
    if validator.is_type(value, "string") and not search(pattern, value):
        yield ValidationError(f"{quoted(value)} does not match {quoted(pattern)}")


def _pattern_properties(validator: Any, rules: dict[str, Any], value: Any, _: Any) -> Errors:
    if validator.is_type(value, "object"):
        for pattern, rule in rules.items():
            for key in (key for key in value if search(pattern, key)):
                yield from validator.descend(value[key], rule, path=key, schema_path=pattern)


def _unique_items(validator: Any, unique: bool, value: Any, _: Any) -> Errors:
    # The library compares every pair of objects.
    if unique and validator.is_type(value, "array") and len(set(map(_frozen, value))) < len(value):
        yield ValidationError("the items are not unique")


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return isinstance(value, bool), value
