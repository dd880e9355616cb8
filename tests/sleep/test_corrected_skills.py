"""A correction of a loaded skill, and the user's standing preferences. The models are simulated."""

import json
import sys
from pathlib import Path

import pytest

import pytest_skillopt as skillopt
from support.chat_server import Status
from support.sleeping import RULE, TOPICS, configure, files_under, simulated_reply, sleep
from support.transcripts import write_session


def corrected_skill(project, name="commits", ending="Refs: none", home=None):
    folder = (home or project / ".claude/skills") / name
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Writes.\n---\nBe brief.\n")
    for topic in TOPICS[:3]:
        correction = f'No, always end it with the line "{ending}"'
        write_session(project, f"Write the {name} for {topic}", correction, skill=folder)
    return folder / "SKILL.md"


def add_suite(skill, kind="contains_all", text="Fix it", folder=None):
    case = {"id": "own-case", "task": "Commit it", "grader": {"type": kind, "expect": [text]}}
    ((folder or skill.parent) / "cases.jsonl").write_text(json.dumps(case) + "\n")


def test_each_skill_learns_its_own_correction_and_all_is_adopted_and_undone(
    project, model, monkeypatch
):
    monkeypatch.chdir(project)  # The working folder decides where `evaluate` writes its report.
    commits, notes = corrected_skill(project), corrected_skill(project, "notes", "Cheers")
    add_suite(commits)
    before = files_under(project / ".claude")
    night = sleep("run", project)
    assert "2 edits proposed" in night.out
    assert "No worse on its own suite of 1 case" in night.out
    assert "--with-cases to keep 6 tasks" in night.out
    assert files_under(project / ".claude") == before

    assert sleep("adopt", project, "--with-cases").code == 0
    assert (RULE in commits.read_text(), "Cheers" in commits.read_text()) == (True, False)
    assert (RULE in notes.read_text(), "Cheers" in notes.read_text()) == (False, True)
    assert not (project / "CLAUDE.md").exists()
    assert skillopt.evaluate(commits.parent, target="anthropic").verdict == "passed"
    assert len((commits.parent / "sleep.cases.jsonl").read_text().splitlines()) == 3

    assert sleep("undo", project).code == 0
    assert files_under(project / ".claude") == before


@pytest.mark.parametrize("is_beside", [True, False])
def test_an_edit_that_breaks_the_suite_waits_until_the_suite_changes(project, model, is_beside):
    skill = corrected_skill(project)
    folder = skill.parent if is_beside else project / "checks"
    if not is_beside:
        (project / ".git").mkdir()
        folder.mkdir()
        (folder / "skillopt.yaml").write_text("skill: ../.claude/skills/commits/SKILL.md\n")
    add_suite(skill, "not_contains", "Refs", folder)
    night = sleep("run", project, "--auto-adopt")
    assert "it breaks own-case in the skill's suite" in night.out
    assert RULE not in skill.read_text()
    assert not (project / "CLAUDE.md").exists()
    add_suite(skill, folder=folder)
    sleep("run", project, "--auto-adopt", "--target-skill-path", skill)
    assert RULE in skill.read_text()


def test_a_suite_that_cannot_run_stops_only_its_own_skill(project, model):
    commits, notes = corrected_skill(project), corrected_skill(project, "notes", "Cheers")
    add_suite(commits, "no_such_grader")
    night = sleep("run", project, "--auto-adopt")
    assert (night.code, "commits/SKILL.md is not trained until this is" in night.out) == (1, True)
    sleep("adopt", project)
    assert (RULE in commits.read_text(), "Cheers" in notes.read_text()) == (False, True)
    assert len(sleep("status", project, "--json").json["waiting"]) == 3


