"""pytest, the real agents and their files, from a suite to its report. The model is simulated."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.agent_server import KEY, Call, Fail, Load, Run, Write, steps

pytestmark = pytest.mark.slow
claude = pytest.mark.parametrize("service", ["claude-code"])
"""One agent is enough where test_real_agents.py shows that the three behave alike."""

EXAMPLE = Path(__file__).parents[2] / "example_suites" / "csv-summary"
SKILL = "---\nname: greet\ndescription: Writes greetings.\n---\nGreet with Ahoy, in hello.txt.\n"
RULE = "If a column has blank cells, name it under the heading `## Gaps`."


@pytest.fixture
def run(pytester, server, service, monkeypatch):
    target = f"--skillopt-target={server.serve(service, monkeypatch)}"
    return lambda *flags: pytester.runpytest_subprocess(target, "--skillopt-workers=2", *flags)


def write_suite(pytester, *cases):
    suite = pytester.mkdir("greet")
    (suite / "SKILL.md").write_text(SKILL)
    (suite / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))


def file_holds(word):
    grader = {"type": "contains_all", "file": "hello.txt", "expect": word}
    return {"id": word, "task": f"Write greeting {len(word)}.", "grader": grader}


def report(pytester):
    [path] = pytester.path.glob("skillopt-out/*/report.json")
    return json.loads(path.read_text())


@claude
def test_a_written_file_is_graded_and_stored(pytester, server, run):
    write_suite(pytester, file_holds("Ahoy"), file_holds("Goodbye"))
    server.script = lambda turn: (
        Write("hello.txt", "Ahoy\n") if turn.step == 0 and "with Ahoy" in turn.text else "Done."
    )
    for _ in range(2):
        result = run("--skillopt", "greet")
        result.assert_outcomes(passed=1, failed=1)
        result.stdout.fnmatch_lines(["*missing 'Goodbye'*"])
        assert len(server.turns) == 4
    assert not any("Goodbye" in turn.text for turn in server.turns)


@claude
def test_the_agent_decides_in_a_trigger_case(pytester, server, run):
    write_suite(
        pytester,
        {"task": "Greet the crew.", "grader": {"type": "skill_triggered"}},
        {"task": "Add 2 and 2.", "grader": {"type": "skill_triggered", "expect": False}},
    )
    server.script = lambda turn: (
        Load("greet") if turn.step == 0 and "the crew" in turn.text else "Done."
    )
    run("--skillopt", "greet").assert_outcomes(passed=2)


@claude
def test_a_refused_key_is_an_error_and_no_score(pytester, server, run):
    write_suite(pytester, file_holds("Ahoy"))
    server.script = steps(Fail(401, f"refused {KEY}"))
    result = run("--skillopt", "greet")
    assert result.ret != 0
    assert not {"passed", "failed"} & result.parseoutcomes().keys()
    assert "401" in result.stdout.str()
    assert KEY not in result.stdout.str() + result.stderr.str()
    assert report(pytester)["verdict"] == "incomplete"


def test_the_cases_are_hidden_and_pass_env_is_passed(pytester, server, run, monkeypatch):
    write_suite(pytester, file_holds("Goodbye"))
    (pytester.path / "greet/skillopt.yaml").write_text("pass_env: [GREETING]")
    monkeypatch.setenv("GREETING", "Ahoy")
    look = f"cat {pytester.path}/greet/cases.jsonl; printenv GREETING"
    server.script = steps(Write("look.sh", look), Run("sh look.sh"), "Done.")
    run("--skillopt", "greet").assert_outcomes(failed=1)
    assert "Ahoy" in server.turns[-1].results[1]
    assert "Goodbye" not in server.turns[-1].text


@pytest.mark.parametrize("service", ["claude-code", "codex"])
def test_the_agents_own_gateway_and_model_serve_every_role(pytester, server, service, monkeypatch):
    server.serve(service, monkeypatch)
    variables = server.environment(service)
    for name in variables:
        monkeypatch.delenv(name)
    provider = f'name = "g"\nbase_url = "{server.url}/v1"\nexperimental_bearer_token = "{KEY}"'
    name, text = {
        "claude-code": (".claude/settings.json", json.dumps({"model": "mine", "env": variables})),
        "codex": (
            ".codex/config.toml",
            f'model = "mine"\nmodel_provider = "g"\n[model_providers.g]\n{provider}',
        ),
    }[service]
    (Path.home() / name).parent.mkdir()
    (Path.home() / name).write_text(text)
    write_suite(
        pytester, {"task": "Greet me.", "grader": {"type": "rubric", "criteria": ["Warm."]}}
    )
    pytester.runpytest_subprocess("--skillopt", f"--skillopt-target={service}", "greet")
    assert {"Warm." in turn.text for turn in server.turns} == {False, True}
    assert {turn.body["model"] for turn in server.turns} == {"mine"}
    assert all(KEY in str(turn.headers) for turn in server.turns)


def summarize(turn):
    """A model that does what the example's skill says, and an optimizer that knows one rule."""
    if "StructuredOutput" in turn.tools:
        edit = {"op": "append", "target": "", "content": RULE, "why": "No Gaps.", "fixes": ""}
        edit["file"] = "SKILL.md"
        edits = [edit] if "Gaps" in turn.text and RULE not in turn.text else []
        answers = {"patterns": [], "edits": edits, "guidance": "", "notes": "None yet."}
        [schema] = [t["input_schema"] for t in turn.body["tools"] if "Structured" in t["name"]]
        return Call("StructuredOutput", {key: answers[key] for key in schema["properties"]})
    if turn.step == 0:
        folder = re.search(r"`(\S+/csv-summary)`", turn.text)[1]
        data = re.search(r"data/\w+\.csv", turn.text)[0]
        return Run(f"python3 {folder}/scripts/figures.py {data}")
    if turn.step == 1:
        named = re.search(r"Save it as (\S+)\.", turn.text)
        text = f"## Figures\n{turn.results[0]}\n"
        if RULE in turn.text and "blank" in text:
            text += "## Gaps\nSome cells are blank.\n"
        return Write(named[1] if named else "summary.md", text)
    return "The report is written."


