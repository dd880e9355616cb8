import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pytest_skillopt as skillopt
from pytest_skillopt._api.keywords import SettingKeywords
from pytest_skillopt._suites.settings import Settings
from skillopt_graders import GraderError, Usage, command, exact, rubric
from support.project import SEED, TOPICS, rule, topic_cases, topic_model

TRAINED = SEED + "".join(f"{rule(topic)}\n" for topic in TOPICS)
MET = json.dumps({"verdicts": [{"criterion": 1, "reason": "It does.", "passed": True}]})
JUDGE_PLUGIN = f"""
from pytest_skillopt import Backend, Response

class Judge(Backend):
    def complete(self, request):
        with open("asked.txt", "a") as log:
            log.write(request.prompt)
        return Response({MET!r})

def pytest_skillopt_backends():
    return {{"mine": Judge}}
"""


@pytest.fixture(autouse=True)
def _no_settings(project):
    (project.path / "skillopt.yaml").unlink()


def never(request):
    Path("called").touch()


def calls(report, role="target"):
    return report.to_dict()["usage"][role]["calls"]


def one_case(grader):
    return [{"task": "a refund", "grader": grader}]


def test_a_folder_is_scored_written_and_stored(project, capfd):
    project.suite(cases=topic_cases(4), skill=SEED + rule("refund"))
    report = skillopt.evaluate("triage", target=topic_model)
    assert (report.verdict, calls(report)) == ("failed", 4)
    assert report.to_dict() == project.report()
    assert "1 of 4 cases passed" in str(report)
    printed = capfd.readouterr()
    assert (printed.out, "skillopt-out/triage/report.html" in printed.err) == ("", True)
    again = skillopt.evaluate(Path("triage"), target=topic_model, min_score=0.25, progress=False)
    assert (again.verdict, calls(again), capfd.readouterr().err) == ("passed", 0, "")
    assert calls(skillopt.evaluate("triage", target=topic_model, fresh=True, out="elsewhere")) == 4
    assert (project.path / "elsewhere/triage/report.json").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        {"suite": "triage", "skill": TRAINED},
        {"suite": "triage/cases.jsonl", "skill": {"SKILL.md": TRAINED}},
        {"suite": "triage", "skill": Path("good.txt"), "cases": topic_cases(2)},
        {"skill": Path("good.txt"), "cases": Path("triage/cases.jsonl")},
        {"skill": TRAINED, "cases": "triage/cases.jsonl"},
        {"skill": {"a.md": "Route it.", "b.md": TRAINED}, "cases": tuple(topic_cases(2))},
    ],
)
def test_files_and_values_mix(project, arguments):
    project.suite(cases=topic_cases(2))
    project.write("good.txt", TRAINED)
    report = skillopt.evaluate(**arguments, target=topic_model)
    assert (report.verdict, calls(report)) == ("passed", 2)


def test_a_text_takes_no_files_from_the_current_folder(project):
    project.suite(".")
    project.write("notes.md", "PRIVATE")
    case = one_case(lambda reply: "PRIVATE" not in reply)
    report = skillopt.evaluate(skill="See [it](notes.md).", cases=case, target=lambda r: r.system)
    assert report.verdict == "passed"


def test_a_case_takes_any_kind_of_grader_and_an_error_is_no_score():
    graders = [
        {"type": "all", "graders": [exact("billing"), lambda reply, case: reply == case["queue"]]},
        exact("bugs"),
        lambda reply: 1 / 0,
        lambda reply: None,
    ]
    cases = [{"task": f"t{n}", "queue": "billing", "grader": g} for n, g in enumerate(graders)]
    report = skillopt.evaluate(skill="Route it.", cases=cases, target=lambda _: "billing")
    statuses = [case["status"] for case in report.to_dict()["cases"]]
    assert (report.verdict, statuses) == ("incomplete", ["passed", "failed", "error", "error"])


