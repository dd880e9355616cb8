"""Each fenced block of the manual is run, read by the product, or listed here with the reason."""

import io
import json
import re
import shlex
import socket
import sys
from pathlib import Path

import manual_scenes
import pytest
from manual_pages import PAGES, ROOT, Block, blocks

from pytest_skillopt import Backend, Response
from pytest_skillopt._backends import registry
from support import schedulers
from support.fronts import skillopt as skillopt
from support.project import topic_cases

NOT_RUN = {
    "make ": ("CI runs make itself", ".ci/run"),
    "pipx install ": ("it needs a package index", "tests/commands/test_wheel.py"),
    "(claude|codex|copilot) plugin ": (
        "it needs the real agents",
        "tests/commands/test_agent_plugin.py",
    ),
}
"""The start of each command that is left out, the reason, and the nearest thing that is tested."""

AGENTS = ("claude-code", "codex", "copilot")
HOSTED = {service: registry.BUILT_IN[service] for service in ("anthropic", "openai")}


class Yes(io.StringIO):
    def isatty(self):
        return True

    def readline(self):
        return "yes\n"


@pytest.fixture(autouse=True)
def _stand_ins(project, monkeypatch, tmp_path):
    """For every model service and scheduler. Nothing can connect anywhere."""

    class StandIn(Backend):
        paid = False
        takes_messages = takes_images = takes_tools = True

        def complete(self, request):
            project.requests.append(request)
            reply = project.model(request)
            return Response(reply) if isinstance(reply, str) else reply

    class AgentStandIn(StandIn):
        agentic, mcp_transports = True, ("stdio", "http")

    def refuse(*arguments, **_):
        raise AssertionError(f"an example tried to use the network: {arguments}")

    project.model, project.traits = manual_scenes.model, {"paid": False}
    for service in registry.BUILT_IN.keys() - {"cmd", "handoff"}:
        monkeypatch.setitem(registry.BUILT_IN, service, (StandIn, AgentStandIn)[service in AGENTS])
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket.socket, "connect_ex", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    schedulers.install(tmp_path, monkeypatch)
    monkeypatch.setattr("pytest_skillopt._sleep.background.agents_to_check", lambda _: [])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def is_left_out(words):
    return any(re.match(start, shlex.join(words)) for start in NOT_RUN)


def commands_of(page):
    found = [words for block in blocks("sh", pages=[page]) for words in block.commands()]
    return [words for words in found if not is_left_out(words)]


def is_test(block):
    return bool(re.search(r"(?m)^def test_", block.text))


def is_hook(block):
    return "def pytest_" in block.text


def output(result):
    return "\n".join([*result.outlines, *result.errlines])


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)])
def test_a_pages_commands_run_in_order(page, project, skillopt, monkeypatch):
    commands = commands_of(page)
    manual_scenes.set_up(page, commands, project, skillopt)
    if page == "docs/python-tests.md":
        project.write("test_notes.py", blocks("python", pages=[page])[0].text)
    for program, *arguments in commands:
        assert program in ("pytest", "skillopt"), f"list {program!r} in NOT_RUN, with the reason"
        with monkeypatch.context() as patch:
            if {"schedule", "review"} & {*arguments}:
                patch.setattr(sys, "stdin", Yes())
            result = {"pytest": project.run, "skillopt": skillopt}[program](*arguments)
        assert result.ret == 0, f"{shlex.join([program, *arguments])}\n{output(result)}"
    if page == "docs/training.md":
        example = "example_suites/expense-check"
        policy = (project.path / example / "references/policy.md").read_text()
        assert all(fix in policy for fix in ("| hotel | 150 |", "needs a receipt"))
        skills = ((root / example / "SKILL.md").read_text() for root in (project.path, ROOT))
        assert len(set(skills)) == 1
    if page in ("README.md", "docs/shipping.md"):
        assert " goes to " in (project.path / "triage/SKILL.md").read_text()


