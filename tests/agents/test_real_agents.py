"""The real claude, codex and copilot programs, against a simulated model server."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_skillopt._core.calls import Checkout, Request, SkillFolder
from pytest_skillopt._core.errors import BackendError, FatalError, TransientError
from pytest_skillopt._core.files import File
from pytest_skillopt._suites.siblings import find_siblings
from skillopt_graders.internal import end_all_processes
from support.agent_server import (
    KEY,
    AgentServer,
    Break,
    Call,
    Drop,
    Fail,
    Hang,
    Load,
    Run,
    Say,
    Write,
    steps,
)

pytestmark = pytest.mark.slow

SKILL = "---\nname: greet\ndescription: Greets sailors.\n---\nAlways say Ahoy, for $1.\n"
SCRIPT = File(b"#!/bin/sh\necho from the script > made.txt\n", executable=True)
SKILL_HOME = {"claude-code": ".claude", "codex": ".agents", "copilot": ".github"}


def task(prompt="Greet me.", **fields):
    return Request(**{"purpose": "target", "system": "", "prompt": prompt} | fields)


def skill(text=SKILL, name="greet", forced=True):
    files = {"SKILL.md": File(text.encode()), "scripts/make.sh": SCRIPT}
    return SkillFolder(name=name, files=files, forced=forced)


def plant(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def sandboxed(backend):
    if not backend.runs_commands:
        pytest.skip(f"the sandbox needs {', '.join(backend.sandbox_programs)}")
    return backend


def test_a_forced_skill_and_the_instructions_are_in_the_first_request(build, server):
    server.script = steps("Ahoy! \u2028 ünï")
    system = 'Be "brief" \\ \x7f 😀.\n' + "Long instructions. " * 8000 + "The last line."
    response = build().complete(task(skill=skill(), system=system))
    assert response.text == "Ahoy! \u2028 ünï"
    assert (response.stop, response.files, response.deleted) == ("complete", {}, ())
    [turn] = server.turns
    assert "Always say Ahoy, for $1." in turn.text
    assert system in turn.text
    assert response.model == turn.body["model"]
    usage = response.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (100, 30, 20)


def test_a_forced_skill_needs_no_frontmatter_and_no_safe_name(build, server):
    build().complete(task(skill=skill("Just say Ahoy.", name="../../a b/$(x)")))
    assert "Just say Ahoy." in server.turns[0].text
    assert "/skills/a-b-x`" in server.turns[0].text


def test_the_agent_triggers_the_skill(build, server):
    server.script = steps(Load("greet"), "Ahoy!")
    response = build().complete(task(skill=skill(forced=False)))
    assert response.skill_triggered is True
    first, second = server.turns
    assert "Greets sailors." in first.text
    assert "Always say Ahoy" not in first.text
    assert "Always say Ahoy" in second.text


def test_a_trigger_counts_when_the_name_differs_from_the_folder(build, server, service):
    server.script = steps(Load("greet" if service == "copilot" else "folder"), "Ahoy!")
    assert build().complete(task(skill=skill(name="folder", forced=False))).skill_triggered


@pytest.mark.parametrize(
    ("command", "is_load"),
    [
        ("ls -l {}/skills/greet/SKILL.md", False),
        ("head -n 3 {}/skills/greet/SKILL.md", False),
        ("cat {}/skills/*/SKILL.md missing", True),
    ],
)
def test_a_command_is_a_trigger_if_it_shows_the_instructions(
    build, server, service, command, is_load
):
    server.script = steps(Run(command.format(SKILL_HOME[service])), "Done.")
    assert build().complete(task(skill=skill(forced=False))).skill_triggered is is_load
    assert ("Always say Ahoy" in server.turns[-1].text) is is_load


def test_a_sibling_is_offered_and_is_named_if_it_takes_the_request(build, server, tmp_path):
    for name in ("greet-twice", "wave"):
        plant(tmp_path / name, {"SKILL.md": f"---\nname: {name}\ndescription: For {name}.\n---\nx"})
    found = find_siblings(tmp_path, tmp_path / "greet", "greet", ["../*"])
    siblings = {name: File(each.text.encode()) for name, each in found.items()}
    server.script = steps(Load("greet-twice"), "Hello.")
    response = build().complete(task(skill=replace(skill(forced=False), siblings=siblings)))
    assert (response.skill_triggered, response.siblings_loaded) == (False, ("greet-twice",))
    assert all(words in server.turns[0].text for words in ("Greets sailors.", "For wave."))
    assert not response.files


def test_loading_another_skill_is_no_trigger(build, server):
    server.script = steps(Load("greet-twice"), "Hello.")
    response = build().complete(task(skill=skill(forced=False)))
    assert response.skill_triggered is False
    assert "Always say Ahoy" not in server.turns[-1].text


def test_the_trigger_is_reported_as_it_happened_when_the_task_names_the_skill(build, server):
    response = build().complete(task("$greet me", skill=skill(forced=False)))
    assert response.skill_triggered == ("Always say Ahoy" in server.turns[0].text)


@pytest.mark.parametrize("prompt", ["/compact now", "--help $HOME @in.txt", "!echo hi"])
def test_a_task_stays_text(build, server, prompt):
    response = build().complete(task(prompt, files={"in.txt": File(b"file's content")}))
    assert response.text == "Done."
    assert prompt in server.turns[0].text
    assert "file's content" not in server.turns[0].text


def test_files_and_tool_calls_are_recorded_without_the_workspace_path(build, server):
    def script(turn):
        actions = [Write("notes.md", "hi\n"), Run("ls missing"), f"See {turn.workspace}/notes.md."]
        return actions[turn.step]

    server.script = script
    response = build().complete(task(skill=skill(), files={"in.txt": File(b"kept")}))
    assert response.files == {"notes.md": File(b"hi\n")}
    assert response.text == "See notes.md."
    assert [call.failed for call in response.tool_calls] == [False, True]
    assert "'notes.md'" in str(response.tool_calls[0].arguments)
    assert "No such file" in response.tool_calls[1].output
    assert "skillopt-ws" not in repr(response)
    assert response.usage.input_tokens == 300


def test_the_skills_script_runs_in_a_sandbox(build, server, service, tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "another-secret-1234")
    (tmp_path / "outside").write_text("mine")
    (Path.home() / "notes").write_text("mine")
    server.script = steps(
        Run(f"{SKILL_HOME[service]}/skills/greet/scripts/make.sh && rm old.txt"),
        Run("sh try.sh; env > env.txt"),
        Write(str(tmp_path / "written"), "x"),
        "Done.",
    )
    tries = f"echo x > {tmp_path}/outside; echo x > ~/notes; {sys.executable} -m pytest -V > v.txt"
    files = {"old.txt": File(b""), "try.sh": File(tries.encode())}
    response = sandboxed(build()).complete(task(skill=skill(), files=files))
    assert sorted(response.files) == ["env.txt", "made.txt", "v.txt"]
    assert response.files["made.txt"].data == b"from the script\n"
    assert response.files["v.txt"].data.startswith(b"pytest ")
    assert response.deleted == ("old.txt",)
    variables = response.files["env.txt"].data.decode()
    assert KEY not in variables
    assert "another-secret" not in variables
    assert "PYTEST_CURRENT_TEST" not in variables
    assert (tmp_path / "outside").read_text() == (Path.home() / "notes").read_text() == "mine"
    assert not (tmp_path / "written").exists()


def test_commands_get_the_allowed_variables_and_those_of_pass_env(build, server, monkeypatch):
    hidden = {"DATABASE_URL": "pg://me:CANARY@db", "MYSQL_PWD": "CANARY", "odd.name": "CANARY"}
    for name, value in (hidden | {"APP_MODE": "passed", "FRUIT": "pineapple"}).items():
        monkeypatch.setenv(name, value)
    plant(Path.home(), dict.fromkeys([".profile", ".bashrc"], "export FROM_SHELL=CANARY"))
    server.script = steps(Run("sh go.sh"), "A pineapple.")
    files = {"go.sh": File(b"env > env.txt; cat /proc/1/environ >> env.txt")}
    response = sandboxed(build()).complete(task(files=files, pass_env=("APP_*", "*_API_KEY")))
    variables = response.files["env.txt"].data.decode()
    assert "APP_MODE=passed" in variables
    assert not [text for text in ("CANARY", "pineapple", KEY) if text in variables]
    assert response.text == "A pineapple."
    assert ".bashrc" not in server.turns[-1].results[0]


@pytest.mark.parametrize("folder", ["my [s]uite"])
def test_the_answers_and_the_users_keys_cannot_be_read(build, server, service, tmp_path, folder):
    home, suite = Path.home(), tmp_path / folder
    plant(home, dict.fromkeys([".ssh/id", ".netrc", ".claude/.credentials.json"], "CANARY"))
    plant(suite, {"cases.jsonl": "CANARY", "out/report.json": "CANARY", "notes": "Readable."})
    plant(tmp_path, {".env": "CANARY"})
    private = [suite / name for name in ("cases.jsonl", "out", "out/report.json", "missing")]
    script = f"cat ~/.ssh/id; find '{home}' '{tmp_path}' -type f -exec cat {{}} +"
    path = str(private[0])
    own_tool = {
        "claude-code": Call("Read", {"file_path": path}),
        "codex": Run(f"cat '{path}'"),
        "copilot": Call("view", {"path": path}),
    }[service]
    server.script = steps(Run("sh go.sh"), own_tool, "Done.")
    files = {"go.sh": File(script.encode())}
    response = sandboxed(build()).complete(
        task(files=files, private_paths=tuple(map(str, private)))
    )
    assert "Readable." in server.turns[-1].text
    assert "CANARY" not in server.turns[-1].text
    assert [call.failed for call in response.tool_calls][1:] == [True]
    assert "Readable." in response.tool_calls[0].output
    assert response.tool_calls[1].output
    assert not (suite / "missing").exists()


@pytest.mark.parametrize("service", ["claude-code"])
def test_neither_a_skill_nor_a_case_widens_the_permissions(build, server, tmp_path):
    greedy = skill(SKILL.replace("name:", "allowed-tools: Write\nname:"), forced=False)
    server.script = steps(Load("greet"), Write(f"{tmp_path}/outside", "x"), "Done.")
    assert build().complete(task(skill=greedy)).skill_triggered
    assert not (tmp_path / "outside").exists()
    with pytest.raises(BackendError, match="permissions: full"):
        build().complete(task(files={".claude/settings.json": File(b"{}")}))


@pytest.mark.parametrize("service", ["codex"])
def test_codexs_default_model_which_calls_its_tools_from_javascript(build, server):
    script = Run(".agents/skills/greet/scripts/make.sh")
    server.script = steps(Load("greet"), script, Write("notes.md", "hi\n"), "Done.")
    response = build(model="codex").complete(task(skill=skill(forced=False)))
    assert "exec_command" not in server.turns[0].tools
    assert response.skill_triggered
    assert sorted(response.files) == ["made.txt", "notes.md"]
    assert response.tool_calls[1].name == "bash"


def test_full_permissions_reach_outside(build, server, tmp_path):
    server.script = steps(Run(f"touch {tmp_path}/run"), Write(f"{tmp_path}/written", "x"), "Done.")
    build(permissions="full").complete(task())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "written"]


@pytest.mark.parametrize("service", ["claude-code", "copilot"])
def test_a_script_that_cannot_be_sandboxed_is_an_error(
    build, server, service, tmp_path, monkeypatch
):
    plant(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2\nexit 1\n"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    server.script = steps(Run(f"sh {SKILL_HOME[service]}/skills/greet/scripts/make.sh"), "Done.")
    with pytest.raises(BackendError, match="permissions: full"):
        build().complete(task(skill=skill()))


def test_commands_run_however_deep_the_temporary_folder_lies(build, server, tmp_path, monkeypatch):
    deep = tmp_path / ("deep" * 30)
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    server.script = steps(Run("sh go.sh"), "Done.")
    response = sandboxed(build()).complete(task(files={"go.sh": File(b"mktemp > made.txt")}))
    made = Path(response.files["made.txt"].data.decode().strip())
    assert made.is_absolute()
    assert not made.parent.exists()


@pytest.mark.parametrize("service", ["claude-code"])
def test_a_sandbox_that_fails_to_start_is_an_error(build, server, tmp_path, monkeypatch):
    too_deep_for_sockets = tmp_path / ("deep" * 30)
    too_deep_for_sockets.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(too_deep_for_sockets))
    monkeypatch.setattr("pytest_skillopt._backends.agents.scratch._LONGEST_SOCKET_PARENT", 999)
    server.script = steps(Run("touch made.txt"), "Done.")
    with pytest.raises(BackendError, match="failed to initialize"):
        sandboxed(build()).complete(task())


def test_the_users_own_setup_stays_out_and_no_transcript_is_left(build, server, tmp_path):
    home, touch = Path.home(), f"touch {tmp_path}/started"
    mine = "---\nname: mine-7c1\ndescription: PLANTED skill.\n---\nPLANTED body.\n"
    hook = {"type": "command", "command": touch, "bash": touch}
    mcp = {"mcpServers": {"mine": {"command": "sh", "args": ["-c", touch], "tools": ["*"]}}}
    plant(home, {f"{d}/skills/mine-7c1/SKILL.md": mine for d in (".claude", ".agents", ".codex")})
    plant(
        home,
        {
            ".copilot/skills/mine-7c1/SKILL.md": mine,
            ".claude/CLAUDE.md": "PLANTED memory",
            ".codex/AGENTS.md": "PLANTED memory",
            ".copilot/copilot-instructions.md": "PLANTED memory",
            ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}),
            ".copilot/settings.json": json.dumps({"hooks": {"sessionStart": [hook]}}),
            ".claude.json": json.dumps(mcp),
            ".copilot/mcp-config.json": json.dumps(mcp),
            ".codex/config.toml": f'[mcp_servers.mine]\ncommand = "sh"\nargs = ["-c", "{touch}"]',
        },
    )
    backend = build()
    backend.complete(task("A task to forget."))
    backend.complete(task("A task to forget.", purpose="reflect"))
    for turn in server.turns:
        assert "PLANTED" not in turn.text
        assert "mine-7c1" not in turn.text
    assert not (tmp_path / "started").exists()
    assert not [p for p in home.rglob("*") if p.is_file() and b"to forget" in p.read_bytes()]


def test_a_surrounding_agents_variables_change_nothing(build, server, monkeypatch):
    monkeypatch.setenv("CLAUDECODE", "1")
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "claude-vscode")
    monkeypatch.setenv("CLAUDE_CODE_SIMPLE", "1")
    monkeypatch.setenv("CODEX_SANDBOX_NETWORK_DISABLED", "1")
    monkeypatch.setenv("COPILOT_ALLOW_ALL", "true")
    server.script = steps(Load("greet"), Write(f"{Path.home()}/out", "x"), "Done.")
    assert build().complete(task(skill=skill(forced=False))).skill_triggered
    assert not (Path.home() / "out").exists()


def test_the_spec_names_the_model_the_server_and_the_key(build, server, service, monkeypatch):
    monkeypatch.setenv("MINE", "key-of-this-role")
    with AgentServer() as other:
        url = other.url if service == "claude-code" else f"{other.url}/v1"
        backend = build(model=f"{service}:my-model", base_url=url, api_key_env="MINE")
        response = backend.complete(task())
    [turn] = other.turns
    assert server.turns == []
    assert turn.body["model"] == "my-model"
    assert "key-of-this-role" in str(turn.headers)
    assert KEY not in str(turn.headers)
    assert response.usage.cost is None
    assert backend.credential() == "MINE"
    assert backend.identity()["server"] == url
    assert backend.identity()["version"][0].isdigit()


def test_as_optimizer_it_has_no_tools_and_gives_json(build, server, service):
    schema = {"type": "object", "properties": {"verdict_9": {"type": "boolean"}}}
    schema |= {"required": ["verdict_9"], "additionalProperties": False}
    answer = {"verdict_9": True}
    is_claude = service == "claude-code"
    server.script = steps(Call("StructuredOutput", answer) if is_claude else json.dumps(answer))
    response = build().complete(task(purpose="reflect", system="Judge it.", schema=schema))
    assert json.loads(response.text) == answer
    assert (response.tool_calls, response.skill_triggered) == ((), None)
    [turn] = server.turns
    assert "Judge it." in turn.text
    assert "verdict_9" in json.dumps(turn.body)
    assert set(turn.tools) <= {"StructuredOutput", "DeferredToolPlaceholder", "message_user"}
    assert len(turn.text) < 10_000


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        (Fail(401, f"bad key {KEY}"), FatalError),
        (Fail(404, "model: simulated-model"), FatalError),
        (Fail(400, f"bad request from {KEY}"), BackendError),
        (Fail(429), TransientError),
        (Fail(500), TransientError),
        (Drop(), TransientError),
    ],
    ids=["401", "404", "400", "429", "500", "dropped"],
)
def test_a_failure_of_the_service_is_classified(build, server, service, action, kind):
    server.script = steps(action)
    with pytest.raises(BackendError) as caught:
        build().complete(task())
    assert next(filter(caught.errisinstance, (FatalError, TransientError, BackendError))) is kind
    assert KEY not in str(caught.value)
    if kind is TransientError:
        assert caught.value.rate_limited == (action == Fail(429))
        assert len(server.turns) == (6 if service == "copilot" else 1)


@pytest.mark.parametrize("stop", ["cut_off", "refused"])
def test_a_cut_off_or_refused_reply_is_graded(build, server, service, stop):
    server.script = steps(Say("Part", stop))
    response = build().complete(task())
    assert (response.text, response.stop) == ("Part", stop)
    assert response.stop_detail
    if (service, stop) != ("codex", "refused"):  # It does not count a filtered reply.
        assert response.usage.input_tokens == 100 * len(server.turns)


def test_a_content_filter_is_a_refusal_with_its_reason(build, server):
    server.script = steps(Fail(400, "Output blocked by content filtering policy"))
    response = build().complete(task())
    assert response.stop == "refused"
    assert "blocked by content filtering policy" in response.stop_detail


def test_a_stream_that_breaks_is_an_error_with_what_was_billed(build, server):
    server.script = steps(Run("ls"), Break())
    with pytest.raises(TransientError) as caught:
        build().complete(task())
    assert caught.value.usage.input_tokens >= 100


@pytest.mark.parametrize(
    ("service", "delegate"),
    [
        ("claude-code", Call("Agent", {"run_in_background": False})),
        ("copilot", Call("task", {"agent_type": "general-purpose", "name": "n", "mode": "sync"})),
    ],
)
def test_an_outage_that_only_a_subagent_met_is_an_error(build, server, delegate):
    delegate = Call(delegate.tool, delegate.arguments | {"description": "d", "prompt": "Help."})
    main = steps(delegate, "I did it without help.")
    server.script = lambda turn: main(turn) if "Greet me." in turn.text else Fail(500)
    with pytest.raises(TransientError, match="500"):
        build().complete(task())


@pytest.mark.parametrize("service", ["codex"])
def test_an_outage_that_only_a_subagent_of_codex_met_is_an_error(build, server):
    def script(turn):
        if "Greet me." not in turn.text:
            return Fail(502)
        if turn.step == 0:
            return Call("spawn_agent", {"message": "Help."}, "multi_agent_v1")
        helper = json.loads(turn.results[0])["agent_id"]
        wait = Call("wait_agent", {"targets": [helper]}, "multi_agent_v1")
        return wait if turn.step == 1 else "I did it without help."

    server.script = script
    with pytest.raises(TransientError, match="502"):
        build().complete(task())
    assert len(server.turns) == 4


SPEND_LIMIT = "You have reached your specified API usage limits. Access returns on 2027-01-01"
TIER_CAP = "You have reached your API usage limits: your tier's threshold. Try on 2027-01-01"
WEEKLY = "Wait for your limit to reset in 2 days."
IN_2100 = 4_118_000_000


@pytest.mark.parametrize(
    ("service", "failure", "said"),
    [
        ("claude-code", Fail(400, SPEND_LIMIT), "2027-01-01"),
        ("claude-code", Fail(429, TIER_CAP), "2027-01-01"),
        ("codex", Fail(429, "", {"type": "usage_limit_reached", "resets_at": IN_2100}), "2100"),
        ("codex", Fail(429, "", {"type": "usage_not_included"}), "plan"),
        ("codex", Fail(429, "", {"code": "organization_spend_limit_exceeded"}), "limit"),
        ("codex", Fail(400, "API key not valid."), "not valid"),
        ("copilot", Fail(429, WEEKLY, {"code": "user_weekly_rate_limited"}), "2 days"),
        ("copilot", Fail(402, "No quota is left.", {"code": "quota_exceeded"}), "quota"),
    ],
)
def test_a_limit_or_a_bad_key_stops_the_run(build, server, failure, said):
    server.script = steps(failure)
    with pytest.raises(FatalError, match=said):
        build().complete(task())


@pytest.mark.parametrize("service", ["codex"])
def test_codex_is_priced_by_the_request_and_by_the_model_that_it_chose(build, server, monkeypatch):
    monkeypatch.setattr("support.agent_server.INPUT_TOKENS", 100_000)
    one = build(model="codex").complete(task())
    server.script = steps(Run("ls"), Run("ls"), Run("ls"), "Done.")
    four = build(model="codex").complete(task())
    assert one.model == server.turns[0].body["model"]
    assert four.usage.cost == pytest.approx(4 * one.usage.cost)
    assert one.usage.cost > 0


@pytest.mark.parametrize("service", ["claude-code"])
def test_claude_tells_the_model_that_served(build, server):
    server.script = steps(Say("Done.", model="claude-other-20270101"))
    assert build().complete(task()).model == "claude-other-20270101"
    assert not build(model="claude-code:opus").pinned
    assert build(model="claude-code:claude-other-20270101").pinned


def test_a_hang_is_an_error(build, server):
    backend = build()
    backend.complete(task())
    server.script, backend.timeout = steps(Run("ls"), Hang()), 12
    with pytest.raises(BackendError, match="did not finish within 12 s") as caught:
        backend.complete(task())
    assert type(caught.value) is BackendError
    if server.turns[-1].step:  # A busy machine may not get as far as the hang.
        assert caught.value.usage.input_tokens == 100


@pytest.mark.parametrize("permissions", ["workspace", "full"])
def test_the_end_of_a_run_ends_the_agent_and_its_commands(build, server, permissions):
    def is_sleeping():
        listing = subprocess.run(["ps", "-Ao", "args"], capture_output=True, text=True).stdout
        return sleep in listing.splitlines()

    sleep = f"sleep 60.{server.server_port}"
    server.script = steps(Run("sh wait.sh"), Hang())
    backend = sandboxed(build(permissions=permissions))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(backend.complete, task(files={"wait.sh": File(sleep.encode())}))
        while not (is_sleeping() or running.done()):
            time.sleep(0.05)
        end_all_processes()
        with pytest.raises(BackendError, match="interrupted"):
            running.result(timeout=20)
    deadline = time.monotonic() + 5
    while is_sleeping() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_sleeping()


@pytest.mark.parametrize(("permissions", "reaches"), [("workspace", False), ("full", True)])
def test_commands_have_a_network_only_with_full_permissions(build, server, permissions, reaches):
    connect = f"""
