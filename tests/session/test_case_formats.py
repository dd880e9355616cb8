"""Cases that are not JSON, from discovery to the gate."""

import yaml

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
