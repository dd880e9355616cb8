"""Whole nights, through the command line, against a simulated model on loopback."""

import errno
import json
import subprocess
import sys
from itertools import cycle
from pathlib import Path

import pytest

from pytest_skillopt._sleep import redactor
from pytest_skillopt._sleep.learned import END, START
from support.chat_server import Status, Text
from support.sleeping import (
    CORRECTION,
    RULE,
    TOPICS,
    configure,
    files_under,
    sleep,
    write_corrections,
)

MEMORY = b"\xef\xbb\xbf# Our app\r\n\r\nUse tabs.  \r\nNo final line end"
SAMPLES = Path(__file__).parent / "samples"
SKILL = Path(".claude/skills/skillopt-sleep-learned/SKILL.md")


def test_a_recurring_correction_is_staged_adopted_not_proposed_again_and_undone(project, model):
    memory = project / "CLAUDE.md"
    memory.write_bytes(MEMORY)
    write_corrections(project)

    night = sleep("run", project)
    [folder] = (project / ".skillopt-sleep" / "staging").iterdir()
    assert night.code == 0
    assert memory.read_bytes() == MEMORY
    assert {path.name for path in folder.iterdir()} == {
        *("proposed_CLAUDE.md", "proposed_CLAUDE.diff", "proposal.json"),
        *("report.md", "report.json", "diagnostics.json"),
    }
    assert f"+{RULE}" in (folder / "proposed_CLAUDE.diff").read_text()
    for text in (f"+ {RULE}", CORRECTION[:50], "now passes: Write a", "0 -> 2 of 2", "Adopt: "):
        assert text in night.out
    assert len(night.out.splitlines()) <= 24
    assert night.out in (folder / "report.md").read_text("utf-8")
    assert "1 edit, staged" in sleep("status", project).out

    assert sleep("adopt", project).code == 0
    assert memory.read_bytes() == MEMORY + f"\r\n\r\n{START}\r\n{RULE}\r\n{END}\r\n".encode()
    assert "already adopted" in sleep("adopt", project).err

    calls = len(model.calls)
    assert sleep("run", project, "--json").json["outcome"] == "no_tasks"
    assert len(model.calls) == calls
    write_corrections(project, ["the search", "the export", "the tests"])
    assert "nothing was learned" in sleep("run", project).out
    assert list(folder.parent.iterdir()) == [folder]

    assert sleep("undo", project).code == 0
    assert memory.read_bytes() == MEMORY
    assert "1 edit, undone" in sleep("status", project).out


def test_no_held_out_request_reaches_the_optimizer(project, model):
    write_corrections(project)
    sleep("run", project)
    tasks = sleep("harvest", project, "--json").json["tasks"]
    asked = "".join(call.prompt for call in model.calls if "edits" in str(call.schema))
    assert [task["intent"] in asked for task in tasks] == [t["split"] == "train" for t in tasks]


def test_an_edit_that_does_not_prove_itself_is_not_staged(project, model):
    useless = json.dumps({"edits": [{"op": "append", "content": "- Be careful."}]})
    respond = model.respond
    model.respond = lambda call: useless if "edits" in str(call.schema) else respond(call)
    write_corrections(project)
    report = sleep("run", project, "--json").json
    assert (report["outcome"], report["files"][0]["turned_down"]) == ("nothing_learned", 1)
    assert not (project / ".skillopt-sleep" / "staging").exists()
    assert sleep("adopt", project).code == 2


def test_mock_shows_the_plan_with_no_score_and_nothing_to_adopt(project):
    write_corrections(project)
    night = sleep("run", project)
    assert "4 to train on, 2 held out" in night.out
    assert "Plan:  13 calls, about" in night.out
    assert sleep("run", project, "--json").json["files"] == []
    assert sleep("adopt", project).code == 2


