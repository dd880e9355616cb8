"""The JSON Schema of one line of `cases.jsonl`, for editors."""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import models_json_schema

from pytest_skillopt._core.documented import Documented
from pytest_skillopt._suites.readers.native import CaseLine
from skillopt_graders import Grader


def case_json_schema(types: Mapping[str, type[Grader]]) -> dict[str, Any]:
    references, shared = models_json_schema(
        [(kind, "validation") for kind in types.values()], schema_generator=Documented
    )
    definitions = shared["$defs"]
    choices = []
    for name, kind in types.items():
        reference = references[kind, "validation"]
        definition = definitions[reference["$ref"].rpartition("/")[2]]
        definition["properties"]["type"] = {"const": name}
        choices.append({"if": {"properties": {"type": {"const": name}}}, "then": reference})
    # `all` refers to the base class by this name, so its items get the same choices.
    definitions["Grader"] = {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"enum": list(types)}},
        "allOf": choices,
    }
    schema = CaseLine.model_json_schema(schema_generator=Documented)
    keys = schema["properties"]
    keys["grader"]["$ref"] = "#/$defs/Grader"
    keys["question"] = {"type": "string", "description": "Another name for `task`."}
    return {
        "$schema": Documented.schema_dialect,
        **schema,
        "title": "Case",
        "required": ["grader"],
        "anyOf": [{"required": ["task"]}, {"required": ["question"]}],
        "$defs": definitions,
    }
