"""Each summary ends with the command that follows from it, and that command works."""

import shlex

from support.fronts import skillopt as skillopt
from support.project import SEED, TOPICS, rule, topic_cases, topic_model

GOOD = SEED + "\n".join(map(rule, TOPICS)) + "\n"


def advised(result):
    lines = [line for line in result.outlines if line.startswith(("Next: ", "Then: "))]
    return [shlex.split(line)[2:] for line in lines]


def test_the_advice_leads_from_a_probe_to_an_adopted_skill(project, skillopt, monkeypatch):
    folder = project.suite("skills/my triage", cases=topic_cases(24))
    monkeypatch.chdir(project.path / "skills")
    [train] = advised(skillopt("probe"))
    assert train == ["train", "my triage"]
    audit, adopt = advised(skillopt(*train))
    assert (audit[0], adopt[0]) == ("audit", "adopt")
    assert skillopt(*audit, "--no-model").ret == skillopt(*adopt).ret == 0
    assert rule("refund") in (folder / "SKILL.md").read_text()


def test_training_is_advised_with_the_probes_own_flags(project):
    project.suite(cases=topic_cases(24))
    result = project.run("--skillopt-probe", "--skillopt-target", "fake:b", max_calls=500)
    assert advised(result) == [["train", "triage", "--target=fake:b", "--set=max_calls=500"]]


def test_a_lone_prompt_is_trained_on_the_cases_that_it_was_probed_on(project, skillopt):
    (project.suite("data", cases=topic_cases(24)) / "SKILL.md").rename("prompt.md")
    [train] = advised(skillopt("probe", "--skill", "prompt.md", "--cases", "data/cases.jsonl"))
    audit, adopt = advised(skillopt(*train))
    assert skillopt(*audit, "--no-model").ret == skillopt(*adopt).ret == 0
    assert rule("refund") in (project.path / "prompt.md").read_text()


def test_nothing_is_advised_where_there_is_nothing_to_gain(project):
    project.suite(cases=topic_cases(24), skill=GOOD)
    assert advised(project.run("--skillopt-probe")) == []
    assert advised(project.run("--skillopt-train")) == []


def test_a_skill_whose_test_score_fell_is_not_advised_for_adoption(project):
    held_out = {"id": "odd", "task": "odd", "grader": {"type": "exact", "expect": "yes"}}
    cases = [c | {"split": "val" if n < 4 else "train"} for n, c in enumerate(topic_cases(8))]
    project.suite(cases=[*cases, held_out | {"split": "test"}])

    def model(request):
        if request.prompt == "odd":
            return "yes" if request.system == SEED else "no"
        return topic_model(request)

    project.model = model
    assert advised(project.run("--skillopt-train")) == [["audit", "skillopt-out/triage"]]