@pytest.fixture
def example(pytester, server, build):
    if not build().runs_commands:
        pytest.skip("claude's sandbox needs bwrap and socat")
    server.script = summarize
    return shutil.copytree(EXAMPLE, pytester.path / "csv-summary")


@claude
def test_training_with_claude_as_target_and_optimizer(pytester, example, run):
    result = run("--skillopt-train", "--skillopt-set", "preset=quick", "csv-summary")
    assert result.ret == 0
    scores = report(pytester)["scores"]
    assert 0 < scores["seed"]["test"] < scores["best"]["test"] == 1
    [best] = pytester.path.glob("skillopt-out/*/best_skill.md")
    assert RULE in best.read_text()
    assert (example / "SKILL.md").read_text() == (EXAMPLE / "SKILL.md").read_text()


def greet_by_script(turn):
    """A model that says what the script prints, and an optimizer that reads its error."""
    if "StructuredOutput" in turn.tools:
        edit = {"why": "A typo.", "file": "scripts/greet.py", "op": "replace", "fixes": ""}
        edits = [edit | {"target": "prnt", "content": "print"}] * ("NameError" in turn.text)
        return Call("StructuredOutput", {"patterns": [], "edits": edits})
    if turn.step == 0:
        return Run("python3 .claude/skills/greet/scripts/greet.py")
    return turn.results[0]


@claude
def test_a_script_is_trained_in_the_sandbox_and_never_outside_it(pytester, example, server, run):
    grader = {"type": "exact", "expect": "Ahoy"}
    write_suite(pytester, *({"task": f"Greet guest {n}.", "grader": grader} for n in range(2)))
    (pytester.path / "greet/scripts").mkdir()
    (pytester.path / "greet/scripts/greet.py").write_text("prnt('Ahoy')\n")
    settings = pytester.path / "greet/skillopt.yaml"
    settings.write_text("{train_files: scripts, preset: quick}")
    server.script = greet_by_script
    flags = ["--skillopt-set", "target={model: claude-code, permissions: full}"]
    refused = pytester.runpytest_subprocess("--skillopt-train", *flags, "greet")
    assert ("only in an agent's sandbox" in refused.stdout.str(), server.turns) == (True, [])

    settings.write_text("{train_files: scripts, preset: quick, deterministic: true}")
    assert run("--skillopt-train", "greet").ret == 0
    best = pytester.path / "skillopt-out/greet/best_skill/scripts/greet.py"
    assert best.read_text() == "print('Ahoy')\n"
