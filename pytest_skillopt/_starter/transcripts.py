"""Cases from the requests that the user went on to correct, as Sleep harvests them."""

from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count
from pytest_skillopt._sleep.config import AGENTS, load_config
from pytest_skillopt._sleep.gathering import harvest_tasks
from pytest_skillopt._sleep.outlet import Outlet
from pytest_skillopt._sleep.tasks import case_lines
from pytest_skillopt._starter.new_cases import NewCases

_MOST_CASES = 200


def transcript_cases(project: Path, source: str) -> NewCases:
    wanted = {"transcript_source": source, "lookback_hours": 0, "max_tasks_per_night": _MOST_CASES}
    config, _ = load_config(project, wanted)
    tasks, harvest = harvest_tasks(config, Outlet())
    read = count(len(harvest.read), "transcript")
    if not harvest.read:
        homes = ", ".join(str(config.home_of(agent)) for agent in config.sources)
        fix = f"give the folder in which you ran {' or '.join(AGENTS)} as --project"
        raise InputError(Problem(str(config.project), f"it has no transcripts in {homes}", fix))
    if not tasks:
        cause = f'in {read}, no request was followed by a correction, such as "No, always ..."'
        raise InputError(Problem(str(config.project), cause, "start from --model or --from"))

    # Sleep's splits have no test cases, so the suite makes its own.
    lines = case_lines(task.model_copy(update={"split": None}) for task in tasks)
    notes = [
        f"They are the requests that you corrected in {read}, with checks made from the",
        "corrections. They come from the whole project: delete those that are not for this skill.",
        "They quote what you typed, with secrets redacted. Read them before you commit them.",
    ]
    if judged := sum(not task.checks for task in tasks):
        notes.append(f"A model has to judge {count(judged, 'case')}, at one more call each.")
    if past := harvest.skipped["tasks past max_tasks"]:
        notes.append(f"Left out, past the limit of {_MOST_CASES}: {count(past, 'request')}.")
    marked = [line | {"origin": "mined from a transcript, not reviewed"} for line in lines]
    return NewCases("transcripts", marked, notes)
