"""All that `pytest_skillopt` may use besides the public names. It can change in any release."""

# ruff: noqa: F401
# mypy: implicit-reexport
from skillopt_graders._all import All
from skillopt_graders._awaiting import awaited
from skillopt_graders._command import NEEDS_POSIX, USE_WSL
from skillopt_graders._environment import command_environment
from skillopt_graders._evidence import blocks_in
from skillopt_graders._folding import (
    comparable,
    comparable_pattern,
    contains,
    folded,
    without_invisible,
)
from skillopt_graders._grader import Need, all_or_nothing, unless_unfinished
from skillopt_graders._locks import lock
from skillopt_graders._parse import BUILT_IN, SpecError, did_you_mean, parse_grader, type_name
from skillopt_graders._patterns import (
    PATTERN_CHARS,
    checked_pattern,
    count_matches,
    search,
    search_alike,
)
from skillopt_graders._process import (
    Finished,
    ProcessError,
    ProcessTimeoutError,
    end_all_processes,
    run_process,
    shell_command,
)
from skillopt_graders._process_group import ProcessGroup
from skillopt_graders._reading import (
    answer_in,
    ends_in_reasoning,
    object_in,
    object_schema,
    visible_text,
)
from skillopt_graders._reply import Block, Briefing, Context, Judge, Ruling
from skillopt_graders._rubric import FORBIDS, rulings_on
from skillopt_graders._sandbox import SandboxError, check_sandbox
from skillopt_graders._scratch import Scratch, abandoned, check_room, hold, sweep
from skillopt_graders._text import grade_showing_invisible
from skillopt_graders._workspace import read_text as read_workspace_text
