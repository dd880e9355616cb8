"""What pytest itself prints of a case holds no secret, and commands no terminal or CI runner."""

import pytest

from support.planted_secrets import NOISE, SECRETS

KEY = SECRETS["anthropic"][0] + 2 * NOISE
TEST = """
import pytest

@pytest.fixture
def reply(agent, case):
    return agent(case.task)

@pytest.mark.skill("triage")
def test_it(reply):
    assert "billing" in reply.text
"""


def missed(project, as_test, name="c1"):
    grader = {"type": "exact", "expect": "billing"}
    project.suite(cases=[{"id": name, "task": "Hello", "grader": grader}])
    if as_test:
        project.write("test_it.py", TEST)
    result = project.run("--skillopt", "-v", "--showlocals")
    assert result.ret
    return result.stdout.str()


@pytest.mark.parametrize("as_test", [False, True])
@pytest.mark.parametrize("name", ["a ##[error]b", "a\x1b[2Jb", KEY])
def test_an_id_is_only_text(project, as_test, name):
    output = missed(project, as_test, name)
    assert not [text for text in ("##[", "\x1b", NOISE) if text in output]


@pytest.mark.parametrize("as_test", [False, True])
@pytest.mark.parametrize("words_after", [0, 10, 220])
def test_shortening_a_reply_leaves_no_half_of_a_key(project, as_test, words_after):
    project.model = lambda request: f"{'word ' * 800}{KEY}{' word' * words_after}"
    output = missed(project, as_test)
    assert NOISE[-12:] not in output + project.out("report.json").read_text()
