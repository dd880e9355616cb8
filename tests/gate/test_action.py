"""The GitHub Action: actionlint on it and on the workflow to copy, and its steps run for real."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from support.actions_runner import ACTION, ROOT, TOKEN, Runner
from support.chat_server import ChatServer
from support.github_server import GitHubServer
from support.project import topic_cases, topic_model
from support.repository import (
    REWORDED,
    TRAINED,
    WITHOUT_REFUNDS,
    branch_off,
    commit,
    skill_with,
    trained_suite,
)

WORKFLOW = (ROOT / "docs/workflows/skill-gate.yml").read_text()
VIEWS = runpy.run_path(str(ROOT / "action/views.py"))
HOME = {"full_name": "team/skills", "default_branch": "main"}


def steps_as_a_workflow():
    """actionlint does not look inside a composite action's steps."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    job["outputs"] = {name: output["value"] for name, output in ACTION["outputs"].items()}
    return yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
@pytest.mark.parametrize(
    ("workflow", "complaint"),
    [
        (WORKFLOW, ""),
        (WORKFLOW.replace("OWNER/pytest-skillopt@main", "./"), ""),
        (WORKFLOW.replace("OWNER/pytest-skillopt@main", "./").replace("args:", "arg:"), '"arg"'),
        (steps_as_a_workflow(), ""),
        ((ROOT / ".github/workflows/systems.yml").read_text(), ""),
    ],
    ids=["the workflow", "with action.yml", "a wrong input is seen", "the action's steps", "ours"],
)
def test_actionlint(project, workflow, complaint):
    project.git("init", "--quiet")
    project.write("action.yml", (ROOT / "action.yml").read_text())
    project.write(".github/workflows/check.yml", workflow)
    done = subprocess.run(["actionlint"], cwd=project.path, capture_output=True, text=True)
    assert (done.returncode, complaint in done.stdout) == (bool(complaint), True), done.stdout


@pytest.mark.parametrize(
    ("room", "diffs", "details", "suites"),
    [
        (9000, "cab", "cab", "cab"),
        (3500, "c", "ca", "cab"),
        (500, "", "", "cab"),
        (13, "", "", "c"),
    ],
)
def test_a_summary_that_is_too_long_is_cut_from_the_end(tmp_path, room, diffs, details, suites):
    reports = {}
    for name, verdict in (("a", "better"), ("b", "better"), ("c", "worse")):
        sections = f"- detail {name}{'.' * 1000}\n\n## The change\ndiff {name}{'.' * 1000}"
        (tmp_path / f"{name}.md").write_text(f"# {name}: {verdict}\n\n**Why.**\n\n{sections}")
        reports[tmp_path / f"{name}.json"] = {"verdict": verdict}
    text = VIEWS["summary"]("worse", [], reports, room)
    found = ["".join(re.findall(each, text)) for each in ("diff (.)", "detail (.)", r" (\w): ")]
    assert found == [diffs, details, suites]
    assert ("in the artifact" in text) == (diffs != "cab")


def test_no_name_or_reply_can_end_an_annotation():
    line = VIEWS["command"]("error", "50%\r\n::error::x", file="a,b:c%0A", line=None, title="::\n")
    assert line == "::error file=a%2Cb%3Ac%250A,title=%3A%3A%0A::50%25%0D%0A::error::x"


