"""What counts as a correction, and the conversation that it is replayed with."""

import json
import re
from pathlib import Path

import pytest

from support.sleeping import CORRECTION, RULE, TOPICS, sleep
from support.transcripts import claude_folder, record, write_session

SAMPLES = Path(__file__).parent / "samples"
REQUEST = "Write a commit message for the parser"
REJECTION = "The user doesn't want to proceed with this tool use. It was rejected. "


def tasks_in(project, *options):
    return sleep("harvest", project, "--json", *options).json["tasks"]


def install(project, agent, change=str):
    """A session that the real program recorded, less the records that Sleep does not read."""
    path = {
        "claude": claude_folder(project) / "a.jsonl",
        "codex": Path.home() / ".codex/sessions/rollout-a.jsonl",
        "copilot": Path.home() / ".copilot/session-state/a/events.jsonl",
    }[agent]
    path.parent.mkdir(parents=True, exist_ok=True)
    text = (SAMPLES / f"{agent}-corrected.jsonl").read_text()
    path.write_text(change(text.replace("/home/dev/app", project.as_posix())))


@pytest.mark.parametrize("agent", ["claude", "codex", "copilot"])
def test_corrections_typed_during_a_turn_or_on_rejecting_a_tool_are_found(project, agent):
    install(project, agent)
    found = {t["first_request"]: t["corrections"] for t in tasks_in(project, "--source", agent)}
    on_escape = {"Again the file": ["put it in tmp"]} if agent == "claude" else {}
    assert found == {
        "List the files": ["No, always use fd here"],
        "Make the file": ["use uv run for that"],
        **on_escape,
    }


@pytest.mark.parametrize("agent", ["claude", "codex", "copilot"])
def test_a_correction_belongs_to_the_skill_that_the_agent_or_the_user_loaded(project, agent):
    said = {
        "claude": record("user", "No, be formal", project).strip(),
        "codex": '{"type":"event_msg","payload":{"type":"user_message","message":"No, be formal"}}',
        "copilot": '{"type":"user.message","data":{"content":"No, be formal"}}',
    }[agent]

    def corrected(text):
        lines = [line for line in text.splitlines() if not re.search(r"pdf|\bmine\b", line)]
        return "\n".join([*lines, said, ""]).replace("List the files", "No, shorter please")

    install(project, agent, corrected)
    tasks = tasks_in(project, "--source", agent)
    skills = {t.get("first_request", t["intent"]): t.get("skill_path") for t in tasks}
    greet = f"{'.claude' if agent == 'claude' else '.agents'}/skills/greet/SKILL.md"
    by_name = "$greet the new hire" if agent == "codex" else "Use the greet skill. the new hire"
    assert (skills["Give me a greeting"], skills[by_name]) == (greet, greet)
    assert skills["Make the file"] is None


@pytest.mark.parametrize("heading", ["## My request for Codex:", "## My request:"])
def test_codexs_ide_preamble_is_not_typed_text(project, heading):
    preamble = rf"# Context from my IDE setup:\n\n## Open tabs:\n- a.py: a.py\n\n{heading}\n"
    install(project, "codex")
    plain = tasks_in(project, "--source", "codex")
    typed = '{"type":"text","text":"'
    install(project, "codex", lambda text: text.replace(typed, typed + preamble))
    assert tasks_in(project, "--source", "codex") == plain


@pytest.mark.parametrize(
    ("entrypoint", "origin", "count"),
    [
        ("claude-vscode", None, 1),
        ("claude-vscode", {"kind": "human"}, 1),
        ("claude-desktop", {"kind": "human"}, 1),
        ("claude-vscode", {"kind": "task-notification"}, 0),
        ("sdk-ts", {"kind": "human"}, 0),
        ("sdk-cli", None, 0),
        ("mcp", None, 0),
    ],
)
def test_an_editors_session_is_read_and_a_programs_is_not(project, entrypoint, origin, count):
    keys = {"entrypoint": entrypoint, "promptSource": "sdk", "origin": origin}
    opened = {"type": "text", "text": "<ide_opened_file>a.py</ide_opened_file>"}
    contents = [[opened, {"type": "text", "text": text}] for text in (REQUEST, CORRECTION)]
    lines = [record("user", content, project, **keys) for content in contents]
    (claude_folder(project) / "a.jsonl").write_text("".join(lines))
    assert [task["intent"] for task in tasks_in(project)] == [REQUEST] * count


