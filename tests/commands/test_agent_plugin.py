"""The plugin for coding agents. Its recipes run for real, and its models are simulated."""

import json
import re
import shlex
import shutil
import subprocess
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest

from pytest_skillopt._cli.main import _parser
from support.agent_server import PROGRAMS, AgentServer, Load, steps
from support.fronts import skillopt as skillopt

CHECKOUT = Path(__file__).parents[2]
PLUGIN = CHECKOUT / "agent_plugin"
SUITE = PLUGIN / "skills/skillopt"
SKILL = (SUITE / "SKILL.md").read_text()
COMMAND = (PLUGIN / "commands/skillopt-sleep.md").read_text()
DESCRIPTION = re.search("description: (.{60})", SKILL)[1]
RULE = 'Start every commit message with "SHOP: ".'


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_the_plugin_has_the_packages_version(agent):
    """Codex's own manifest turns the hooks off: it would ask the user to review them."""
    manifest = json.loads((PLUGIN / f".{agent}-plugin/plugin.json").read_text())
    assert manifest["version"] == version("pytest-skillopt")


def test_every_command_that_it_names_is_real():
    lines = re.findall(r"(?m)(?:^|`)skillopt (\w[^`\n]*)", SKILL + COMMAND)
    assert len(lines) > 8
    for line in set(lines) - {"sleep"}:
        _, others = _parser().parse_known_args(shlex.split(line))
        assert others in ([], ["DIR"]), line


def test_every_flag_that_it_names_is_real(skillopt):
    def flags_of(*commands):
        helps = [skillopt(*command.split(), "--help").stdout.str() for command in commands]
        return set(re.findall(r"--\w[\w-]*", "".join(helps)))

    named = [set(re.findall(r"--\w[\w-]*", text)) for text in (SKILL, COMMAND)]
    assert named[0] <= flags_of("", "init", "train", "audit", "adopt")
    assert named[1] <= flags_of("sleep adopt", "sleep schedule")


def test_the_skill_passes_its_own_audit(project, skillopt):
    shutil.copytree(SUITE, project.path / "skillopt")
    result = skillopt("audit", "skillopt", "--no-model")
    assert result.ret == 0
    result.stdout.no_re_match_line(r"\W*(WARN|FAIL)")


def test_a_single_task_trains_by_handoff(project, skillopt):
    project.suite("commits", skill="---\nname: commits\ndescription: Commits.\n---\nBe brief.\n")
    project.write("commits/cases.jsonl", re.search(r"(?s)```jsonl\n(.*?)```", SKILL)[1])
    project.model = lambda request: "SHOP: Change it" if RULE in request.system else "Change it"

    assert skillopt("probe", "commits").ret == 0
    assert project.report("commits")["verdict"] == "too_few_cases"
    answer = {"edits": [{"op": "append", "content": RULE}], "guidance": "", "notes": ""}
    requests = []
    while (result := skillopt("train", "commits", "--optimizer", "handoff")).ret == 1:
        named = set(re.findall(r"\S+\.request\.md", result.stdout.str()))
        assert named - set(requests)
        for name in named:
            requests.append(name)
            Path(name.replace(".request.", ".answer.")).write_text(json.dumps(answer))

    report = project.report("commits")
    assert (result.ret, report["verdict"]) == (0, "unconfirmed")
    assert report["splits"] == {"train": ["attempt"], "selection": ["acceptance"], "test": []}
    shown = "".join(Path(name).read_text() for name in requests)
    assert "mailer" in shown
    assert "cart's total" not in shown
    assert skillopt("audit", "skillopt-out/commits", "--no-model").ret == 0
    assert skillopt("adopt", "skillopt-out/commits").ret == 0
    assert RULE in (project.path / "commits/SKILL.md").read_text()


def test_its_suite_collects_and_an_empty_reply_passes_nothing(project, skillopt):
    def model(request):
        """Says nothing as target, and as judge finds no criterion met."""
        numbers = re.findall(r"(?m)^(\d)\. ", request.prompt)
        verdicts = [{"criterion": int(n), "reason": "Empty.", "passed": False} for n in numbers]
        return "" if request.purpose == "target" else json.dumps({"verdicts": verdicts})

    shutil.copytree(SUITE, project.path / "skillopt")
    skillopt("test", "--collect-only").stdout.fnmatch_lines(["*32 tests collected*"])
    project.model = model
    skillopt("test", "--set", "exclude=trigger-*").assert_outcomes(failed=18)


