"""When the plugin wakes, and what it finds."""

import json

import pytest

from support.project import topic_cases

MARKED = """
import pytest

@pytest.mark.skill("triage")
def test_marked(agent):
    assert agent("message about refund").text
"""
ORDINARY = "def test_ordinary(): pass"


def collected(result):
    return [line for line in result.outlines if "::" in line]


def test_a_bare_pytest_spends_and_writes_nothing(project):
    project.suite(cases=topic_cases(2))
    project.write("test_it.py", MARKED + ORDINARY)
    result = project.run("-rs")
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(["*run only with --skillopt, or `collect: true`"])
    assert not project.requests
    assert not list(project.path.glob("*skillopt-out")) + list(project.path.glob(".skillopt"))


def test_naming_a_folder_or_a_target_does_not_wake_it(project):
    project.suite(cases=topic_cases(2))
    result = project.run("triage", "--skillopt-target=fake", trials=2)
    assert result.ret == pytest.ExitCode.NO_TESTS_COLLECTED
    assert not project.requests


def test_a_project_that_does_not_use_it_imports_almost_nothing(project):
    project.write("data/cases.jsonl", "{}")
    project.write(
        "test_it.py",
        """import sys
def test_imports():
    ours = {name for name in sys.modules if "skillopt" in name or name in ("pydantic", "yaml")}
    entry = {"", ".plugin", ".hookspecs", "._case_files", "._case_layouts", "._flags"}
    assert {name.removeprefix("pytest_skillopt") for name in ours} <= entry
""",
    )
    project.pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_pytest_does_not_compile_our_modules_anew(project, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_PLUGINS")
    project.suite(cases=topic_cases(1))
    project.write(
        "test_it.py",
        "from pytest_skillopt._modes import run\nassert not hasattr(run, '@pytest_ar')",
    )
    assert project.pytester.runpytest_subprocess("--skillopt", "--collect-only").ret == 0


@pytest.mark.parametrize("flags", [(), ("--skillopt",)])
def test_another_tools_case_file_is_left_alone(project, flags):
    project.suite(cases=topic_cases(1))
    project.write("data/cases.jsonl", "not even JSON")
    project.write("test_it.py", ORDINARY)
    project.run(*flags).assert_outcomes(passed=1, failed=len(flags))


def test_a_named_case_file_runs_its_suite_alone(project):
    project.suite(cases=topic_cases(2))
    project.suite("other", cases=topic_cases(3))
    project.run("triage/cases.jsonl").assert_outcomes(failed=2)
    project.run("triage/cases.jsonl::c01").assert_outcomes(failed=1)


def test_collect_in_a_suites_settings_wakes_that_suite(project):
    project.suite(cases=topic_cases(2), collect=True)
    project.suite("other", cases=topic_cases(3))
    project.write("test_it.py", MARKED)
    project.run().assert_outcomes(failed=2, passed=1)


def test_a_suite_can_opt_out_of_the_rootdirs_collect(project):
    project.pytester.makeini("[pytest]\ntestpaths = tests")
    project.write("tests/test_it.py", ORDINARY)
    project.settings(target="fake", collect=True)
    project.suite(cases=topic_cases(2))
    project.suite("other", cases=topic_cases(3), collect=False)
    project.run().assert_outcomes(failed=2, passed=1)


def test_broken_settings_that_speak_of_collect_are_reported(project):
    project.suite(cases=topic_cases(2), collect=True, trails=2)
    project.run().stdout.fnmatch_lines(["*did you mean 'trials'?*"])


@pytest.mark.parametrize(
    ("ini", "paths"), [("", ()), ("", (".",)), ("testpaths = tests", ())], ids=str
)
def test_suites_are_found_in_agents_folders_and_outside_testpaths(project, ini, paths):
    project.pytester.makeini(f"[pytest]\n{ini}")
    project.write("tests/test_it.py", ORDINARY)
    found = [".agents/skills/a", ".claude/skills/a", ".codex/skills/a", ".github/skills/a", "top"]
    for folder in [*found, "node_modules/a", ".git/a", ".claude/worktrees/w/a", "env/a"]:
        project.suite(folder, cases=topic_cases(1))
    project.write("env/pyvenv.cfg", "")
    project.write(".claude/skills/a/test_own.py", MARKED.replace('"triage"', ""))
    project.write(".claude/hooks/test_hook.py", "raise SystemExit")

    result = project.run("--skillopt", "--collect-only", "-q", *paths)
    assert sorted(collected(result)) == sorted(
        [f"{folder}/cases.jsonl::c00" for folder in found]
        + [".claude/skills/a/test_own.py::test_marked", "tests/test_it.py::test_ordinary"]
    )


@pytest.mark.parametrize("flag", ["--ignore=other", "--ignore-glob=oth*"])
def test_ignored_folders_stay_ignored(project, flag):
    project.pytester.makeini("[pytest]\ntestpaths = triage")
    project.suite(cases=topic_cases(1))
    project.suite("other", cases=topic_cases(1))
    assert collected(project.run("--skillopt", "--co", "-q", flag)) == ["triage/cases.jsonl::c00"]


@pytest.mark.parametrize("flag", ["--skillopt", "--skillopt-train", "--skillopt-probe"])
def test_finding_no_suite_is_an_error(project, flag):
    project.write("test_it.py", ORDINARY)
    result = project.run(flag)
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["no skill suite was found*"])