def test_two_closures_share_no_replies():
    def saying(word):
        return lambda request: word

    runs = [
        skillopt.evaluate(skill="Route it.", cases=one_case(exact("a")), target=saying(word))
        for word in "aba"
    ]
    assert [(run.verdict, calls(run)) for run in runs] == [
        ("passed", 1),
        ("failed", 1),
        ("passed", 0),
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"max_cots": 1}, "did you mean 'max_cost'"),
        ({"case": []}, "did you mean 'cases'"),
        ({"trials": 0}, "trials cannot be 0"),
        ({"suite": "nowhere"}, "no such folder"),
        ({"skill": None}, "`skill` and `cases`"),
        ({"skill": "prompts/router.md"}, r"Path\('prompts/router.md'\)"),
        ({"skill": Path("gone.md")}, "neither a file"),
        ({"skill": {"../up.md": "Route it."}}, "cannot name a prompt"),
        ({"skill": {}}, "no text"),
        ({"cases": []}, "no cases"),
        ({"cases": {"task": "a"}}, "a list of dicts"),
        ({"cases": [*topic_cases(1), "a task"]}, "<cases>:2: 'a task' is not a dict"),
        ({"cases": one_case({"type": "exakt"})}, "did you mean 'exact'"),
        ({"cases": one_case(lambda a, b, c: True)}, r"\(reply, case\)"),
        ({"cases": [*topic_cases(1), *one_case({"type": "skill_triggered"})]}, "as target=claude"),
        ({"cases": one_case(rubric("Is kind", judge="a")), "judge": "b"}, "one judge"),
    ],
)
def test_bad_input_raises_before_any_call(arguments, said):
    usual = {"skill": "Route it.", "cases": topic_cases(2), "target": never}
    with pytest.raises(skillopt.InputError, match=said):
        skillopt.evaluate(**usual | arguments)
    assert not Path("called").exists()


def test_none_does_not_lift_the_projects_cap(project):
    project.settings(max_calls=1)
    cases = topic_cases(4)
    report = skillopt.evaluate(skill=TRAINED, cases=cases, target=topic_model, max_calls=None)
    assert (report.verdict, calls(report)) == ("incomplete", 1)


def test_a_run_with_no_cap_stops_at_ten_dollars():
    def costly(request):
        return skillopt.Response("billing", usage=Usage(cost=3))

    report = skillopt.evaluate(skill="Route it.", cases=topic_cases(12), target=costly, workers=1)
    assert (report.verdict, calls(report) <= 4) == ("incomplete", True)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("triage/test_it.py", "@alias\ndef test_it(agent): ..."),
        ("tests/test_it.py", '@pytest.mark.skill("triage")\ndef test_it(agent): ...'),
        ("conftest.py", 'alias = pytest.mark.skill(path="triage/SKILL.md")'),
    ],
)
def test_a_suite_is_not_scored_without_its_python_tests(project, file, text):
    project.suite(cases=topic_cases(2), skill=TRAINED)
    project.write(file, text)
    with pytest.raises(skillopt.InputError, match=f"{file}: this suite has Python tests"):
        skillopt.evaluate("triage", target=topic_model)
    report = skillopt.evaluate("triage/cases.jsonl", target=topic_model)
    assert report.verdict == "passed"
    assert f"were not run: {file}" in str(report)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("@alias\ndef test_it(agent): ...", True),
        ("@pytest.mark.skill(FOLDER)\ndef test_it(chat): ...", True),
        ('@pytest.mark.skill("other")\ndef test_it(agent): ...', False),
        ("def test_it(): ...", False),
    ],
)
def test_a_python_test_that_may_belong_to_the_suite_is_named(project, text, named):
    project.suite(cases=topic_cases(2), skill=TRAINED)
    project.write("tests/test_it.py", text)
    report = skillopt.evaluate("triage", target=topic_model)
    assert ("were not run: tests/test_it.py" in str(report)) == named


def test_training_in_memory_keeps_its_splits_when_the_list_changes(project):
    def train(cases):
        cases = [{"id": c["id"], "task": c["task"], "grader": c["grader"]} for c in cases]
        return skillopt.train(skill=SEED, cases=cases, target=topic_model, optimizer=topic_model)

    before = set(project.path.iterdir())
    first = train(topic_cases(16))
    assert " goes to " in first.best_skill
    assert first.best_files == {"SKILL.md": first.best_skill}
    old = first.to_dict()["splits"]
    new = train([c for c in topic_cases(32) if c["id"] not in old["test"]]).to_dict()["splits"]
    assert new["test"]
    assert {*old["train"]} <= {*new["train"]}
    assert {*old["selection"]} <= {*new["selection"]}
    assert {p.name for p in set(project.path.iterdir()) - before} == {".skillopt", "skillopt-out"}
    assert len(list(project.path.glob("skillopt-out/triage-*/best_skill.md"))) == 2


