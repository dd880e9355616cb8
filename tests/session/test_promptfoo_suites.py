"""A promptfoo config as a suite: its prompt is what is tested, gated and trained."""

import json
import re

import pytest
import yaml

from pytest_skillopt import Response, evaluate
from skillopt_graders import Usage
from support.fronts import skillopt as skillopt
from support.project import SEED, TOPICS, rule, topic_cases, topic_model

PROMPT = "Name the queue for: {{message}}\n"
RULES = "\n".join(map(rule, TOPICS))


def write_config(project, prompt="file://prompt.txt", folder="triage", number=8, **keys):
    tests = [
        {
            "description": c["id"],
            "vars": {"message": c["task"]},
            "assert": [{"type": "equals", "value": TOPICS[c["task_type"]]}],
        }
        for c in topic_cases(number)
    ]
    project.write(f"{folder}/cases.yaml", yaml.safe_dump(tests))
    config = {"providers": ["ollama:phi"], "prompts": [prompt], "tests": "file://cases.yaml"}
    project.write(f"{folder}/promptfooconfig.yaml", yaml.safe_dump(config | keys))


@pytest.fixture(autouse=True)
def _model(project):
    def answer(request):
        if request.purpose != "target":
            return topic_model(request)
        topic = re.search(r"about (\w+)", request.prompt)[1]
        return TOPICS[topic] if rule(topic) in request.system + request.prompt else "unknown"

    project.model = answer


def test_the_filled_prompt_is_the_one_message_and_no_provider_is_called(project):
    write_config(project, number=1)
    project.write("triage/prompt.txt", PROMPT + RULES)
    result = project.run("--skillopt", "triage")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*providers*not used (ollama:phi)*"])
    wanted = f"Name the queue for: message 00 about refund\n{RULES}"
    assert [(each.system, each.prompt) for each in project.requests] == [("", wanted)]


def test_a_key_at_hand_does_not_choose_the_target(project, skillopt, monkeypatch):
    write_config(project, PROMPT)
    project.settings()
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    result = skillopt("test", "triage", "--dry-run")
    assert (result.ret, "no target is named" in str(result.outlines + result.errlines)) == (2, True)


def test_a_case_with_a_javascript_assertion_is_never_sent_or_scored(project, skillopt):
    write_config(project, PROMPT + RULES, defaultTest={"assert": [{"type": "javascript"}]})
    result = skillopt("test", "triage")
    assert (result.ret != 0, project.requests) == (True, [])
    assert "'javascript' is not run" in str(result.outlines + result.errlines)


def test_the_judge_sees_the_values_and_not_the_prompt(project, skillopt):
    checks = {"assert": [{"type": "llm-rubric", "value": "Is kind"}]}
    write_config(project, PROMPT + RULES, number=1, defaultTest=checks)
    verdicts = json.dumps({"verdicts": [{"criterion": 1, "reason": "ok", "passed": True}]})
    project.model = lambda request: "billing" if request.purpose == "target" else verdicts
    assert skillopt("test", "triage").ret == 0
    asked = project.requests[-1].prompt
    assert ("about refund" in asked, "Name the queue" in asked) == (True, False)


def in_a_file(project, rules):
    write_config(project)
    project.write("triage/prompt.txt", PROMPT + rules)


def in_a_renamed_file(project, rules):
    write_config(project, f"file://v{len(rules)}.md")
    project.write(f"triage/v{len(rules)}.md", PROMPT + rules)


def inline(project, rules):
    write_config(project, PROMPT + rules)


def in_a_shared_var(project, rules):
    write_config(project, "{{s}} {{message}}", defaultTest={"vars": {"s": "file://../s.md"}})
    project.write("s.md", f"Route.\n{rules}")


def in_the_skill(project, rules):
    write_config(project, "{{message}}", "triage/evals")
    project.suite(skill=SEED + rules)


def in_the_skill_as_a_var(project, rules):
    values = {"vars": {"s": "file://../SKILL.md"}}
    write_config(project, "{{s}} {{message}}", "triage/evals", defaultTest=values)
    project.suite(skill=SEED + rules)


@pytest.mark.parametrize(
    "write",
    [in_a_file, in_a_renamed_file, inline, in_a_shared_var, in_the_skill, in_the_skill_as_a_var],
)
def test_the_gate_compares_the_prompt_with_the_bases(project, skillopt, write):
    project.traits = {"deterministic": True}
    write(project, RULES)
    for command in ("init", "add .", "commit -m base"):
        project.git(*command.split())
    write(project, "")
    result = skillopt("gate", "--base=main", *project.path.glob("**/promptfooconfig.yaml"))
    assert project.report()["verdict"] == "worse", result.outlines + result.errlines
    assert max(each.all_text.count(RULES) for each in project.requests) == 1


def test_the_gate_follows_a_config_that_moved(project, skillopt):
    project.traits = {"deterministic": True}
    in_a_file(project, RULES)
    project.write("triage/skillopt.yaml", "trials: 1")
    for command in ("init", "add .", "commit -m base", "mv triage routing"):
        project.git(*command.split())
    project.write("routing/prompt.txt", PROMPT)
    skillopt("gate", "--base=main")
    assert project.report("routing")["verdict"] == "worse"


