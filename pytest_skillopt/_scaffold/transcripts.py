"""Cases from the requests that the user went on to correct, as Sleep harvests them."""

from collections.abc import Sequence
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count
from pytest_skillopt._scaffold.new_cases import NewCases
from pytest_skillopt._sleep.config import AGENTS, load_config
from pytest_skillopt._sleep.redactor import Redactor
from pytest_skillopt._sleep.state import load_state
from pytest_skillopt._sleep.task_sources import harvest_tasks
from pytest_skillopt._sleep.tasks import MINED, case_lines
from pytest_skillopt._sleep.vendors import outsiders
from pytest_skillopt._suites.model_spec import ModelSpec

_MOST_CASES = 200


def transcript_cases(project: Path, source: str | None, models: Sequence[ModelSpec]) -> NewCases:
    source = source or _source_seen_by(models)
    wanted = {"transcript_source": source, "lookback_hours": 0, "max_tasks_per_night": _MOST_CASES}
    config, _ = load_config(project, wanted)
    tasks, harvest = harvest_tasks(config, Redactor())
    read = count(len(harvest.read), "transcript")
    if not harvest.read:
        homes = ", ".join(str(config.home_of(agent)) for agent in config.sources)
        fix = "give the folder in which you ran the agent as --project, or the agent as --source"
        raise InputError(Problem(str(config.project), f"it has no transcripts in {homes}", fix))
    if not tasks:
        cause = f'in {read}, no request was followed by a correction, such as "No, always ..."'
        raise InputError(Problem(str(config.project), cause, "start from --model or --from"))

    # The suite splits the tasks anew, except those that a night has trained on.
    used = {id: split for id, split in load_state(config).splits.items() if split != "test"}
    lines = case_lines(task.model_copy(update={"split": used.get(task.id)}) for task in tasks)
    notes = [
        f"They are the requests that you corrected in {read}, with checks made from the",
        "corrections. They come from the whole project: delete those that are not for this skill.",
        "They quote what you typed, with secrets redacted. Read them before you commit them.",
    ]
    if judged := sum(not task.checks for task in tasks):
        notes.append(f"A model has to judge {count(judged, 'case')}, at one more call each.")
    if past := harvest.skipped["tasks past max_tasks"]:
        notes.append(f"Left out, past the limit of {_MOST_CASES}: {count(past, 'request')}.")
    marked = [line | {"origin": MINED} for line in lines]
    return NewCases("transcripts", marked, notes)


def _source_seen_by(models: Sequence[ModelSpec]) -> str:
    """The cases will go to the suite's models, so their vendor must have seen the transcripts."""
    if seen := [agent for agent in AGENTS if not outsiders(agent, models)]:
        return "auto" if len(seen) == len(AGENTS) else seen[0]
    names = ", ".join(dict.fromkeys(spec.model for spec in models))
    cause = f"the suite's models ({names}) would show your transcripts to a new vendor or server"
    fix = f"name the transcripts that may be sent, with --source {', '.join(AGENTS)} or auto"
    raise InputError(Problem("--from-transcripts", cause, fix))