@pytest.mark.parametrize("path", ["triage", "triage/SKILL.md", "triage/SKILL.md::verdict"])
def test_a_suite_is_named_by_its_folder_its_skill_or_its_verdict(project, path):
    project.suite(cases=topic_cases(2), min_score=0.5)
    project.suite("other", cases=topic_cases(3))
    project.run("--skillopt", path).assert_outcomes(xfailed=2, failed=1)


def test_several_case_files_make_one_suite(project):
    project.suite(cases=topic_cases(2))
    project.write("triage/evals/more.cases.json", json.dumps({"data": topic_cases(3)[2:]}))
    project.run("--skillopt").assert_outcomes(failed=3)
    assert [case["id"] for case in project.report()["cases"]] == ["c00", "c01", "c02"]


def test_a_named_file_may_borrow_a_skill(project):
    project.suite(skill="# Borrowed")
    project.write("data/mine.jsonl", json.dumps(topic_cases(1)[0]))
    project.run("--skillopt", "data/mine.jsonl").stdout.fnmatch_lines(["*there is no SKILL.md*"])
    project.run("--skillopt", "data/mine.jsonl", "--skillopt-skill=triage")
    assert [request.system for request in project.requests] == ["# Borrowed"]


def test_the_other_modes_deselect_ordinary_tests(project):
    project.suite(cases=topic_cases(12))
    project.write("test_it.py", "def test_ordinary(): assert False")
    assert project.run("--skillopt-probe").ret == 0


def test_all_bad_input_is_listed_together_before_any_call(project):
    good = json.dumps(topic_cases(1)[0])
    lines = [
        good,
        "{broken",
        '{"task": "t", "grader": {"type": "exakt", "expect": "x"}}',
        '{"task": "t", "grader": {"type": "exact", "expect": "x", "ignore_kase": true}}',
        '{"task": "t", "grader": {"type": "regex_all", "patterns": ["("]}}',
        good,
    ]
    project.suite(trails=2)
    project.write("triage/cases.jsonl", "\n".join(lines))
    project.suite("second", cases=[{"task": "no grader"}])
    project.suite("sound", cases=topic_cases(1))
    project.write("test_it.py", MARKED)

    result = project.run("--skillopt")
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert not project.requests
    result.stdout.fnmatch_lines(
        [
            *("second/cases.jsonl:1: *grader*", "    fix: *"),
            *("triage/skillopt.yaml:1: *trails*", "    fix: did you mean 'trials'?"),
            *("triage/cases.jsonl:2: *", "    fix: *"),
            *("triage/cases.jsonl:3: *exakt*", "    fix: did you mean 'exact'?"),
            *("triage/cases.jsonl:4: *ignore_kase*", "    fix: did you mean 'ignore_case'?"),
            *("triage/cases.jsonl:5: *pattern*", "    fix: *"),
            *("triage/cases.jsonl:6: *repeated*", "    fix: *"),
        ]
    )
    assert result.stdout.str().count("\ntriage/cases.jsonl:3") == 1
    result.stdout.no_fnmatch_line("*pytest_skillopt/*")


def test_a_run_that_cannot_start_replaces_the_last_report(project):
    project.suite(cases=topic_cases(1), min_score=0)
    project.run("--skillopt")
    assert project.report()["verdict"] == "passed"
    project.write("triage/cases.jsonl", "{broken")
    project.run("--skillopt")
    assert project.report()["verdict"] == "incomplete"


def test_odd_but_ordinary_text_loads(project):
    case = {"task": "one\u2028two", "grader": {"type": "exact", "expect": "ok"}}
    project.suite(skill="\ufeff---\r\ndescription: Use when: [not YAML\r\n---\r\n# Triage\r\n")
    project.write("triage/cases.jsonl", f"\ufeff\r\n{json.dumps(case, ensure_ascii=False)}\r\n\r\n")
    project.model = lambda request: "ok"
    result = project.run("--skillopt", "-v")
    result.stdout.fnmatch_lines(["triage/cases.jsonl::case-0 PASSED*"])
    assert project.requests[0].prompt == "one\u2028two"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--skillopt-train --skillopt-gate", "*give one of --skillopt-train and --skillopt-gate"),
        ("--skillopt-train --pdb", "*cannot run with --pdb*Debug with --skillopt."),
        ("--skillopt-probe --trace", "*cannot run with --trace*"),
        ("--skillopt --skillopt-skill=nowhere", "*nowhere is neither a file nor*"),
        ("--skillopt --skillopt-set=trials", "*KEY=VALUE*"),
        ("--skillopt --skillopt-trials=0", "--skillopt-trials: *"),
        ("--skillopt --skillopt-target=antropic:x", "*did you mean 'anthropic'?"),
    ],
)
def test_a_bad_command_line_is_refused(project, flags, message):
    project.suite(cases=topic_cases(6))
    result = project.run(*flags.split())
    assert result.ret in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERRUPTED)
    pytest.LineMatcher(result.outlines + result.errlines).fnmatch_lines([message])
    assert not project.requests
