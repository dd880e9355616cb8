"""Trigger cases run among the other skills of the repository, which must keep their requests."""

import json
import re

import pytest

from pytest_skillopt import Response
from support.repository import branch_off, gate


def skill(name, description, body="Do it."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def trigger(name, task, expect=True, **more):
    grader = {"type": "skill_triggered", "expect": expect}
    return {"id": name, "task": task, "grader": grader, **more}


def agent(request):
    """It loads the skill whose description has most words of the request. Ours wins a tie."""
    own = request.skill
    if own.forced:
        return Response("done", skill_triggered=True)
    files = {own.name: own.files["SKILL.md"], **own.siblings}
    described = {n: re.search("description: (.*)", f.data.decode())[1] for n, f in files.items()}
    words = set(request.prompt.split())
    shared = {name: len(words & set(re.findall(r"\w+", text))) for name, text in described.items()}
    best = max(shared, key=shared.get) if any(shared.values()) else None
    others = (best,) if best in own.siblings else ()
    return Response("done", skill_triggered=best == own.name, siblings_loaded=others)


@pytest.fixture(autouse=True)
def _skills(project):
    project.traits, project.model = {"agentic": True, "deterministic": True}, agent
    cases = [trigger("mine", "draft notes"), trigger("lost", "draft changelog entry")]
    cases += [trigger("none", "add numbers", False)]
    cases += [{"id": "body", "task": "x", "grader": {"type": "exact", "expect": "done"}}]
    project.suite("skills/notes", cases, skill("notes", "draft notes"))
    project.suite("skills/log", skill=skill("log", "changelog entry"))


def run(project, **settings):
    return project.run("--skillopt", "skills/notes", **settings)


def test_it_shows_which_skill_took_each_request(project):
    project.suite("skills/copy", skill=skill("notes", "add numbers"))
    result = run(project)
    result.stdout.fnmatch_lines(["*Trigger cases run with 1 other skill installed: log."])
    result.stdout.fnmatch_lines(["*the agent loaded another skill: log"])
    taken = ["taken by log: lost", "taken by no skill: none", "taken by notes: mine"]
    result.stdout.fnmatch_lines(taken, consecutive=True)
    assert [r.skill.siblings for r in project.asked() if r.skill.forced] == [{}]
    run(project).stdout.fnmatch_lines(taken)
    assert not project.requests


def test_only_what_an_agent_chooses_by_is_installed_and_paid_for_again(project):
    run(project)
    hooked = skill("log", "changelog entry\nhooks:\n  Stop: x", "Another body.")
    project.suite("skills/log", skill=hooked)
    run(project)
    assert not project.requests
    project.suite("skills/log", skill=skill("log", "other words"))
    run(project).assert_outcomes(passed=4)
    assert len(project.requests) == 3


def test_with_no_siblings_the_replies_of_a_lone_skill_are_reused(project):
    (project.path / "skills/log").rename(project.path / "log")
    run(project).assert_outcomes(passed=4)
    run(project, siblings="../../log").assert_outcomes(passed=3, failed=1)
    (project.path / "log").rename(project.path / "skills/log")
    run(project, siblings="[]").assert_outcomes(passed=4)
    assert not project.requests


def test_the_gate_fails_a_new_sibling_that_takes_a_request(project):
    project.write("skills/notes/SKILL.md", skill("notes", "notes"))
    branch_off(project)
    project.suite("skills/log", skill=skill("log", "changelog entry", "Another body."))
    assert gate(project, suite="skills--notes")[1]["verdict"] == "unchanged"
    project.suite("skills/thief", skill=skill("thief", "draft notes"))
    _, report = gate(project, suite="skills--notes")
    assert [flip["case"] for flip in report["gate"]["broke"]] == ["mine"]
    assert (report["verdict"], report["gate"]["changed"]) == ("worse", ["sibling skill thief"])
    assert not any(request.skill.forced for request in project.requests)


@pytest.mark.parametrize(("added", "kept"), [("summary", True), ("summary changelog", False)])
def test_training_keeps_no_description_that_takes_a_siblings_request(project, added, kept):
    def model(request):
        if request.purpose == "target":
            return agent(request)
        assert "tidy the" not in request.prompt
        return json.dumps({"edits": [{"op": "append", "content": added}]})

    project.model = model
    project.suite("skills/log", [trigger("t", "tidy the changelog")], skill("log", "changelog"))
    cases = [trigger(f"c{number}", f"summary {number}") for number in range(12)]
    project.suite("skills/notes", cases, skill("notes", "notes"), train="description")
    result = project.run("--skillopt-train", "skills/notes", epochs=1)
    assert ("summary" in project.out("best_skill.md", "skills--notes").read_text()) == kept
    assert ("but it took 1 request from log" in result.stdout.str()) != kept
    assert result.ret == 0
