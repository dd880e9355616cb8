"""The `json_schema` grader."""

import json
import re
from typing import Any, NoReturn

from pydantic import Field, field_validator

from skillopt_graders._grader import Grade, all_or_nothing, shortened
from skillopt_graders._text import TextGrader

_FENCED = re.compile(r"```\w*[ \t]*\r?\n(.*)```", re.DOTALL)


class JsonSchema(TextGrader):
    """The text is JSON, bare or in one code fence, that follows the schema."""

    type: str = "json_schema"
    json_schema: dict[str, Any] = Field(alias="schema")

    @field_validator("json_schema")
    @classmethod
    def _is_usable(cls, schema: dict[str, Any]) -> dict[str, Any]:
        from skillopt_graders._validation import check_schema

        check_schema(schema)
        return schema

    def grade_text(self, text: str) -> Grade:
        from skillopt_graders._validation import violations

        try:
            value = read_json(text)
        except ValueError as error:
            return Grade(0, 0.0, f"not JSON: {shortened(str(error))}")
        found = violations(self.json_schema, value)
        return all_or_nothing(not found, "; ".join(found))


def read_json(text: str) -> Any:
    """The JSON that is the whole text, or the whole of its one code fence. Else ValueError."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        return json.loads(fenced[1] if fenced else text, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")
