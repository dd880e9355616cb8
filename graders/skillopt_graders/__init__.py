"""Graders: functions of a reply, usable without pytest or a model."""

from skillopt_graders._grader import Grade, Grader, GraderError
from skillopt_graders._reply import Reply, Stop, ToolCall, Usage

__all__ = ["Grade", "Grader", "GraderError", "Reply", "Stop", "ToolCall", "Usage"]
