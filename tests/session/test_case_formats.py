"""Cases that are not JSON, from discovery to the gate."""

import yaml

import pytest_skillopt as skillopt
from support.project import SEED, TOPICS, rule, topic_cases

TRAINED = SEED + "\n".join(map(rule, TOPICS))


def test_yaml_cases_are_collected_and_gated(project):
    project.suite(skill=TRAINED)
    project.write("triage/cases.yaml", yaml.safe_dump(topic_cases(8)))
    project.run("--skillopt", "triage/cases.yaml::c01").assert_outcomes(passed=1)
    for command in ("init", "add .", "commit -m base"):
        project.git(*command.split())
    project.suite(skill=SEED)
    project.write("triage/cases.yaml", yaml.safe_dump(topic_cases(8)[1:]))
    result = project.run("--skillopt-gate", "--skillopt-base=main")
    assert project.report()["verdict"] == "worse"
    assert "c00" in result.stdout.str()


def plugin(project, skill=TRAINED):
    project.suite("skills/triage", skill=skill)
    project.suite("skills/release-notes", skill="# Notes\n")
    loads = "---\ntype: tool_used\ntool: Skill\ninput_match: 'plug:triage|\"triage\"'\n---\n"
    for topic, queue in TOPICS.items():
        project.write(f"evals/{topic}/prompt.md", f"a message about {topic}")
        project.write(f"evals/{topic}/graders/queue.md", f"---\ntype: regex\n---\n{queue}")
        project.write(f"evals/{topic}/graders/loads.md", loads)


def test_a_plugins_cases_go_to_the_skill_that_they_name(project):
    plugin(project)
    project.write("evals/vague/prompt.md", "Hello")
    project.write("evals/vague/graders/kind.md", "---\ntype: llm\n---\nKind")
    project.write("evals/refund/fixture/evals/inner/case.yaml", "graders: []")
    for name in ("task.toml", "instruction.md"):
        project.write(f"harbor/sort/{name}", "")
    scenario = "- {name: S, prompt: a crash, assertions: [{type: output_contains, value: BUGS}]}"
    project.write("tests/team/triage/eval.yaml", f"scenarios:\n{scenario}")
    result = project.run("--skillopt")
    result.assert_outcomes(passed=5)
    result.stdout.fnmatch_lines_random(
        ["*evals: 1 case file not run*evals/SKILL/CASE*", "*harbor: 1 case*Harbor tasks need*"]
    )
    assert "fixture" not in result.stdout.str()
    project.run("--skillopt", "skills/triage").assert_outcomes(passed=5)
    project.run("--skillopt", "evals/login/prompt.md").assert_outcomes(passed=1)
    report = skillopt.evaluate(project.path / "skills/triage", target=lambda request: "bugs")
    assert report.verdict == "failed"


def test_the_gate_reads_a_plugins_cases_as_the_base_had_them(project):
    plugin(project)
    for command in ("init", "add .", "commit -m base"):
        project.git(*command.split())
    project.suite("skills/triage", skill=TRAINED.replace(rule("refund"), ""))
    project.write("evals/refund/graders/queue.md", "---\ntype: regex\n---\n.")
    result = project.run("--skillopt-gate", "--skillopt-base=main")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*refund*its grader was changed*"])


def test_an_agent_is_kept_from_a_cases_graders(project):
    project.traits = {"agentic": True}
    project.suite()
    project.write("triage/.claude-plugin/plugin.json", '{"experimental": {"evals": "qa"}}')
    project.write("triage/qa/one/prompt.md", "a message about refund")
    project.write("triage/qa/one/graders/queue.md", "---\ntype: regex\n---\nunknown")
    project.run("--skillopt").assert_outcomes(passed=1)
    [request] = project.asked()
    assert (list(request.skill.files), request.skill.forced) == (["SKILL.md"], False)
    assert str(project.path / "triage/qa/one") in request.private_paths


def test_a_manifest_may_say_where_the_skill_is(project):
    project.suite(".claude/skills/triage")
    project.write(".claude-plugin/plugin.json", '{"skills": ["./.claude/skills/triage"]}')
    project.write("evals/one/task.md", "a message about refund")
    project.write("evals/one/criteria.json", '{"checklist": [{"description": "Kind"}]}')
    result = project.run("--skillopt")
    result.stdout.fnmatch_lines(["*criteria.json: `checklist.0.max_score` is missing"])
