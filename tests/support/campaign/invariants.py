"""What must hold after a fault. Each check yields what it finds wrong, in words."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from support.campaign.faults import MARK, TWINS, UNREADABLE

SCORE = "no error becomes a score"
CALLS = "no finished call is lost"
FILES = "no file is half-written"
LEFT = "no process, worktree or scratch file is left"
REPORT = "no earlier report passes for this run's"
RESUMED = "the resumed run ends like an undisturbed one"
ENDS = "the run ends"
INVARIANTS = (SCORE, CALLS, FILES, LEFT, REPORT, RESUMED, ENDS)


@dataclass(frozen=True)
class Reference:
    """An undisturbed run."""

    result: Any
    grades: dict
    answered: Counter
    moments: dict
    earlier: dict
    """What stood for the last run's outcome before this one began."""


def grades_in(scenario):
    return {
        (each["case"], each["version"], each["trial"]): (each["hard"], each["soft"])
        for run in scenario.runs()
        for each in run["rollouts"]
    }


def wrong_scores(scenario, reference, endings, weather):
    for name, grade in grades_in(scenario).items():
        if grade[0] is not None and grade != reference.grades.get(name, grade):
            yield f"{name} scored {grade}, and undisturbed {reference.grades[name]}"
    for run in scenario.runs():
        for each in run["rollouts"]:
            if each["hard"] is not None and MARK in each["reply"] + each["detail"]:
                yield f"a failure was graded as the reply to {each['case']}"
    if any(MARK in call.system + call.prompt for call in weather.seen):
        yield "a failure was shown to a model"
    if any(ending.code == 0 for ending in endings):
        # Nonsense from the optimizer, twice, costs a step. The report says so, and the run goes on.
        lost_a_step = sum(bad in UNREADABLE.values() for bad in weather.bad) > 1
        if not scenario.claims_to_be_done():
            yield "the run exited 0 without a verdict"
        elif scenario.result() != reference.result and not lost_a_step:
            yield f"the run exited 0 with {scenario.result()}"


def paid_twice(reference, first, second, fault):
    """How many good replies were given beyond need. Twins may each ask, once."""
    needed = reference.answered | Counter(set(first + second))
    return ((first & needed if fault.kind == TWINS else first) + second - needed).total()


def lost_calls(scenario, repeats, fault):
    """A strike or a timeout may fall between a reply's leaving the server and its being stored."""
    in_flight = scenario.workers if fault.strike or fault.service == "hang" else 0
    if repeats > in_flight:
        yield f"{repeats} calls were paid for twice, and at most {in_flight} were in flight"


def broken_files(scenario, fault):
    room = fault.strike.room if fault.strike else 0
    for path in _files(scenario):
        data, name = path.read_bytes(), path.relative_to(scenario.root)
        if path.name == "store.sqlite":
            if (found := _integrity(path, scenario.root / "copy")) != "ok":
                yield f"{name}: {found}"
        elif (
            path.name.startswith("store.sqlite-")
            or path.suffix in (".lock", ".tmp")
            or path.name == "under-way"
        ):
            continue
        elif (room and len(data) == room) or not _is_whole(path, data):
            yield f"{name} ends with {data[-40:]!r}"


def left_running(endings):
    yield from (f"still running: {command}" for command in endings[0].left_running)


def left_on_disk(scenario):
    yield from (f"temporary: {path.name}" for path in scenario.tmp.iterdir())
    yield from (f"draft: {path.name}" for path in _files(scenario) if path.suffix == ".tmp")
    yield from left_worktrees(scenario)
    for folder in scenario.project.glob(".skillopt-sleep/*/*"):
        if not (folder / "report.json").exists():
            yield f"part of a night: {folder.name}"


def left_worktrees(scenario):
    yield from (f"worktree: {path.name}" for path in scenario.project.glob(".git/worktrees/*"))


def stale_reports(scenario, reference, weather):
    """A run that is struck as it starts up has changed nothing, and called no model."""
    latest = scenario.latest()
    stale = [name for name, part in latest.items() if part == reference.earlier.get(name)]
    if stale and (weather.seen or len(stale) < len(latest)):
        yield f"the earlier run's {', '.join(stale)} stayed"


def wrong_end(scenario, reference, ending):
    if ending.code != 0:
        yield f"it exited with {ending.code}"
    elif scenario.result() != reference.result:
        yield f"it ended with {scenario.result()}, and undisturbed with {reference.result}"


def _files(scenario):
    """Ours, that is: pytest's and Python's own caches are not."""
    paths = [*scenario.project.rglob("*"), *scenario.home.rglob("*")]
    theirs = (".git", "__pycache__", ".pytest_cache", "pytest-cache-files-")
    return [
        path
        for path in paths
        if path.is_file() and not any(part.startswith(theirs) for part in path.parent.parts)
    ]


def _is_whole(path, data):
    if path.suffix == ".json":
        try:
            json.loads(data)
        except ValueError:
            return False
        return True
    if path.suffix == ".html":
        return data.rstrip().endswith(b"</html>")
    return data.endswith(b"\n") or (path.suffix == ".diff" and not data)


def _integrity(store, copy):
    """On a copy, since opening a store mends it, and that is the resumed run's job."""
    shutil.copytree(store.parent, copy)
    try:
        with closing(sqlite3.connect(copy / store.name)) as db:
            return db.execute("PRAGMA integrity_check").fetchone()[0]
    except sqlite3.Error as error:
        return str(error)
    finally:
        shutil.rmtree(copy)