@pytest.fixture
def server():
    with AgentServer() as server:
        yield server


@pytest.mark.slow
def test_its_suite_runs_on_a_real_agent(project, skillopt, server, monkeypatch):
    shutil.copytree(SUITE, project.path / "skillopt")
    target = server.serve("claude-code", monkeypatch)
    triggers = json.loads((SUITE / "evals/trigger-evals.json").read_text())
    wanted = [each["query"] for each in triggers if each["should_trigger"]]

    def script(turn):
        if any(query in turn.text for query in wanted):
            return steps(Load("skillopt"), "Which skill?")(turn)
        return "skillopt init skills/invoices/SKILL.md" if "Stay passive" in turn.text else "Done."

    server.script = script
    chosen = "first-cases or (trigger and not cases)"
    result = skillopt("test", "--target", target, "--workers", 2, "-k", chosen)
    result.assert_outcomes(passed=len(triggers) + 1)


def run(command):
    done = subprocess.run(
        shlex.split(command), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def install(server, tmp_path, monkeypatch):
    """Installs the plugin with the manual's commands, from a copy that has other files too."""
    for name in ".claude-plugin", "agent_plugin", "docs":
        shutil.copytree(CHECKOUT / name, tmp_path / "pytest-skillopt" / name)
    # With plugins on, an agent may look for its vendor's catalog. That must end at our server.
    for name in "HTTPS_PROXY", "https_proxy":
        monkeypatch.setenv(name, server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("COPILOT_AUTO_UPDATE", "false")
    monkeypatch.setenv("COPILOT_MODEL", "simulated-model")
    manual = (CHECKOUT / "docs/from-an-agent.md").read_text()

    def install(service):
        server.serve(service, monkeypatch)
        monkeypatch.chdir(tmp_path)
        add, enable = re.findall(rf"(?m)^{PROGRAMS[service]} plugin .*", manual)
        run(add.replace("$PWD", str(tmp_path)))
        run(enable)
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir(tmp_path / "elsewhere")

    return install


@pytest.mark.slow
def test_claude_code_validates_and_loads_it(install, server):
    install("claude-code")
    for folder in CHECKOUT, PLUGIN:
        run(f"claude plugin validate --strict {shlex.quote(str(folder))}")
    [installed] = Path.home().glob(".claude/plugins/cache/pytest-skillopt/skillopt/*")
    assert not (installed / "docs").exists()

    run("claude -p Hello")
    assert DESCRIPTION in server.turns[-1].text
    assert "skillopt-sleep" not in server.turns[-1].text
    run("claude -p '/skillopt-sleep schedule --hour 4'")
    assert "`skillopt sleep`: schedule --hour 4" in server.turns[-1].text


@pytest.mark.slow
def test_claude_code_runs_the_hook_and_an_editors_session_is_harvested(install, monkeypatch):
    install("claude-code")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=":")  # The hook's command.
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "claude-vscode")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "dummy")  # There, a key needs approval first.
    monkeypatch.setenv("CLAUDE_CODE_SESSIONEND_HOOKS_TIMEOUT_MS", "30000")  # For a busy machine.
    run("claude -p 'Write a commit message'")
    run("claude -p --continue 'No, always end it with a trailer'")
    assert "You corrected 1 request" in run("claude -p --verbose --output-format stream-json Hi")
    assert "> No, always end it with a trailer" in run("skillopt sleep harvest")


@pytest.mark.slow
def test_codex_lists_the_skill(install, server):
    install("codex")
    provider = f'{{name="s",base_url="{server.url}/v1",env_key="OPENAI_API_KEY"}}'
    options = f"-c model_provider=s -c 'model_providers.s={provider}' -c analytics.enabled=false"
    run(f"codex exec --skip-git-repo-check --disable apps --disable remote_plugin {options} Hello")
    assert "skillopt/SKILL.md" in server.turns[-1].text


@pytest.mark.slow
def test_copilot_lists_the_skill(install, server):
    install("copilot")
    run("copilot -p Hello")
    assert DESCRIPTION in server.turns[-1].text
