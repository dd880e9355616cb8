"""Lines of a case file as pytest items."""

import threading
import time
from xml.etree import ElementTree

import pytest

from pytest_skillopt import BackendError, FatalError, Response
from support.project import SEED, TOPICS, rule, topic_cases

KNOWS_REFUNDS = f"{SEED}{rule('refund')}\n"
KNOWS_ALL = SEED + "\n".join(map(rule, TOPICS))


def properties(element):
    return {each.get("name"): each.get("value") for each in element.findall("properties/property")}


def test_all_passing_is_exit_0_and_a_second_run_is_free(project):
    project.suite(cases=topic_cases(4), skill=KNOWS_ALL)
    for calls in (4, 0):
        result = project.run("--skillopt")
        result.assert_outcomes(passed=4)
        assert (result.ret, len(project.requests)) == (0, calls)
    result.stdout.fnmatch_lines(["skillopt target: fake*", "*triage: passed*", "*4 reused*"])
    project.run("--skillopt", "--skillopt-fresh")
    assert len(project.requests) == 4


def test_a_failure_shows_the_task_the_reply_and_the_miss(project):
    project.suite(cases=topic_cases(2), skill=KNOWS_REFUNDS)
    result = project.run("--skillopt")
    assert (result.ret, project.report()["verdict"]) == (1, "failed")
    result.stdout.fnmatch_lines(
        [
            "*_ c01 _*",
            "expected exactly 'shipping', got 'unknown'",
            "",
            "task:  message 01 about parcel",
            "reply: unknown",
        ],
        consecutive=True,
    )
    result.stdout.no_fnmatch_line("*.py:*")


@pytest.mark.posix("needs the command grader")
def test_no_line_of_a_failure_can_pass_for_a_command(project):
    grader = {"type": "command", "cmd": "echo one; cat {response_file}; exit 1", "sandbox": False}
    project.suite(cases=[{"task": "t", "grader": grader}])
    project.model = lambda request: Response("::error::a\n##[error]b \x1b[2J", stop="cut_off")
    result = project.run("--skillopt")
    result.stdout.fnmatch_lines(["*the command exited*", "  | ::error::a", "reply (cut off):"])
    result.stdout.no_re_match_line(r"\s*::|.*(##\[|\x1b)")


def test_calls_overlap_and_results_keep_their_order(project):
    project.suite(cases=topic_cases(4))
    done = [threading.Event() for _ in range(5)]
    done[4].set()

    def last_first(request):
        index = int(request.prompt.split()[1])
        assert done[index + 1].wait(30)
        done[index].set()
        return "billing"

    project.model = last_first
    lines = ["*c00 PASSED*", "*c01 FAILED*", "*c02 FAILED*", "*c03 FAILED*"]
    project.run("--skillopt", "-v").stdout.fnmatch_lines(lines, consecutive=True)


def test_no_call_is_in_flight_during_an_ordinary_test(project, monkeypatch):
    project.suite("a", cases=topic_cases(1), skill=KNOWS_ALL)
    project.suite("z", cases=topic_cases(2)[1:], skill=KNOWS_ALL)
    project.write("m/test_it.py", "import os\ndef test_it(): assert os.path.exists('answered')")

    def slow(request, model=project.model):
        if "parcel" in request.prompt:
            time.sleep(0.3)
            project.write("answered", "")
        return model(request)

    project.model = slow
    project.run("--skillopt").assert_outcomes(passed=3)


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        (["-k", "parcel"], ["c01", "c05"]),
        (["-k", "c03"], ["c03"]),
        (["-m", "skill", "--deselect=triage/cases.jsonl::c0", "-k", "c"], ["c10"]),
    ],
)
def test_only_the_chosen_cases_are_paid_for(project, flags, ids):
    project.suite(cases=topic_cases(11 if "-m" in flags else 8))
    project.run("--skillopt", *flags)
    assert [case["id"] for case in project.report()["cases"]] == ids
    assert len(project.requests) == len(ids)
    assert f"Only {len(ids)} of the suite's" in project.report()["notes"][0]


def test_x_stops_the_spending(project):
    project.suite(cases=topic_cases(40))
    project.run("--skillopt", "-x", "--skillopt-workers=2").assert_outcomes(failed=1)
    assert len(project.requests) <= 2
    assert project.report()["verdict"] == "failed"
    assert project.report()["scores"] == {"skill": None}


def test_last_failed_runs_the_misses_alone(project):
    project.suite(cases=topic_cases(4), skill=KNOWS_REFUNDS)
    project.run("--skillopt")
    project.suite(skill=KNOWS_ALL)
    project.run("--skillopt", "--lf").assert_outcomes(passed=3)
    assert len(project.requests) == 3


def test_last_failed_judges_a_failed_verdict_on_every_case(project):
    project.suite(cases=topic_cases(4), skill=KNOWS_REFUNDS, min_score=0.5)
    project.run("--skillopt").assert_outcomes(passed=1, xfailed=3, failed=1)
    project.run("--skillopt", "--lf").assert_outcomes(failed=1)
    assert project.report()["scores"] == {"skill": 0.25}


