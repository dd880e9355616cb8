"""JSON Schemas in which each key is described by the docstring under its field."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema


class Documented(GenerateJsonSchema):
    """Pydantic's `use_attribute_docstrings` does this on import, which slows every run."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        result, model = super().model_schema(schema), schema["cls"]
        for name, text in _docstrings(model):
            result["properties"][model.model_fields[name].alias or name]["description"] = text
        return result


def _docstrings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    for parent in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(parent)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    if name in model.model_fields:
                        yield name, inspect.cleandoc(text)
