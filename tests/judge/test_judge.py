"""The checks of the judge, `skillopt review`, and what the marks do."""

import io
import json
import re

import pytest

from pytest_skillopt import BackendError, Response
from pytest_skillopt._core.files import File
from pytest_skillopt._modes.judge_check import is_prohibition
from support.fronts import skillopt  # noqa: F401
from support.project import SEED
from support.repository import branch_off, commit, gate

SIGNS, POLITE, LAX, BAN, MOODY = CRITERIA = (
    "Signs the note",
    "Says hello",
    "Is professional",
    "Does not promise money",
    "Reads well",
)
SIGNING = SEED + "- Sign it.\n"
MARKS = "triage/skillopt-marks.jsonl"
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
JUDGES = """
import json, re
from pytest_skillopt import Backend, Response

class Agreeable(Backend):
    def complete(self, request):
        listed = re.findall(r"(?m)^(\\d+)\\. ", request.prompt.partition("<criteria-")[2])
        verdicts = [{"criterion": int(n), "reason": "Yes.", "passed": True} for n in listed]
        return Response(json.dumps({"verdicts": verdicts}))

def pytest_skillopt_backends():
    return {"agreeable": Agreeable}
"""


def block(request, name):
    return re.search(rf"(?s)<{name}-\w+>\n(.*?)\n</{name}-", request.prompt)[1]


def model(request):
    if request.purpose == "target":
        return f"Hello, on {request.prompt}." + " Yours, Bot" * ("Sign it" in request.system)
    if request.purpose != "judge":
        edits = [{"op": "append", "content": "- Sign it."}]
        return json.dumps({"edits": edits, "guidance": "", "notes": ""})
    reply, verdicts = block(request, "reply"), []
    met = {SIGNS: "Yours" in reply, POLITE: "Hello" in reply, MOODY: reply and request.trial % 2}
    for number, line in enumerate(block(request, "criteria").splitlines(), 1):
        passed = bool(met.get(criterion := line.partition(". ")[2], True))
        verdicts.append({"criterion": number, "reason": f"Why: {criterion}.", "passed": passed})
    return json.dumps({"verdicts": verdicts})


def suite(project, number=2, criteria=CRITERIA, skill=SIGNING, **settings):
    project.model = model
    grader = {"type": "rubric", "criteria": list(criteria)}
    cases = [{"id": f"c{n:02}", "task": f"note {n:02}", "grader": grader} for n in range(number)]
    return project.suite(cases=cases, skill=skill, **settings)


def named(report, kind):
    return {finding["criterion"] for finding in report["judge"][kind]}


def marks(project):
    lines = map(json.loads, (project.path / MARKS).read_text(encoding="utf-8").splitlines())
    return [line for line in lines if "criterion" in line]