def test_probe_and_gate_return_their_verdicts(project):
    project.suite(cases=topic_cases(12), skill=TRAINED)
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "Add the skill")
    project.write("triage/SKILL.md", SEED)
    models = {"target": topic_model, "optimizer": topic_model}
    assert skillopt.gate("triage", base="main", **models).verdict == "worse"
    assert skillopt.probe("triage", **models).verdict == "worth_training"
    with pytest.raises(skillopt.InputError, match="base"):
        skillopt.gate("triage", base="no-such-branch", **models)


def test_async_functions_run_inside_a_running_loop():
    async def target(request):
        await asyncio.sleep(0)
        return "billing"

    async def grader(reply):
        return reply == "billing"

    async def main():
        return skillopt.evaluate(skill="Route it.", cases=one_case(grader), target=target)

    assert asyncio.run(main()).verdict == "passed"


@pytest.mark.posix("needs the command grader")
def test_one_run_does_not_end_anothers_commands(project):
    def evaluate(grader):
        return skillopt.evaluate(skill="Say it.", cases=one_case(grader), target=lambda _: "a")

    os.mkfifo("started")
    waiting = command("echo > started; until [ -e finish ]; do sleep 0.05; done", sandbox=False)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(evaluate, waiting)
        Path("started").read_text()
        assert evaluate(exact("a")).verdict == "passed"
        Path("finish").touch()
        assert slow.result().verdict == "passed"


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_ctrl_c_leaves_an_incomplete_report_and_raises(project, in_a_loop):
    project.suite(cases=topic_cases(4))
    released = threading.Event()

    def interrupting(request):
        signal.raise_signal(signal.SIGINT)
        released.wait(30)

    def evaluate():
        skillopt.evaluate("triage", target=interrupting, workers=1)

    async def main():
        evaluate()

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(main()) if in_a_loop else evaluate()
    released.set()
    assert "interrupted" in json.dumps(project.report()["errors"])
    assert project.report()["verdict"] == "incomplete"


def test_a_rubric_asks_its_own_function():
    async def judge(prompt):
        assert "Is kind" in prompt.prompt
        assert prompt.system in prompt
        return MET

    assert rubric("Is kind", judge=judge)("Thank you").hard == 1
    cases = one_case(rubric("Is kind", judge=judge))
    assert skillopt.evaluate(skill="Be kind.", cases=cases, target=topic_model).verdict == "passed"
    with pytest.raises(GraderError, match="AssertionError"):
        rubric("Is brief", judge=judge).check("Thank you")


def test_a_rubric_asks_a_named_model_through_the_store(project):
    project.write("conftest.py", JUDGE_PLUGIN)
    kind = rubric("Is kind", judge="mine")
    key = "sk-ant-api03-" + "a1B2c3D4" * 11
    assert [kind(f"Your key is {key}").hard for _ in range(2)] == [1, 1]
    asked = Path("asked.txt").read_text()
    assert (asked.count("Is kind"), key in asked) == (1, False)
    report = skillopt.evaluate(skill="Be kind.", cases=one_case(kind), target=topic_model)
    assert (report.verdict, calls(report, "judge")) == ("passed", 1)
    with pytest.raises(GraderError, match="unknown service"):
        rubric("Is kind", judge="mien")("Thank you")


def test_every_setting_is_a_typed_keyword():
    assert {*SettingKeywords.__annotations__, "skill"} == {*Settings.model_fields}


@pytest.mark.slow
def test_neither_package_needs_pytest(project):
    script = f"""
import sys
from skillopt_graders import rubric
rubric("Is kind", judge=lambda prompt: {MET!r}).check("Thank you")
assert "pytest_skillopt" not in sys.modules
import pytest_skillopt
pytest_skillopt.evaluate(skill="Route it.", cases={topic_cases(2)}, target=lambda _: "billing")
assert "_pytest" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], env={}, check=True)


def test_a_paused_training_names_the_request_that_waits(project, capfd):
    project.suite(cases=topic_cases(12), skill=SEED)
    report = skillopt.train("triage", target=topic_model, optimizer="handoff")
    [request] = project.path.glob(".skillopt/handoff/*.request.md")
    printed = capfd.readouterr().err
    assert report.verdict == "incomplete"
    assert "triage: paused" in printed
    assert request.name in printed