@pytest.mark.parametrize("write", [in_a_file, in_a_shared_var])
@pytest.mark.parametrize(
    "hide", ["rm -f promptfooconfig.yaml", "mv promptfooconfig.yaml x.yaml", "rm skillopt.yaml"]
)
def test_the_gate_runs_the_bases_tests_if_the_change_hides_them(project, skillopt, write, hide):
    project.traits = {"deterministic": True}
    write(project, RULES)
    project.write("triage/skillopt.yaml", "trials: 1")
    for command in ("init", "add .", "commit -m base"):
        project.git(*command.split())
    write(project, "")
    project.git("-C", "triage", *hide.split())
    result = skillopt("gate", "--base=main")
    assert project.report()["verdict"] == "worse", result.outlines + result.errlines


@pytest.mark.parametrize("folder", [".", "other", "triage", "triage/evals"])
def test_a_config_that_is_only_found_is_left_alone(project, skillopt, folder):
    project.model, project.traits = topic_model, {"deterministic": True}
    project.suite(skill=SEED + RULES, cases=topic_cases(2))
    write_config(project, 7, folder)  # It would be refused.
    for command in ("init", "add .", "commit -m base"):
        project.git(*command.split())
    project.write("ci.yml", "run: skillopt gate")
    for result in (project.run("--skillopt"), skillopt("test"), skillopt("gate", "--base=main")):
        assert result.ret == 0, result.outlines + result.errlines
        result.stdout.fnmatch_lines(["*unless it is named: `skillopt test *promptfooconfig.yaml`."])
    assert skillopt("test", "triage").ret == 0
    assert [len(project.report()["cases"]), project.requests] == [2, []]
    assert skillopt("test", f"{folder}/promptfooconfig.yaml").ret == 2


@pytest.mark.parametrize(
    ("kind", "threshold", "usage", "ret"),
    [
        ("latency", 1500, None, 0),
        ("latency", 1499, None, 1),
        ("not-latency", 1499, None, 0),
        ("cost", 0.002, Usage(cost=0.002), 0),
        ("cost", 0.001, Usage(cost=0.002), 1),
        ("cost", 0.002, None, "the cost of the target's reply is unknown"),
    ],
)
def test_latency_and_cost_come_from_the_stored_call(project, skillopt, kind, threshold, usage, ret):
    checks = {"assert": [{"type": kind, "threshold": threshold}]}
    write_config(project, PROMPT, number=1, defaultTest=checks)
    project.traits = {"paid": True, "reports_cost": True}
    project.model = lambda request: Response("billing", seconds=1.5, usage=usage)
    for calls in (1, 0):
        result = skillopt("test", "triage")
        assert len(project.requests) == calls
        if isinstance(ret, str):
            assert (result.ret != 0, ret in result.stdout.str()) == (True, True)
        else:
            assert result.ret == ret, result.outlines + result.errlines


def test_a_cost_with_no_price_is_refused_before_any_call(project, skillopt):
    write_config(project, PROMPT, defaultTest={"assert": [{"type": "cost", "threshold": 1}]})
    project.traits = {"paid": True}
    result = skillopt("test", "triage")
    assert (project.requests, "give the target a `price" in result.stdout.str()) == ([], True)


def test_the_library_runs_a_named_config_or_its_folder(project):
    config = project.path / "triage" / "promptfooconfig.yaml"
    write_config(project, PROMPT, number=2)
    for named, cases in ((config, None), (config.parent, None), (config.parent, config)):
        assert len(evaluate(named, cases=cases, target=lambda task: "billing").cases) == 2


def test_training_edits_the_prompt_file_and_adopt_writes_it(project, skillopt):
    write_config(project, number=40)
    prompt = project.write("triage/prompt.txt", PROMPT)
    trained = skillopt("train", "triage")
    assert project.report()["verdict"] == "improved", trained.outlines + trained.errlines
    assert prompt.read_text() == PROMPT
    skillopt("audit", "skillopt-out/triage", "--no-model")
    adopted = skillopt("adopt", "skillopt-out/triage")
    assert adopted.ret == 0, adopted.outlines + adopted.errlines
    assert skillopt("test", "triage").ret == 0, prompt.read_text()


@pytest.mark.parametrize(
    ("name", "seed", "edit", "why"),
    [
        ("p.txt", PROMPT, "---\nMore", "parts this file's prompts"),
        ("p.json", json.dumps([{"role": "user", "content": PROMPT}]), "More", "not valid JSON"),
    ],
)
def test_an_edit_may_not_break_the_file_for_promptfoo(project, skillopt, name, seed, edit, why):
    write_config(project, f"file://{name}", number=40)
    project.write(f"triage/{name}", seed)
    edits = json.dumps({"edits": [{"op": "append", "content": edit, "fixes": "c"}]})
    project.model = lambda request: "unknown" if request.purpose == "target" else edits
    skillopt("train", "triage", "--set=epochs=1", "--set=candidates=1")
    assert why in json.dumps(project.report())


def test_an_inline_prompt_is_not_trained(project, skillopt):
    write_config(project, PROMPT, number=40)
    result = skillopt("train", "triage")
    assert (project.requests, "file://" in str(result.outlines + result.errlines)) == ([], True)