def test_harvest_status_and_a_mock_dry_run_write_nothing(project):
    write_corrections(project)
    before = files_under(project, Path.home())
    assert [sleep(verb, project).code for verb in ("harvest", "status", "dry-run")] == [0, 0, 0]
    assert files_under(project, Path.home()) == before


def test_a_dry_run_stages_nothing_and_makes_the_real_night_free(project, model):
    write_corrections(project)
    assert RULE in sleep("dry-run", project, "--auto-adopt").out
    assert [path.name for path in project.iterdir()] == [".skillopt"]
    assert sleep("status", project, "--json").json["nights"] == []
    report = sleep("run", project, "--json").json
    assert (report["outcome"], report["cost"]["calls"]) == ("proposed", 0)


def test_no_transcripts_is_said_and_a_lone_task_waits_for_its_recurrence(project, model):
    assert "No new transcripts of this project" in sleep("run", project).out
    write_corrections(project, TOPICS[:1])
    assert "too few tasks to hold any out" in sleep("run", project).out
    write_corrections(project, TOPICS[1:2])
    assert "1 edit proposed" in sleep("run", project).out


def test_a_newer_proposal_covers_one_that_was_never_adopted(project, model):
    write_corrections(project)
    sleep("run", project)
    write_corrections(project, ["x", "y"], CORRECTION.replace("Refs: none", "Thanks"))
    assert sum(map(len, sleep("run", project, "--json").json["splits"].values())) == 8


@pytest.mark.parametrize(
    ("settings", "written"),
    [
        ({}, "CLAUDE.md"),
        ({"evolve_memory": False}, SKILL),
        ({"target_skill_path": "skills/git/SKILL.md"}, "skills/git/SKILL.md"),
        ({"target_skill_path": "skills/git/SKILL.md", "evolve_skill": False}, "CLAUDE.md"),
    ],
)
def test_settings_choose_the_file_and_auto_adopt_writes_it(project, model, settings, written):
    configure(backend="anthropic", **settings)
    write_corrections(project)
    assert "1 edit adopted" in sleep("run", project, "--auto-adopt").out
    live = [path for path in project.rglob("*.md") if ".skillopt-sleep" not in path.parts]
    assert live == [project / written]
    assert RULE in live[0].read_text()
    sleep("undo", project)
    assert {path.name for path in project.iterdir()} == {".skillopt", ".skillopt-sleep"}


def test_other_agents_learn_in_agents_md(project, model, tasks_file):
    sleep("run", project, "--source", "codex", "--tasks-file", tasks_file(), "--auto-adopt")
    assert RULE in (project / "AGENTS.md").read_text()


@pytest.mark.parametrize("budget", [1, 2])
def test_edit_budget_holds_for_the_whole_night(project, model, budget):
    tasks = [
        {"intent": f"Do {word} {n}", "reference": f'Always end with "{word}"', "split": split}
        | {"judge": {"checks": [{"op": "contains", "arg": word}]}, "tags": [word]}
        for word in ("alpha", "beta", "gamma")
        for n, split in enumerate(["train", "val"])
    ]
    (path := project / "tasks.json").write_text(json.dumps(tasks))
    report = sleep("run", project, "--tasks-file", path, "--edit-budget", budget, "--json").json
    lines = [line for file in report["files"] for line in file["lines"]]
    assert len(lines) == budget
    assert all(line["fixed"][0].split()[1] in line["added"] for line in lines)


def test_dream_rollouts_contrasts_a_worse_attempt_with_a_better(project, model):
    configure(backend="anthropic", dream_rollouts=2, evolve_skill=False)
    write_corrections(project, TOPICS[:2])
    attempts, respond = {}, model.respond

    def sometimes_right(call):
        turns = attempts.setdefault(call.prompt, cycle(["Fix it", "A lucky one. Refs: none"]))
        return respond(call) if call.schema else next(turns)

    model.respond = sometimes_right
    sleep("run", project)
    [reflection] = [call.prompt for call in model.calls if "edits" in str(call.schema)]
    assert reflection.index("Fix it") < reflection.index("A better") < reflection.index("A lucky")