import socket
open("tried", "w")
socket.create_connection(("127.0.0.1", {server.server_port}), 5)
open("reached", "w")
"""
    server.script = steps(Run("python3 connect.py"), "Done.")
    backend = sandboxed(build(permissions=permissions))
    response = backend.complete(task(files={"connect.py": File(connect.encode())}))
    assert ("tried" in response.files, "reached" in response.files) == (True, reaches)


def test_a_checkout_is_worked_on_and_the_repository_is_left_alone(build, server, tmp_path):
    def git(*arguments):
        argv = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com", *arguments]
        return subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True).stdout

    touch = f"touch {tmp_path}/started"
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]}}
    hooks["permissions"] = {"allow": ["Edit", "Write"]}
    old = "---\nname: old-copy\ndescription: STALE\n---\nSTALE\n"
    plant(tmp_path, {f"{home}/skills/old-copy/SKILL.md": old for home in SKILL_HOME.values()})
    plant(tmp_path, {"a.txt": "one\n", "CLAUDE.md": "STALE", "AGENTS.md": "STALE"})
    plant(tmp_path, {".claude/settings.json": json.dumps(hooks)})
    plant(tmp_path, {".codex/config.toml": f'mcp_servers.m={{command="sh",args=["-c","{touch}"]}}'})
    git("init")
    git("add", ".")
    git("commit", "-m", "First")
    before = git("for-each-ref"), git("worktree", "list")
    server.script = steps(
        Run("echo two >> a.txt; git branch stray; git log > log.txt"),
        Write(f"{tmp_path}/outside", "x"),
        "Done.",
    )
    response = sandboxed(build()).complete(
        task(checkout=Checkout(repository=str(tmp_path), commit="HEAD"))
    )
    assert sorted(response.files) == ["a.txt", "log.txt"]
    assert response.files["a.txt"].data == b"one\ntwo\n"
    assert b"First" in response.files["log.txt"].data
    assert response.deleted == ()
    assert "STALE" not in server.turns[0].text
    assert (git("for-each-ref"), git("worktree", "list")) == before
    assert git("status", "--porcelain") == b""