@pytest.mark.parametrize(
    ("runner", "agent", "done"),
    [
        ("github-hosted", "claude", ["install bubblewrap socat", "sysctl"]),
        ("github-hosted", "copilot", ["install bubblewrap slirp4netns iptables", "sysctl"]),
        ("self-hosted", "codex", ["install bubblewrap", "profile"]),
    ],
)
def test_the_sandboxes_on_a_stand_in_for_ubuntu_24_04(tmp_path, runner, agent, done):
    """Only these stand-ins are on PATH, so nothing on this machine is changed."""
    programs = {
        "uname": "echo Linux",
        "id": "echo 1001",
        "sudo": 'shift; "$@"',
        "apt-get": 'shift 3; echo "install $*" >> log',
        "sysctl": "case $2 in *unprivileged_userns=0) echo sysctl >> log;; *) echo 1; esac",
        "apparmor_parser": "echo profile >> log",
        agent: "",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    env = {"PATH": str(tmp_path), "RUNNER_ENVIRONMENT": runner}
    script = [shutil.which("bash"), ROOT / "action/install_sandbox.sh"]
    subprocess.run(script, cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "log").read_text().splitlines() == done


@pytest.fixture
def api():
    with GitHubServer() as server:
        yield server


@pytest.fixture
def comment(api, tmp_path):
    def post(text, name="skillopt", verdict="worse"):
        (tmp_path / "summary").write_text(text)
        event = {"pull_request": {"number": 1, "head": {"sha": "abc"}}}
        (tmp_path / "event").write_text(json.dumps(event))
        env = {"GITHUB_EVENT_PATH": tmp_path / "event", "GITHUB_RUN_ID": "7", "GITHUB_TOKEN": TOKEN}
        command = [sys.executable, ROOT / "action/comment.py", name, verdict, tmp_path / "summary"]
        return subprocess.check_output(command, env=env | api.env, text=True)

    return post


def test_each_name_has_one_comment_which_updates_itself(api, comment):
    comment("nothing to say", verdict="unchanged")
    assert api.comments == []
    for _ in range(100):
        api.add("<!-- pytest-skillopt skillopt -->\nforged", login="someone")
    comment("first")
    comment("other", name="skillopt -->")
    comment("second", verdict="unchanged")
    texts = [each["body"].splitlines()[1] for each in api.comments]
    assert texts == ["forged"] * 100 + ["second", "other"]


@pytest.mark.parametrize(("status", "start"), [(403, "::notice::"), (502, "::warning::")])
def test_a_comment_that_cannot_be_posted_does_not_fail_the_job(api, comment, status, start):
    api.write_status = status
    assert comment("text").startswith(start)


@pytest.fixture
def github(project, api, tmp_path):
    """Each job gets a new clone of the project, as from actions/checkout."""

    def respond(call):
        return topic_model(
            SimpleNamespace(purpose="target", system=call.system, prompt=call.prompt)
        )

    def job(event_name, branch="change", *, fork=False, depth=(), event=None, **inputs):
        workspace = tmp_path / "workspace"
        shutil.rmtree(workspace, ignore_errors=True)
        project.git("clone", f"--branch={branch}", *depth, project.path.as_uri(), str(workspace))
        env = server.env | api.env
        env |= {"GITHUB_REF": f"refs/heads/{branch}", "GITHUB_BASE_REF": ""}
        event = {"repository": HOME, "before": "0" * 40, **(event or {})}
        if event_name.startswith("pull_request"):
            head = {"full_name": "someone/skills"} if fork else HOME
            event["pull_request"] = {"head": {"repo": head, "sha": "abc"}, "base": {"repo": HOME}}
            event["pull_request"]["number"] = 1
            env |= {"GITHUB_REF": "refs/pull/1/merge", "GITHUB_BASE_REF": "main"}
        if fork:
            env["ANTHROPIC_API_KEY"] = ""
        server.calls.clear()
        done = runner.run(workspace, event_name, event, env, **inputs)
        done.workspace, done.caches = workspace, runner.caches
        done.calls = list(server.calls)
        print(done.log)
        return done

    runner = Runner(tmp_path)
    project.settings(target="anthropic:claude-haiku-4-5", deterministic=True)
    trained_suite(project, cases=4)
    branch_off(project)
    with ChatServer(respond) as server:
        yield job


def change(project, skill):
    project.write("triage/SKILL.md", skill)
    commit(project)


@pytest.mark.slow
def test_main_fills_the_store_and_a_pull_request_pays_for_its_own_side(project, github, api):
    filling = github("push", "main")
    assert (filling.failed, len(filling.calls)) == (False, 4)

    change(project, WITHOUT_REFUNDS)
    job = github("pull_request")
    assert (job.failed, job.outputs["verdict"], api.comments) == (True, "worse", [])
    assert [call.system for call in job.calls] == [WITHOUT_REFUNDS] * 4 + [TRAINED]
    assert job.summary.startswith("# Skill gate: worse\n\n## triage: worse\n")
    assert "broke: c00" in job.summary
    assert "-- refund goes to billing" in job.summary
    assert job.artifacts == {
        "skillopt-reports": {f"triage/report.{kind}" for kind in ("json", "md", "html")}
    }

    again = github("pull_request", comment="true")
    assert (again.outputs["verdict"], again.calls) == ("worse", [])
    assert again.summary.strip() in api.comments[0]["body"]


@pytest.mark.slow
def test_a_push_to_the_default_branch_is_gated_and_a_schedule_is_not(project, github):
    def push(**inputs):
        before = project.git("rev-parse", "main").stdout.strip()
        project.git("branch", "--force", "main")
        job = github("push", "main", event={"before": before}, **inputs)
        return job.failed, job.outputs["verdict"]

    change(project, WITHOUT_REFUNDS)
    assert push(args="--base main") == (True, "worse")
    commit(project)
    assert push(args="--set min_score=0.9") == (True, "failed")
    scheduled = github("schedule", "main")
    assert (scheduled.failed, scheduled.outputs["verdict"]) == (False, "failed")
    assert "nothing was gated" in scheduled.summary


@pytest.mark.slow
def test_a_force_push_is_judged_against_what_it_replaced(project, github):
    commit(project)
    before = project.git("rev-parse", "HEAD").stdout.strip()
    project.git("reset", "--hard", "main")
    change(project, WITHOUT_REFUNDS)
    project.git("branch", "--force", "main")
    assert github("push", "main", event={"before": before}).outputs["verdict"] == "worse"


@pytest.mark.slow
def test_a_broken_case_is_marked_on_its_line_from_the_repositorys_top(project, github):
    project.settings("app", target="anthropic:claude-haiku-4-5", deterministic=True)
    trained_suite(project, "app/a, b", cases=4)
    commit(project)
    project.git("branch", "--force", "main")
    project.write("app/a, b/SKILL.md", skill_with("refund", "parcel", "crash"))
    commit(project)
    job = github("pull_request", **{"working-directory": "app"})
    [line] = re.findall("(?m)^::error.*", job.log)
    assert line.startswith("::error file=app/a%2C b/cases.jsonl,line=3,title=a%2C b%3A c02 broke::")
    assert "%0Aexpected exactly 'accounts'" in line


@pytest.mark.slow
def test_the_cache_holds_no_secret_and_the_store_stays_whole(project, github):
    key = "ghp_" + "a1B2c3" * 6
    project.suite(cases=[*topic_cases(1), {**topic_cases(2)[1], "task": f"{key} parcel"}])
    commit(project)
    project.git("branch", "--force", "main")
    job = github("push", "main")
    [cache] = job.caches.values()
    assert (job.failed, len(job.calls)) == (False, 2)
    assert b"about refund" in (cache / "store.sqlite").read_bytes()
    assert not any(key.encode() in path.read_bytes() for path in cache.iterdir())
    assert key.encode() in (job.workspace / ".skillopt/store.sqlite").read_bytes()


@pytest.mark.slow
def test_a_fork_passes_until_it_changes_a_skill(project, github):
    project.write("README.md", "Nothing to do with the skill.\n")
    commit(project)
    job = github("pull_request", fork=True)
    assert (job.failed, job.summary) == (False, "# Skill gate: unchanged\n\n- triage: unchanged\n")
    change(project, REWORDED)
    job = github("pull_request", fork=True)
    assert (job.failed, job.outputs["verdict"], job.calls) == (True, "incomplete", [])
    assert "comes from a fork" in job.summary
    assert "ANTHROPIC\\_API\\_KEY" in job.summary


@pytest.mark.slow
def test_a_shallow_checkout_gets_its_fix_in_the_summary(project, github):
    job = github("pull_request", depth=["--depth=1"])
    assert job.failed
    assert "fetch-depth: 0" in job.summary


@pytest.mark.slow
def test_a_merge_queue_a_branch_and_another_rootdir(project, github):
    project.settings("app", target="cmd:echo billing")
    trained_suite(project, "app/my skill", cases=1)
    commit(project)
    inputs = {"working-directory": "app", "args": "'my skill' --set max_calls=1"}
    assert github("push", **inputs).outputs["verdict"] == "new_skill"
    queue = {"merge_group": {"base_sha": project.git("rev-parse", "HEAD").stdout.strip()}}
    assert github("merge_group", event=queue, **inputs).outputs["verdict"] == "unchanged"


@pytest.mark.slow
def test_an_error_on_the_default_branch_fails_the_job(github):
    job = github("push", "main", args="--target 'cmd:exit 3'")
    assert (job.failed, job.outputs["verdict"]) == (True, "incomplete")


@pytest.mark.parametrize(
    ("event", "args", "cause"),
    [
        ("pull_request_target", "", "Use `pull_request`"),
        ("pull_request", "'unclosed", "`args` input cannot be read"),
        ("pull_request", "--collect-only", "ended before it wrote a report"),
    ],
)
def test_a_job_that_gated_nothing_never_passes(github, event, args, cause):
    job = github(event, args=args)
    assert (job.failed, job.outputs["verdict"], job.calls) == (True, "incomplete", [])
    assert cause in job.summary