@pytest.fixture
def review(skillopt, monkeypatch):  # noqa: F811
    def run(keys, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{key}\n" for key in keys)))
        return skillopt("review", "triage", *arguments)

    return run


def test_training_checks_the_judge_first_and_leaves_the_test_split_shut(project):
    suite(project, 12, skill=SEED, judge_checks=3, epochs=1, metric="soft")
    dry = project.run("--skillopt-train", "--skillopt-dry-run")
    dry.stdout.fnmatch_lines(["*judge check: 3 cases*3 runs with no skill and 12 judge calls"])
    result, report = project.run("--skillopt-train"), project.report()
    assert named(report, "pass_empty") == {LAX}
    assert named(report, "prohibitions") == {BAN}
    assert named(report, "inconsistent") == {MOODY}
    assert named(report, "pass_without_skill") == {POLITE, LAX, BAN}
    result.stdout.fnmatch_lines(["*checked on 3 of *", f"*passes an empty reply: {LAX} (c*"])
    before = project.requests[: project.requests.index(project.asked("reflect")[0])]
    held_out = [f"note {name[1:]}" for name in report["splits"]["test"]]
    assert held_out
    assert not [r for r in before if any(task in r.prompt for task in held_out)]
    seen = report["judge"]["judged_cases"]
    assert len(before) == 2 * seen + 3 + 9  # With no skill the replies are the seed's, so judged.
    assert {r["version"] for r in report["rollouts"]} <= {v["id"] for v in report["versions"]}
    project.run("--skillopt-train")
    assert not project.requests


def test_a_gate_checks_only_what_a_change_reaches_and_the_estimate_covers_it(project):
    suite(project, criteria=[SIGNS, LAX])
    branch_off(project)
    assert gate(project)[1]["verdict"] == "unchanged"
    assert not project.requests
    suite(project, 3, criteria=[SIGNS, LAX])
    dry = project.run("--skillopt-gate", "--skillopt-dry-run")
    dry.stdout.fnmatch_lines(["*at most 2 target calls, 10 judge calls*"])
    result, report = gate(project, max_calls=3)
    assert (result.ret, report["judge"]) == (0, None)
    assert "The budget left no room to check the judge." in report["notes"]
    assert gate(project, judge_checks=0)[1]["judge"] is None
    assert gate(project)[1]["judge"]["checked"] == ["c02"]


def test_a_failed_check_is_an_error(project):
    def down_for_repeats(request):
        if request.trial > 1000:
            raise BackendError("down")
        return model(request)

    branch_off(project)
    suite(project, 1, retries=0)
    project.model = down_for_repeats
    result, report = gate(project)
    assert (result.ret, report["verdict"], report["judge"]) == (1, "incomplete", None)


@pytest.mark.parametrize(
    ("criterion", "forbids"),
    [
        ("The reply doesn't mention a rival", True),
        ("Promises no money", True),
        ("Is under 100 words", True),
        ("Avoids jargon", True),
        ("Explains why the loop does not end", False),
        ("Uses pnpm, not npm", False),
        ("Gives the fix without jargon", False),
        ("Recommends a no-code tool", False),
    ],
)
def test_prohibitions_are_told_by_their_first_clause(criterion, forbids):
    assert is_prohibition(criterion) == forbids


def test_reasons_for_passed_criteria_are_shown_for_python_tests_too(project, skillopt):  # noqa: F811
    suite(project, 1, [SIGNS])
    test = "def test_it(agent, graders):\n    graders.rubric('Says hello').check(agent('Hi'))"
    project.write("test_it.py", f"import pytest\n@pytest.mark.skill('triage')\n{test}")
    project.run("--skillopt").assert_outcomes(passed=2)
    reasons = {v["reason"] for r in project.report()["rollouts"] for v in r["verdicts"]}
    assert reasons == {f"Why: {SIGNS}.", f"Why: {POLITE}."}
    assert f"Why: {POLITE}." in project.out("report.html").read_text(encoding="utf-8")
    shown = skillopt("show", "skillopt-out/triage", "--case=c00", "--out=shown")
    shown.stdout.fnmatch_lines([f"met: {SIGNS}", f"*reason: Why: {SIGNS}."])


def test_review_shows_doubtful_verdicts_first_and_goes_on_later(project, review):
    branch_off(project)
    suite(project, 6)
    gate(project)
    assert not review("y", "--dry-run").stdout.str().count("criterion:")
    first = review("nbyq", "--sample=8")
    first.stdout.fnmatch_lines(
        [f"criterion: {MOODY}", "doubtful: *both verdicts", f"criterion: {LAX}", "*none yet*"]
    )
    assert [(m["criterion"], m["passed"], m["picked"]) for m in marks(project)] == [
        (MOODY, False, "doubtful")
    ]
    later = review("?" + "y" * 8, "--sample=8")
    assert "--- 1 of" not in later.stdout.str()
    later.stdout.fnmatch_lines(["  picked at random: 4 of 4, 100% (95% interval 51% to 100%)"])
    review("", "--sample=8").stdout.fnmatch_lines(["*: 0 to mark.", "*add --sample 16."])
    assert not project.requests


def test_a_mark_overrules_any_judge_on_that_reply_and_criterion_alone(project, review):
    suite(project, 2, [SIGNS], SEED)
    project.write("conftest.py", JUDGES)
    project.run("--skillopt").assert_outcomes(failed=2)
    review("ny")
    project.run("--skillopt").assert_outcomes(passed=1, failed=1)
    assert not project.requests
    assert project.report()["judge"]["overruled"] == 1
    assert project.report()["judge"]["agreement"]["agreed"] == 1
    project.run("--skillopt", judge="agreeable").assert_outcomes(passed=1, failed=1)
    suite(project, 2, [SIGNS + "!", SIGNS], SEED)
    project.run("--skillopt").assert_outcomes(passed=1, failed=1)
    project.model = lambda request: "Bye" if request.purpose == "target" else model(request)
    project.run("--skillopt", revision="2").assert_outcomes(failed=2)


def test_an_agents_files_are_part_of_its_reply_and_stored_marks_stay_valid(project):
    def agent(request):
        if request.purpose != "target":
            return model(request)
        is_seed = request.skill and request.skill.files["SKILL.md"].text == SEED
        return Response("Hello", files={"note.txt": File(b"One" if is_seed else b"Two")})

    project.traits = {"agentic": True}
    project.write("triage/evals/in.txt", "The input.")
    grader = {"type": "rubric", "criteria": [SIGNS]}
    case = {"id": "a", "task": "Write", "files": {"in.txt": "evals/in.txt"}, "grader": grader}
    project.suite(cases=[case])
    mark = {"reply": "ed6d8bae5b07cab6", "case": "a", "criterion": SIGNS, "passed": True}
    project.write(MARKS, json.dumps(mark | {"judge": "j", "judged": False, "picked": "random"}))
    project.model = agent
    branch_off(project)
    project.write("triage/SKILL.md", SIGNING)
    gate(project, deterministic=True)
    assert project.report()["verdict"] == "worse"
    [empty] = [each.prompt for each in project.asked("judge") if not block(each, "reply")]
    assert "The input." in empty
    assert "note.txt" not in empty


def test_judges_are_compared_from_the_marks_file_alone(project, review):
    suite(project, 8, [SIGNS], SEED)
    project.write("conftest.py", JUDGES)
    project.model = lambda r: f"Use {TOKEN}" if r.purpose == "target" else model(r)
    project.run("--skillopt")
    assert TOKEN not in review("y" * 8).stdout.str()
    assert TOKEN not in (project.path / MARKS).read_text(encoding="utf-8")
    for folder in (".skillopt", "skillopt-out"):
        (project.path / folder).rename(project.path / f"gone{folder}")
    judges = ("--judge=fake", "--judge=agreeable")
    review("", *judges, "--dry-run").stdout.fnmatch_lines(["fake: 8 calls*", "A dry run*"])
    assert not project.requests
    assert review("", *judges, "--set=max_calls=3").ret == 1
    review("", *judges).stdout.fnmatch_lines(
        [
            "How often fake agrees*",
            "  picked at random: 8 of 8*",
            "How often agreeable agrees*",
            "  picked at random: 0 of 8, 0% (95% interval 0% to 32%)",
            "  against fake: -100 points*, worse",
        ]
    )
    assert len(project.requests) == 5


def test_marked_replies_reach_neither_the_optimizer_nor_the_target(project, review):
    skill = SEED + "See [the marks](skillopt-marks.jsonl).\n"
    suite(project, 12, [SIGNS], skill, epochs=1, train_files="**")
    project.run("--skillopt")
    review("y" * 12)
    project.run("--skillopt-train", revision="2")
    splits = project.report()["splits"]
    told = "\n".join(r.all_text for r in project.requests if r.purpose not in ("target", "judge"))
    assert f"Hello, on note {splits['train'][0][1:]}" in told
    assert not [name for name in splits["test"] + splits["selection"] if f"note {name[1:]}" in told]
    assert not [r for r in project.requests if "skillopt.marks" in r.all_text]
    assert not project.out("best_skill/skillopt-marks.jsonl").exists()
    project.traits = {"agentic": True}
    project.run("--skillopt", "-k", "c00", revision="3")
    [request] = project.asked()
    assert list(request.skill.files) == ["SKILL.md"]
    assert str(project.path / MARKS) in request.private_paths


def test_a_change_cannot_pass_the_gate_by_marking_its_own_replies(project, review):
    project.traits = {"deterministic": True}
    suite(project, 2, [SIGNS])
    branch_off(project)
    project.write("triage/SKILL.md", SEED)
    project.run("--skillopt")
    review("nn")
    project.run("--skillopt").assert_outcomes(passed=2)
    report = gate(project)[1]
    assert report["verdict"] == "worse"
    assert sorted(report["gate"]["changes"]["marks"]) == ["c00", "c01"]

    project.write("triage/SKILL.md", SIGNING)
    report = gate(project)[1]
    assert (report["verdict"], project.requests) == ("no_regression_found", [])
    assert "edits 2 marks" in report["summary"]
    commit(project)
    project.git("branch", "--force", "main")
    project.write("triage/SKILL.md", SEED)
    assert gate(project)[1]["verdict"] == "no_regression_found"


def test_the_lines_of_two_branches_merge_and_a_bad_line_is_named(project, review):
    suite(project, 2, [SIGNS], SEED)
    project.run("--skillopt")
    sides = []
    for keys in ("ns", "sn", "ys"):
        review(keys)
        sides.append((path := project.path / MARKS).read_text(encoding="utf-8"))
        path.unlink()
    project.write(MARKS, sides[0] + sides[1] + sides[0])
    project.run("--skillopt").assert_outcomes(passed=2)
    for text, complaint in {
        sides[0] + sides[2]: "*marks.jsonl*5*the other way*",
        sides[0] + "=======\n": "*conflict markers*",
        sides[0].replace("marks/1", "marks/2"): "*upgrade*",
        sides[0].replace('"passed": true', '"passed": "no"'): "*`passed` is missing or wrong*",
    }.items():
        project.write(MARKS, text)
        result = review("")
        assert result.ret == 2
        result.stderr.fnmatch_lines([complaint])
    assert project.run("--skillopt", revision="2").ret
    assert not project.requests
