import json
import socket

import pytest

from skillopt_graders import GraderError, json_schema

DRAFT = "https://json-schema.org/draft/2020-12/schema"
SLOW, SLOW_TEXT = "^(a|aa)+$", "a" * 100 + "!"
ORDER = {
    "$schema": DRAFT,
    "type": "object",
    "required": ["id"],
    "properties": {"id": {"$ref": "#/$defs/id"}, "items": {"uniqueItems": True}},
    "patternProperties": {"^x-": {"type": "integer"}},
    "additionalProperties": False,
    "$defs": {"id": {"type": "string", "pattern": "^A"}},
}


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ('{"id": "A1", "x-n": 1, "items": [1, true, [1], {"a": 1}]}', ""),
        ('\n```json\r\n{"id": "A1"}\r\n```\n', ""),
        ("{}", "$: 'id' is a required property"),
        ('{"id": "B"}', "$.id: 'B' does not match '^A'"),
        ('{"id": "A", "x-n": "1"}', "'1' is not of type 'integer'"),
        ('{"id": "A", "y": 1}', "'y' was unexpected"),
        ('{"id": "A", "items": [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]}', "not unique"),
        ('Here it is: {"id": "A1"}', "not JSON"),
        ('{"id": "A", "items": NaN}', "not JSON"),
        pytest.param("[" * 200_000, "not JSON", id="deep"),
    ],
)
def test_says_what_breaks_the_schema(text, detail):
    grade = json_schema(ORDER)(text)
    assert grade.hard == (not detail)
    assert detail in grade.detail


def test_an_older_draft_keeps_its_meaning():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}]}
    assert [json_schema(schema)(text).hard for text in ('["a", 1]', "[1]")] == [1, 0]


def test_a_remote_reference_is_refused_and_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"}
        for schema in (remote, {"items": remote}, {"$ref": "#/odd", "odd": remote}):
            with pytest.raises(ValueError, match="nothing is fetched"):
                json_schema(schema)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"$ref": "#/odd", "odd": {"$schema": DRAFT, "pattern": SLOW}}, SLOW_TEXT),
        ({"additionalProperties": False, "patternProperties": {SLOW: {}}}, {SLOW_TEXT: 1}),
        ({"patternProperties": {SLOW: {}}}, {SLOW_TEXT: 1}),
        ({"$ref": "#"}, 1),
        (
            {
                "$ref": "#/$defs/40",
                "$defs": {"0": {}}
                | {str(n + 1): {"allOf": [{"$ref": f"#/$defs/{n}"}] * 2} for n in range(40)},
            },
            1,
        ),
    ],
    ids=["pattern", "additional", "pattern-properties", "loop", "doubling"],
)
def test_an_endless_check_is_an_error(schema, value, monkeypatch):
    monkeypatch.setattr("skillopt_graders._patterns.MATCH_SECONDS", 0.05)
    monkeypatch.setattr("skillopt_graders._validation.REFERENCE_SECONDS", 0.05)
    with pytest.raises(GraderError):
        json_schema(schema)(json.dumps(value))
