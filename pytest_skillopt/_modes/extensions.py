"""The graders and backends that a command knows when it runs no pytest session."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_skillopt._backends import registry
from skillopt_graders import Grader, _parse


@dataclass(frozen=True)
class Extensions:
    graders: Mapping[str, type[Grader]]
    backends: Mapping[str, registry.BackendFactory]


BUILT_INS = Extensions({_parse.type_name(k): k for k in _parse.BUILT_IN}, registry.BUILT_IN)