def test_recall_brings_earlier_tasks_back_in_their_own_splits(project, model):
    configure(backend="anthropic", recall_k=6, auto_adopt=True)
    write_corrections(project)
    first = sleep("run", project, "--json").json["splits"]
    write_corrections(project, ["the search"])
    second = sleep("run", project, "--json").json["splits"]
    assert sum(map(len, second.values())) == 7
    assert all(set(first[name]) <= set(second[name]) for name in first)


def test_test_fraction_adds_a_score_that_decides_nothing(project, model):
    configure(backend="anthropic", test_fraction=0.3)
    write_corrections(project)
    assert "test tasks 0 -> 2 of 2" in sleep("run", project).out


def test_the_miner_can_find_a_correction_that_the_heuristics_miss(project, model):
    write_corrections(
        project, correction='Bitte merken: hier gilt ja immer always end with "Danke"'
    )
    assert sleep("harvest", project, "--json").json["tasks"] == []
    assert '"Danke"' in sleep("run", project).out
    assert len(sleep("harvest", project, "--json").json["tasks"]) == 6


def test_harvest_writes_a_suite_that_keeps_the_rule_under_test(project, model):
    write_corrections(project)
    configure(backend="anthropic", evolve_memory=False)
    sleep("run", project, "--auto-adopt")
    cases = project / SKILL.with_name("cases.jsonl")
    assert sleep("harvest", project, "--output", cases).code == 0
    assert sleep("harvest", project, "--output", cases).code == 2
    command = [sys.executable, "-m", "pytest", cases, "--skillopt-target=anthropic"]
    run = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert "6 passed" in run.stdout


def test_a_harvested_tasks_file_runs_once_it_is_reviewed(project, model):
    write_corrections(project)
    sleep("harvest", project, "--output", path := project / "tasks.json")
    path.write_text(edited := path.read_text().replace("Write a", "Give a"))
    assert (sleep("harvest", project, "--output", path).code, path.read_text()) == (2, edited)
    path.write_text(edited.replace('"reviewed": false', '"reviewed": true'))
    night = sleep("run", project, "--tasks-file", path)
    assert RULE in night.out
    assert "you said:" in night.out


@pytest.mark.parametrize("reply", [Text("{", stop="cut_off"), "no JSON", Status(400)], ids=repr)
def test_an_optimizer_that_gives_nothing_usable_fails_the_night(project, model, reply):
    respond = model.respond
    model.respond = lambda call: reply if "edits" in str(call.schema) else respond(call)
    write_corrections(project)
    night = sleep("run", project, "--json")
    assert (night.code, night.json["outcome"]) == (1, "failed")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": "skill', "is damaged"),
        ('{"format": "skillopt.sleep-state/2"}', "newer release"),
    ],
)
def test_damaged_state_is_reported_and_left_in_place(project, text, cause):
    sleep("run", project)
    [state] = Path.home().glob(".skillopt-sleep/projects/*.json")
    state.write_text(text)
    for verb in ("run", "status", "adopt"):
        result = sleep(verb, project)
        assert (result.code, state.read_text()) == (2, text)
        assert cause in result.err


def test_the_other_tools_state_and_proposals_are_left_alone(project, model):
    theirs = [project / ".skillopt-sleep/staging/99990101-000000/manifest.json"]
    theirs.append(Path.home() / ".skillopt-sleep/state.json")
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    write_corrections(project)
    assert [sleep(verb, project).code for verb in ("run", "adopt")] == [0, 0]
    assert sleep("adopt", project, "--staging", theirs[0].parent).code == 2
    assert [path.read_text() for path in theirs] == ["{}", "{}"]