@pytest.mark.parametrize("block", blocks("python"), ids=str)
def test_python_runs(block, project, capfd):
    if is_test(block):
        for folder in re.findall(r'mark\.skill\("(.+?)"', block.text):
            project.suite(folder, (), manual_scenes.TRAINED)
        project.write("test_example.py", block.text)
        result = project.run("--skillopt", "--skillopt-target=claude-code")
        assert (result.ret, list(result.parseoutcomes())) == (0, ["passed"]), output(result)
        assert project.asked()
    elif is_hook(block):
        project.write("conftest.py", block.text)
        project.suite(cases=topic_cases(2), skill=manual_scenes.TRAINED)
        result = project.run("--skillopt")
        assert result.ret == 0, output(result)
    else:
        capfd.readouterr()
        exec(compile(block.text, str(block), "exec"), {"__name__": "example"})
        assert bool(capfd.readouterr().out) == ("print(" in block.text)


def complaints(block, project, skillopt):
    """What the product says against a block of data, when it is put where its page says."""
    project.suite(cases=topic_cases(2))
    project.settings(target="claude-code")
    if block.page == "docs/sleep.md":
        config = Path.home() / ".skillopt-sleep" / f"config.{block.language}"
        config.parent.mkdir(mode=0o700)
        config.write_text(block.text)
        result = skillopt("sleep", "status")
        return result.errlines if result.ret == 0 else output(result)
    if block.language == "yaml" and not block.text.startswith("- "):
        project.write("triage/skillopt.yaml", block.text)
        for name in re.findall(r"[\w/]+\.md", block.text):
            project.write(f"triage/{name}", "A prompt.")
    else:
        project.write(f"triage/example.cases.{block.language}", block.text)
        hooks = filter(is_hook, blocks("python", pages=[block.page]))
        project.write("conftest.py", "\n".join(hook.text for hook in hooks))
    result = project.run("--skillopt", "--skillopt-dry-run")
    return output(result) if result.ret or "cannot run" in output(result) else None


def is_a_request(block):
    return block.text.startswith('{"purpose"')


DATA = blocks("json", "jsonl", "yaml")


@pytest.mark.parametrize("block", [block for block in DATA if not is_a_request(block)], ids=str)
def test_the_product_reads_each_file(block, project, skillopt, monkeypatch):
    for service, real in HOSTED.items():  # They check a role's options, and a dry run calls none.
        monkeypatch.setitem(registry.BUILT_IN, service, real)
    assert not complaints(block, project, skillopt)


@pytest.mark.parametrize(
    ("page", "language", "text"),
    [
        ("docs/budgets.md", "yaml", "max_cals: 5\n"),
        ("docs/cases.md", "jsonl", '{"task": "Hi", "grader": {"type": "exakt", "expect": "a"}}\n'),
        ("docs/cases.md", "json", '{"evals": [{"prompt": "No check at all"}]}\n'),
        ("docs/sleep.md", "json", '{"recal_k": 6}\n'),
    ],
)
def test_a_wrong_file_is_noticed(page, language, text, project, skillopt):
    assert complaints(Block(page, 1, language, text), project, skillopt)


def test_a_command_is_sent_the_request_that_is_shown(project):
    [shown] = [json.loads(block.text) for block in DATA if is_a_request(block)]
    case = {"task": shown["prompt"], "grader": {"type": "exact", "expect": "a"}}
    project.suite(cases=[case], skill=shown["system"])
    project.run("--skillopt", "--skillopt-target=cmd:tee sent.json")
    assert json.loads((project.path / "sent.json").read_bytes()) == shown


def test_no_block_escapes():
    known = ("sh", "python", "json", "jsonl", "yaml", "text")
    assert [str(block) for block in blocks() if block.language not in known] == []
    command = re.compile(r"(?m)^(\$ )?(pytest|skillopt|skillopt-sleep) [-a-z]")
    assert [str(block) for block in blocks("text") if command.search(block.text)] == []


@pytest.mark.parametrize("start", NOT_RUN)
def test_what_is_left_out_is_in_the_manual_and_is_covered(start):
    commands = [shlex.join(words) for block in blocks("sh") for words in block.commands()]
    assert any(re.match(start, command) for command in commands)
    assert (ROOT / NOT_RUN[start][1]).exists()


def test_each_make_target_exists():
    commands = [words for block in blocks("sh") for words in block.commands()]
    named = {words[1] for words in commands if words[0] == "make"}
    assert named <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