def test_a_one_shot_run_that_inherits_the_editors_entrypoint_is_headless(project):
    line = record("user", REQUEST, project, entrypoint="claude-vscode", promptSource="sdk")
    (claude_folder(project) / "a.jsonl").write_text(line)
    assert sleep("harvest", project, "--json").json["skipped"] == {"headless runs": 1}


def test_neither_a_tools_output_nor_a_queued_notice_is_a_correction(project):
    result = {"type": "tool_result", "content": f"{REJECTION}the user said:\n{CORRECTION}"}
    ran = {"toolUseResult": "", "permissionDecision": {"decision": "accept"}}
    notice = {"type": "queued_command", "prompt": CORRECTION, "commandMode": "task-notification"}
    with write_session(project, REQUEST).open("a") as stream:
        stream.write(record("user", [result], project, toolUseResult=""))
        stream.write(record("user", [result | {"is_error": True}], project, **ran))
        stream.write(record("attachment", "", project, attachment=notice))
    assert tasks_in(project) == []


@pytest.mark.parametrize(
    ("second", "is_replayed"),
    [("thanks", False), ("why did you do that?", False), ("yes", True), ("make it shorter", True)],
)
def test_a_correction_in_a_third_message_belongs_to_the_request(project, second, is_replayed):
    write_session(project, REQUEST, second, CORRECTION)
    [task] = tasks_in(project)
    assert task.get("first_request", task["intent"]) == REQUEST
    assert task["corrections"] == [CORRECTION]
    assert task["intent"].endswith(second if is_replayed else REQUEST)


def test_a_bare_skill_command_is_one_task_for_each_piece_of_work(project):
    loading = f"Base directory for this skill: {project}/commit\n\nIts text."
    for topic in TOPICS[:2]:
        with write_session(project, f"Speed up {topic}").open("a") as stream:
            stream.write(record("user", "<command-name>/commit</command-name>", project))
            stream.write(record("user", loading, project, isMeta=True))
            stream.write(record("user", CORRECTION, project))
    found = [(t["skill_path"], t["intent"].splitlines()[-1]) for t in tasks_in(project)]
    assert found == [("commit/SKILL.md", "Use the commit skill.")] * 2


def test_a_night_replays_the_conversation_without_its_corrections(project, model):
    for topic in TOPICS:
        before = ("Explain the build to me", 'No, never say "simply"')
        write_session(project, *before, f"Commit {topic} for me", "yes", CORRECTION, reply="Now?")
    assert sleep("run", project, "--auto-adopt").code == 0
    assert RULE in (project / "CLAUDE.md").read_text()
    replays = [call for call in model.calls if not call.schema]
    assert {len(call.body["messages"]) for call in replays} == {5}
    assert all(call.prompt.endswith("yes") and "No, " not in call.prompt for call in replays)


def test_the_optimizer_reads_no_held_out_request_in_a_conversation(project, model):
    requests = [f"Write a commit message for {topic}" for topic in TOPICS]
    write_session(project, *(text for request in requests for text in (request, CORRECTION)))
    held_out = [
        t.get("first_request", t["intent"]) for t in tasks_in(project) if t["split"] == "val"
    ]
    assert sleep("run", project, "--json").json["outcome"] == "proposed"
    [asked] = [json.dumps(c.body) for c in model.calls if "edits" in str(c.schema)]
    assert "given by the case" in asked
    assert [request for request in requests if request not in asked] == sorted(
        held_out, key=requests.index
    )
