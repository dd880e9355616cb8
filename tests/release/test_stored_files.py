"""What each release wrote still opens whole. Mend the code when this fails, never the files."""

import hashlib
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from write_release_files import PLACEHOLDER, SLASH, StandInAgent, commit_all

from pytest_skillopt._audit.record import read_audits
from pytest_skillopt._backends import registry
from pytest_skillopt._reports.folder import read_report
from pytest_skillopt._sleep.night_report import NightReport
from pytest_skillopt._sleep.state import State
from support.fronts import skillopt as skillopt

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
RUN = "skillopt-out/triage"
NO_CALL = "--set=max_calls=0"
ALONE = "--set=siblings=[]"
"""0.1.0 ran trigger cases with no other skill installed. The changelog gives this step."""


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def release(request, project, monkeypatch):
    """Puts a release's files back in the project and the home folder."""
    (project.path / "skillopt.yaml").unlink()
    monkeypatch.setitem(registry.BUILT_IN, "claude-code", StandInAgent)
    for kept in request.param.iterdir():
        first, *rest = kept.name.split(SLASH)
        data = kept.read_bytes()
        if kept.suffix == ".json":
            data = data.replace(f"{PLACEHOLDER}/app".encode(), bytes(project.path))
        path = project.path.joinpath(*rest) if first == "app" else state_file(project)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return request.param


def state_file(project):
    name = hashlib.sha256(bytes(project.path)).hexdigest()[:16]
    return Path.home() / ".skillopt-sleep" / "projects" / f"{name}.json"


def load(path):
    return json.loads(Path(path).read_bytes())


def as_far_as(old, new):
    """`new`, less the keys that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def assert_whole(old, model):
    assert as_far_as(old, model.model_dump(mode="json")) == old


def succeeds(result):
    assert result.ret == 0, "\n".join([*result.outlines, *result.errlines])
    return result.stdout.str()


def test_the_files_name_no_machine(release):
    for file in release.iterdir():
        rest = file.read_bytes().replace(PLACEHOLDER.encode(), b"")
        assert not any(top in rest for top in (b"/tmp", b"/home/", b"/Users/", b"/root")), file


@pytest.mark.parametrize("suite", ["triage", "tuned", "program", "sums"])
def test_every_kind_of_stored_call_is_found_by_its_key(suite, project, skillopt):
    succeeds(skillopt("test", suite, NO_CALL, ALONE))
    usage = project.report(suite)["usage"]["target"]
    assert (usage["calls"], project.report(suite)["verdict"]) == (0, "passed")
    assert usage["reused"] > 0


def test_a_replay_cannot_pass_without_the_store(project, skillopt):
    (project.path / ".skillopt/store.sqlite").unlink()
    assert skillopt("test", "sums", NO_CALL, ALONE).ret == 1
    assert project.report("sums")["verdict"] == "incomplete"


def test_the_gate_replays_to_the_same_report(project, skillopt):
    old = project.report()
    succeeds(skillopt("adopt", RUN, "--undo"))
    commit_all()
    succeeds(skillopt("adopt", RUN))
    succeeds(skillopt("gate", "triage", NO_CALL, "--junitxml=junit.xml"))
    new = as_far_as(old, project.report())
    assert new.keys() == old.keys()
    for key in "verdict", "scores", "cases", "tasks", "paths":
        assert new[key] == old[key]
    assert [each["label"] for each in new["versions"]] == [v["label"] for v in old["versions"]]
    junit = ElementTree.parse("junit.xml")
    assert junit.find(".//testcase[@name='c00']//property[@name='hard']") is not None
    properties = {each.get("name"): each.get("value") for each in junit.iter("property")}
    assert properties["skillopt.triage.verdict"] == "better"
    assert properties["skillopt.triage.score.head"] == "1"
    assert properties["skillopt.triage.report.html"] == f"{RUN}/report.html"


def test_a_case_without_an_id_keeps_the_one_it_was_given(project, skillopt):
    old = project.report("sums")["tasks"]
    succeeds(skillopt("test", "sums", NO_CALL, ALONE))
    assert project.report("sums")["tasks"] == old
    assert {name.partition("-")[0] for name in old} == {"case", "eval", "trigger"}


def test_a_case_keeps_its_split(project, skillopt):
    succeeds(skillopt("adopt", RUN, "--undo"))
    skillopt("probe", "triage", NO_CALL)
    assert project.report()["splits"] == load(f"{RUN}/training.json")["splits"]


@pytest.mark.parametrize("name", ["triage/training.json", "triage/report.json", "sums/report.json"])
def test_a_report_loses_nothing(name):
    path = Path("skillopt-out", name)
    assert_whole(load(path), read_report(path))


def test_show_writes_out_rollouts_and_steps(skillopt):
    succeeds(skillopt("show", RUN, "--case=c00", "--version=base", "--out=gate"))
    assert Path("gate/prompt.md").read_text().strip() == "message 00 about refund"
    assert Path("gate/reply.md").read_text().strip() == "unknown"
    succeeds(skillopt("show", RUN, "--step=1", "--out=step"))
    assert any("goes to" in reply.read_text() for reply in Path("step").rglob("reply.md"))
    succeeds(skillopt("show", "skillopt-out/sums", "--case=case-0", "--out=agent"))
    assert Path("agent/workspace/out/total.txt").read_bytes() == "12 €".encode()
    assert [call["failed"] for call in load("agent/tool_calls.json")] == [False, True]


def test_audit_goes_on_from_the_stored_audit(skillopt):
    [old], [audit] = load(f"{RUN}/audit.json")["audits"], read_audits(Path(RUN))
    assert_whole(old, audit)
    succeeds(skillopt("adopt", RUN, "--undo"))
    said = succeeds(skillopt("audit", RUN, "--no-model"))
    assert "round 2" in said
    assert old["findings"][0]["problem"] in said


def test_adopt_reads_the_backup_and_the_training(skillopt):
    live, seed = Path("triage/SKILL.md"), Path(f"{RUN}/backups/1/0.orig").read_bytes()
    succeeds(skillopt("adopt", RUN, "--undo"))
    assert live.read_bytes() == seed
    assert "from 0.00 to 1.00" in succeeds(skillopt("adopt", RUN))
    assert live.read_bytes() == Path(f"{RUN}/best_skill.md").read_bytes() != seed


def test_sleeps_state_and_report_lose_nothing_and_its_proposal_is_adopted(project, skillopt):
    [staged] = Path(".skillopt-sleep/staging").iterdir()
    for model, path in (State, state_file(project)), (NightReport, staged / "report.json"):
        assert_whole(load(path), model.model_validate_json(path.read_bytes()))
    succeeds(skillopt("sleep", "adopt"))
    assert Path("CLAUDE.md").read_bytes() == (staged / "proposed_CLAUDE.md").read_bytes()


def test_sleeps_tasks_file_keeps_every_task_and_its_split(project, skillopt):
    old = load("tasks.json")
    project.write("tasks.json", json.dumps(old | {"reviewed": True}))
    night = json.loads(succeeds(skillopt("sleep", "dry-run", "--tasks-file=tasks.json", "--json")))
    found = {name: split for split, names in night["splits"].items() for name in names}
    assert found == load(state_file(project))["splits"]