@pytest.mark.parametrize("name", ["conftest.py", "skillopt.yaml"])
def test_a_suite_runs_its_own_code_only_with_trust(project, model, name, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setitem(sys.modules, "conftest", sys.modules.get("conftest"))
    skill, ran = corrected_skill(project), project / "ran"
    add_suite(skill)
    hook = f"open({str(ran)!r}, 'w').close()\ndef pytest_skillopt_graders(): return []\n"
    target = f"target: cmd:sh -c 'touch {ran}; echo Fix it'\n"
    (skill.parent / name).write_text(hook if name == "conftest.py" else target)
    night = sleep("run", project)
    assert (night.code, "add --trust" in night.out, ran.exists()) == (1, True, False)
    assert (sleep("run", project, "--trust").code, ran.exists()) == (0, True)


def test_an_outage_during_the_suite_proposes_nothing(project, model):
    add_suite(corrected_skill(project))
    usual = model.respond
    model.respond = lambda call: Status(401) if call.prompt == "Commit it" else usual(call)
    night = sleep("run", project, "--json")
    assert (night.code, night.json["outcome"]) == (1, "failed")


def test_a_suite_that_does_not_fit_the_cap_is_named_before_training(project, model):
    skill = corrected_skill(project)
    add_suite(skill)
    (skill.parent / "skillopt.yaml").write_text("trials: 100\n")
    configure(backend="anthropic", max_tokens_per_night=80_000)
    night = sleep("run", project)
    assert (night.code, len(model.calls)) == (1, 1)
    assert "commits/SKILL.md, whose suite takes about" in night.out


def test_learned_rules_go_to_no_new_vendor_through_a_suite(project, model):
    skill = corrected_skill(project)
    add_suite(skill)
    (skill.parent / "skillopt.yaml").write_text("target: openai:some-model\n")
    assert "allow that with --source claude" in sleep("run", project).out
    assert [call.api for call in model.calls] == ["anthropic"]


@pytest.mark.parametrize("where", ["~/.claude/plugins/cache/shop/1.0/skills", "node_modules/shop"])
def test_a_skill_of_someone_elses_is_left_alone_until_a_copy_is_named(project, model, where):
    theirs = corrected_skill(project, home=project / Path(where).expanduser())
    original = theirs.read_text()
    assert "not yours to edit" in sleep("run", project, "--auto-adopt").out
    assert not (project / "CLAUDE.md").exists()
    (project / "commits").mkdir()
    (project / "commits/SKILL.md").write_text(original)
    sleep("run", project, "--auto-adopt", "--target-skill-path", "commits")
    assert RULE in (project / "commits/SKILL.md").read_text()
    assert theirs.read_text() == original


@pytest.mark.parametrize("why", ["all your projects", "Python tests", "names it"])
def test_what_a_night_cannot_vouch_for_is_staged_and_not_adopted(project, model, why):
    home = Path.home() / ".claude/skills" if "projects" in why else None
    skill = corrected_skill(project, home=home)
    if "Python" in why:
        (skill.parent / "test_it.py").write_text("def test_it(agent): ...\n")
    assert why in sleep("run", project, "--auto-adopt").out
    assert RULE not in skill.read_text()
    sleep("adopt", project)
    assert RULE in skill.read_text()


def test_a_manifest_cannot_name_another_skill(project, model):
    skill = corrected_skill(project)
    manifest = Path(sleep("run", project, "--json").json["folder"]) / "proposal.json"
    other = project / "other/SKILL.md"
    other.parent.mkdir()
    other.write_bytes(skill.read_bytes())
    manifest.write_text(manifest.read_text().replace(".claude/skills/commits", "other"))
    assert sleep("adopt", project).code == 2
    assert RULE not in other.read_text()


@pytest.mark.parametrize(
    ("verdict", "said"),
    [
        ('{"conflict": false, "preference": ""}', "1 edit adopted"),
        ('{"conflict": true, "preference": "No trailers."}', "against your preference 'No trail"),
        ("Who knows?", "could not check its edits"),
    ],
)
def test_preferences_reach_the_miner_and_optimizer_and_are_checked(project, model, verdict, said):
    def respond(call):
        is_check = "conflict" in (call.schema or {}).get("properties", {})
        return verdict if is_check else simulated_reply(call.system, call.prompt, call.schema)

    skill, model.respond = corrected_skill(project), respond
    configure(backend="anthropic", preferences=["No trailers.", "British spelling."])
    assert said in sleep("run", project, "--auto-adopt", "--target-skill-path", skill).out
    assert (RULE in skill.read_text()) == ("adopted" in said)
    assert all(("British" in json.dumps(c.body)) == bool(c.schema) for c in model.calls)
