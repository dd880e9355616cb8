"""Skills by targets: can the cheap model with the trained skill replace the dear one?"""

import json

import pytest

import pytest_skillopt
from pytest_skillopt import BackendError, InputError, Response
from skillopt_graders import Usage
from support.fronts import skillopt as skillopt
from support.project import SEED, TOPICS, topic_cases, topic_model
from support.repository import TRAINED, skill_with

CONFTEST = """
from pytest_skillopt import Backend, Response
from skillopt_graders import Usage

TOPICS = {"refund": "billing", "parcel": "shipping", "login": "accounts", "crash": "bugs"}

class Sized(Backend):
    '''The dear model knows every topic, and the cheap one those that its skill names.'''

    def complete(self, request):
        topic, dear = request.prompt.split()[-1], self.spec.name == "dear"
        usage = Usage(input_tokens=100, output_tokens=10, cost=0.01 if dear else 0.001)
        text = TOPICS[topic] if dear or topic in request.system else "unknown"
        return Response(text, usage=usage, seconds=2.0 if dear else 0.5)

def pytest_skillopt_backends():
    return {"sized": Sized}
"""
BOTH = ("--target=sized:cheap", "--target=sized:dear")


@pytest.fixture(autouse=True)
def _models(project):
    project.write("conftest.py", CONFTEST)
    project.write("trained.md", TRAINED)


def cells(report):
    return {(c["target"], c["skill"]): c for c in report["compare"]["cells"]}


def test_the_table_and_the_answer_are_the_same_from_the_store(project, skillopt):
    project.suite(cases=topic_cases(32))
    lines = [
        "Yes: sized:cheap with trained.md can replace sized:dear with the current skill. It scores "
        "1.00 against 1.00 on 32 cases, at 10% of the cost. A loss of up to 9 points could have "
        "gone unseen.",
        "* no skill * current skill * trained.md",
        "sized:cheap * 0.00 * 0.00 * 1.00",
        "  points (95% interval) * -100 (-100 to -8?) * +0 (-6 to +6)",
        "  cost of 1,000 cases * $1.00 * $1.00 * $1.00",
        "  tokens a case * 110 *",
        "  median latency * 0.50 s *",
        "sized:dear * 1.00 * 1.00 * 1.00",
        "  points * reference *",
        "  cost of 1,000 cases * $10.00 *",
    ]
    for calls in (6 * 32, 0):
        result = skillopt("compare", "triage", *BOTH, "--skill=trained.md")
        result.stdout.fnmatch_lines(lines, consecutive=True)
        assert (result.ret, project.report()["usage"]["target"]["calls"]) == (0, calls)
    assert (
        "| **sized:cheap** | **0.00** | **0.00** | **1.00** |"
        in project.out("report.md").read_text()
    )
    assert "can replace the reference" in project.out("report.html").read_text()


@pytest.mark.parametrize(
    ("cases", "topics", "answer"),
    [(8, TOPICS, "These cases cannot tell*up to 32 points*"), (12, ["refund"], "No: *")],
)
def test_it_says_yes_only_on_evidence(project, skillopt, cases, topics, answer):
    project.suite(cases=topic_cases(cases), skill=skill_with(*topics))
    skillopt("compare", "triage", *BOTH).stdout.fnmatch_lines([answer])
    skillopt("compare", "triage", *BOTH, "--set=margin=0.4")
    assert project.report()["summary"].startswith("No" if answer.startswith("No") else "Yes")


def test_equal_passes_do_not_hide_a_loss_of_partial_credit(project, skillopt):
    project.suite(cases=topic_cases(32, grader={"type": "contains_all", "expect": list("abcd")}))
    project.model = lambda request: "a b c" if request.system else "a"
    result = skillopt("compare", "triage")
    result.stdout.fnmatch_lines(["No: *(0.25 against 0.75 with partial credit)*"])


@pytest.mark.parametrize("cases", [4, 12])
def test_a_trained_skill_is_not_scored_on_what_it_was_trained_on(project, skillopt, cases):
    project.suite(cases=topic_cases(cases))
    skillopt("train", "triage", "--out=elsewhere")
    (project.path / "triage/skillopt-splits.txt").unlink()
    held_out = json.loads((project.path / "elsewhere/triage/report.json").read_bytes())["splits"]
    result = skillopt("compare", "triage", *BOTH, "--skill=elsewhere/triage/best_skill")
    scored = {each["case"] for each in project.report()["rollouts"]}
    assert scored == set(held_out["test"] or held_out["train"])
    assert ("they flatter a trained skill" in result.stdout.str()) == (not held_out["test"])


def test_python_tests_are_compared_through_pytest(project, skillopt):
    project.suite()
    project.write(
        "test_triage.py",
        "import pytest\n"
        "@pytest.mark.skill('triage')\n"
        "@pytest.mark.parametrize('number', range(3))\n"
        "def test_refund(agent, number):\n"
        "    assert agent(f'{number} about refund').text == 'billing'\n",
    )
    assert skillopt("compare", *BOTH, "--skill=trained.md").ret == 0
    found = cells(project.report())
    assert [cell["score"] for cell in found.values()] == [0, 0, 1, 1, 1, 1]
    assert found["sized:dear", "no skill"]["latency"] == 2


def test_a_dry_run_prices_each_target(project, skillopt):
    project.suite(cases=topic_cases(10), max_reply_tokens=1000)
    priced = [f"--target={{model: 'fake:{n}', price: {{input: 0, output: {n}}}}}" for n in (10, 90)]
    result = skillopt("compare", "triage", *priced, "--dry-run")
    result.stdout.fnmatch_lines(["*at most 40 target calls; cost about $2.00 *"])
    assert not project.requests


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target=fake", "--target=fake"], "fake is named twice"),
        (["--target=fake", "--target=nowhere"], "nowhere"),
        (["--skill=missing.md"], "missing.md is neither"),
    ],
)
def test_bad_input_is_refused_before_any_call(project, skillopt, flags, cause):
    project.suite(cases=topic_cases(2))
    result = skillopt("compare", "triage", *flags)
    assert (result.ret, project.requests) == (2, [])
    assert cause in result.stdout.str()


def test_an_error_in_one_cell_gives_no_table(project, skillopt):
    def model(request):
        raise BackendError("the service is down")

    project.model = model
    project.suite(cases=topic_cases(2))
    assert skillopt("compare", "triage", "--target=sized:dear", "--target=fake").ret == 1
    assert (project.report()["verdict"], project.report()["compare"]) == ("incomplete", None)


def test_from_python_with_functions_and_texts(project):
    def dear(request):
        return Response(TOPICS[request.prompt.split()[-1]], usage=Usage(input_tokens=9, cost=0.01))

    report = pytest_skillopt.compare(
        cases=topic_cases(32), targets=[dear, topic_model], skills=[SEED, TRAINED], progress=False
    )
    assert report.summary.startswith("Yes: function:topic_model with skill 2 can replace")
    assert report.compare.cell("function:topic_model", "current skill").can_replace == "no"
    with pytest.raises(InputError, match="not a list"):
        pytest_skillopt.compare("triage", targets="fake")