@pytest.mark.parametrize("flag", ["--collect-only", "--setup-only", "--setup-plan", "--fixtures"])
def test_looking_calls_and_writes_nothing(project, flag):
    project.suite(cases=topic_cases(2))
    project.write(
        "triage/test_it.py", "import pytest\n@pytest.mark.skill\ndef test_it(agent): agent('t')"
    )
    assert project.run("--skillopt", flag).ret == 0
    assert not project.requests
    assert not project.out("").exists()


def test_the_counts_add_up_with_a_verdict(project):
    project.suite(cases=topic_cases(4), min_score=0)
    result = project.run("--skillopt", "-k", "refund")
    result.stdout.fnmatch_lines(["collected 5 items / 3 deselected / 2 selected"])
    result.assert_outcomes(passed=1, xfailed=1, deselected=3)


def test_junit_carries_scores_and_paths(project):
    project.suite(cases=topic_cases(2), skill=KNOWS_REFUNDS)
    project.run("--skillopt", "--junitxml=out.xml")
    suite = ElementTree.parse(project.path / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "0")
    assert [properties(case) for case in suite.iter("testcase")] == [
        {"hard": "1", "soft": "1"},
        {"hard": "0", "soft": "0"},
    ]
    assert "task:  message 01 about parcel" in suite.find("testcase/failure").text
    said = properties(suite)
    assert said["skillopt.triage.verdict"] == "failed"
    assert said["skillopt.triage.score.skill"] == "0.5"
    assert "skillopt-out/triage/report.json" in said.values()


@pytest.mark.parametrize("settings", [{}, {"min_score": 0}], ids=str)
def test_an_error_is_no_score_and_is_asked_again(project, settings):
    project.suite(cases=topic_cases(2), skill=KNOWS_ALL, **settings)
    model = project.model

    def down_for_parcels(request):
        if "parcel" in request.prompt:
            raise BackendError("the service said no")
        return model(request)

    project.model = down_for_parcels
    result = project.run("--skillopt")
    result.assert_outcomes(passed=1, errors=1 + len(settings))
    report = project.report()
    assert (result.ret, report["verdict"], report["scores"]) == (1, "incomplete", {"skill": None})
    assert (report["cases"][1]["status"], report["cases"][1]["hard"]) == ("error", None)

    project.model = model
    assert project.run("--skillopt").ret == 0
    assert len(project.requests) == 1


def test_a_bad_key_stops_the_run_at_once(project):
    project.suite(cases=topic_cases(30))

    def refuse(request):
        raise FatalError("the key was refused")

    project.model = refuse
    result = project.run("--skillopt", "--skillopt-workers=1")
    result.assert_outcomes(errors=1)
    assert (result.ret, len(project.requests)) == (1, 1)
    assert project.report()["verdict"] == "incomplete"


def test_a_case_that_can_never_run_is_named_first_and_can_be_excluded(project):
    needs_tools = {"id": "tools", "task": "t", "grader": {"type": "file_exists", "path": "a"}}
    project.suite(cases=[*topic_cases(1), needs_tools], skill=KNOWS_ALL)
    result = project.run("--skillopt")
    result.stdout.fnmatch_lines(
        ["*cases.jsonl:2: case tools cannot run*", "triage/cases.jsonl .E*"]
    )
    result = project.run("--skillopt", exclude="[tools]")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*excluded: tools"])


def test_every_trial_must_pass_and_flaky_cases_are_named(project):
    project.suite(cases=topic_cases(1))
    project.model = lambda request: "unknown" if request.trial == 1 else "billing"
    result = project.run("--skillopt", "--skillopt-trials=4")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*(passed 3 of 4 trials)", "reply: unknown", "flaky: c00 (3/4)"])
    assert project.run("--skillopt", "--skillopt-trials=4", min_score=0.75).ret == 0


def test_a_case_that_a_conftest_skips_is_not_paid_for(project):
    project.suite(cases=topic_cases(2), skill=KNOWS_ALL)
    project.write(
        "conftest.py", "def pytest_collection_modifyitems(items): items[0].add_marker('skip')"
    )
    project.run("--skillopt").assert_outcomes(passed=1, skipped=1)
    assert len(project.requests) == 1


def test_each_suite_has_its_own_folder(project):
    project.suite("a/b", cases=topic_cases(1))
    project.suite("a--b", cases=topic_cases(2))
    project.run("--skillopt", "--skillopt-out=elsewhere")
    assert len(list(project.path.glob("elsewhere/*/report.json"))) == 2


@pytest.mark.parametrize("plugin", ["terminal", "cacheprovider", "junitxml", "capture"])
def test_it_needs_none_of_pytests_optional_plugins(project, plugin):
    project.suite(cases=topic_cases(12))
    assert project.run("--skillopt-train", "-p", f"no:{plugin}").ret == 0