@pytest.mark.parametrize("text", [f"{START}\n", f"{END}\n{START}\n", "café".encode("latin-1")])
def test_a_memory_file_that_cannot_be_read_stops_the_night_before_any_call(project, model, text):
    (project / "CLAUDE.md").write_bytes(text if isinstance(text, bytes) else text.encode())
    write_corrections(project)
    result = sleep("run", project)
    assert (result.code, model.calls) == (2, [])
    assert "CLAUDE.md:" in result.err


def test_the_first_releases_state_and_proposal_still_open(project):
    sleep("run", project)
    [state] = Path.home().glob(".skillopt-sleep/projects/*.json")
    copies = {"state-1.json": state}
    night = json.loads((SAMPLES / "state-1.json").read_text())["nights"][-1]["name"]
    (folder := project / ".skillopt-sleep" / "staging" / night).mkdir(parents=True)
    copies |= {path: folder / path.name for path in (SAMPLES / "proposal-1").iterdir()}
    for sample, copy in copies.items():
        copy.write_text((SAMPLES / sample).read_text().replace("/home/dev/app", str(project)))
    memory = project / "CLAUDE.md"
    memory.write_text("# Shop\n\nA small web shop in Python. Keep replies short.\n")
    assert "Waiting:   1 task" in sleep("status", project).out
    assert sleep("adopt", project).code == 0
    assert '"SHOP:"' in memory.read_text()


@pytest.mark.parametrize("writes", range(2, 9))
def test_a_disk_that_fills_up_stages_nothing_and_loses_no_call(project, model, writes):
    write, room = redactor.write_atomically, iter(range(writes))

    def fill_up(*arguments):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    write_corrections(project)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redactor, "write_atomically", fill_up)
        night = sleep("run", project)
    assert (night.code, sleep("adopt", project).code) == (1, 2)
    assert "No space left" in night.err
    report = sleep("run", project, "--json").json
    assert (report["outcome"], report["cost"]["calls"]) == ("proposed", 0)


def test_a_night_by_handoff_pauses_until_each_request_is_answered(project, model):
    configure(backend="anthropic", optimizer="handoff")
    write_corrections(project)
    lesson = {"corrected": [1, 2, 3, 4, 5, 6], "criterion": "It ends with the trailer."}
    lesson["checks"] = [{"kind": "ends_with", "value": "Refs: none"}]
    answers = {
        "mine": {"lessons": [lesson]},
        "reflect": {"edits": [{"op": "append", "content": RULE}]},
    }
    for purpose, answer in answers.items():
        night = sleep("run", project)
        [request] = project.glob(f".skillopt/handoff/{purpose}-*.request.md")
        assert (night.code, night.err, str(request) in night.out) == (1, "", True)
        assert "paused for a handoff answer" in night.out
        assert "Error" not in night.out
        assert sleep("status", project, "--json").json["nights"][-1]["outcome"] == "paused"
        request.with_name(request.name.replace("request", "answer")).write_text(json.dumps(answer))
    assert "1 edit proposed" in sleep("run", project).out


@pytest.mark.parametrize("form", ['{{"lessons": []}}</think>{}', "Here you are: {} That is all."])
def test_the_miners_answer_is_read_past_reasoning_and_prose(project, model, form):
    respond = model.respond
    model.respond = lambda c: form.format(respond(c)) if "lessons" in str(c.schema) else respond(c)
    write_corrections(project)
    assert "1 edit proposed" in sleep("run", project).out


def test_the_skill_gets_a_step_when_memory_leaves_tasks_failing(project, model):
    respond = model.respond

    def nothing_for_memory(call):
        is_memory = "edits" in str(call.schema) and "Learned preferences" not in call.prompt
        return '{"edits": []}' if is_memory else respond(call)

    model.respond = nothing_for_memory
    write_corrections(project)
    sleep("run", project, "--auto-adopt")
    assert RULE in (project / SKILL).read_text()
    assert not (project / "CLAUDE.md").exists()
