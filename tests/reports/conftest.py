import pytest

from pytest_skillopt._cli.main import main
from support.project import SEED, TOPICS, rule, topic_cases


@pytest.fixture
def run_mode(project):
    """Run one of the four modes on a suite in which it has something to say."""

    def run(mode, /, cases=None, skill=SEED, **settings):
        project.traits.setdefault("deterministic", True)
        cases = cases or topic_cases(24)
        if mode != "gate":
            project.suite(cases=cases, skill=skill)
            return project.run("--skillopt" if mode == "test" else f"--skillopt-{mode}", **settings)
        rules = [f"{rule(topic)}\n" for topic in TOPICS]
        project.suite(cases=cases, skill=skill + "".join(rules[:3]))
        project.git("init")
        project.git("add", "triage")
        project.git("commit", "-m", "base")
        project.write("triage/SKILL.md", skill + "".join(rules[1:]))
        return project.run("--skillopt-gate", "--skillopt-base=main", **settings)

    return run


@pytest.fixture
def skillopt(capsys):
    """Run the command, and give its exit status and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return run
