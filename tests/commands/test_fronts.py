"""`skillopt test`, `probe`, `train` and `gate`."""

import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from pytest_skillopt._library.rootdir import rootdir_for
from support.fronts import skillopt as skillopt
from support.project import SEED, TOPICS, rule, topic_cases

GOOD = SEED + "\n".join(map(rule, TOPICS)) + "\n"
MISSING = "import a_package_that_is_not_installed\n"
SKILL_TESTS = """
import pytest

@pytest.mark.skill("triage")
def test_refund(agent):
    assert agent("about refund").text == "billing"

def test_ordinary():
    assert False
"""


@pytest.fixture
def good(project):
    return project.suite(cases=topic_cases(4), skill=GOOD)


def test_version(skillopt):
    assert skillopt("--version").outlines == [f"skillopt {version('pytest-skillopt')}"]


def test_help_lists_the_commands_in_the_order_of_use(skillopt):
    listed = re.findall(r"(?m)^    (\w+) ", skillopt().stdout.str())
    assert " ".join(listed) == (
        "init grow test probe train show review audit adopt gate coverage shrink compare "
        "sleep cache"
    )


def test_help_imports_nothing_heavy(pytester):
    result = pytester.run(sys.executable, "-X", "importtime", "-m", "pytest_skillopt", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.errlines}
    assert result.ret == 0
    assert "argparse" in imported
    assert not imported & {"pytest", "pydantic", "yaml", "rich", "anthropic", "jinja2"}


def test_only_the_fronts_take_unknown_arguments(skillopt):
    result = skillopt("sleep", "status", "-k", "x")
    assert result.ret == 2
    result.stderr.fnmatch_lines(["*unrecognized arguments: -k x"])


def test_exit_codes_are_pytests(project, skillopt):
    assert skillopt("test").ret == pytest.ExitCode.INTERRUPTED
    project.suite(cases=topic_cases(4))
    assert skillopt("test").ret == 1
    assert skillopt("test", "--skill", project.write("better.md", GOOD)).ret == 0
    assert skillopt("test", "nowhere").ret == pytest.ExitCode.USAGE_ERROR
    assert skillopt("test", "--targ", "fake").ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize(
    "words", ["-k refund triage", "triage -k refund", "-krefund", "triage/SKILL.md -- -k refund"]
)
def test_other_arguments_go_to_pytest(good, skillopt, words):
    skillopt("test", *words.split()).assert_outcomes(passed=1, deselected=3)


def test_short_flags(project, good, skillopt):
    project.settings(target="cmd:false")
    flags = ["--target", "fake", "--trials", 2, "--set", "exclude=c00", "--set", "min_score=1"]
    assert skillopt("test", *flags, "--out", "reports").ret == 0
    assert len(project.requests) == 6
    assert (project.path / "reports/triage/report.json").exists()
    for extra, calls in ([], 0), (["--fresh", "--dry-run"], 0), (["--fresh"], 6):
        assert skillopt("test", *flags, *extra).ret == 0
        assert len(project.requests) == calls


def test_probe_train_and_gate(project, skillopt):
    project.suite(cases=topic_cases(36))
    assert skillopt("probe", "triage").ret == 0
    assert project.report()["verdict"] == "worth_training"
    assert skillopt("train", "triage").ret == 0
    assert project.report()["verdict"] == "improved"

    project.write("triage/SKILL.md", project.out("best_skill.md").read_text())
    for command in "init", "add .", "commit -m Trained":
        project.git(*command.split())
    project.write("triage/SKILL.md", SEED)
    assert skillopt("gate", "triage", "--base", "HEAD").ret == 1
    assert project.report()["verdict"] == "worse"


def test_no_path_means_the_current_folder(project, good, skillopt, monkeypatch):
    project.suite(".claude/skills/other", cases=topic_cases(2))
    skillopt("test").assert_outcomes(passed=4, failed=2)
    monkeypatch.chdir(good)
    skillopt("test").assert_outcomes(passed=4)


@pytest.mark.parametrize("path", [[], ["."], ["tests", "triage"]])
def test_only_suites_run(project, good, skillopt, path):
    project.write("pytest.ini", "[pytest]\ntestpaths = tests/test_app.py\n")
    for name in "tests/test_app.py", "app/conftest.py", "triage/test_own.py", "triage/__init__.py":
        project.write(name, MISSING)
    project.write("tests/test_skill.py", SKILL_TESTS)
    skillopt("test", *path).assert_outcomes(passed=5, deselected=1)


@pytest.mark.parametrize(
    "files",
    [
        {"conftest.py": MISSING},
        {"conftest.py": MISSING, "tests/conftest.py": MISSING},
        {"pytest.ini": "[pytest]\naddopts = --a-missing-option=app"},
        {"pytest.ini": "[pytest]\naddopts = -p a_missing_plugin", "conftest.py": MISSING},
        {"pytest.ini": "[pytest]\nrequired_plugins = pytest-missing"},
    ],
)
def test_what_cannot_load_is_left_out_and_named(project, good, skillopt, files):
    for name, text in files.items():
        project.write(name, text)
    result = skillopt("test")
    result.assert_outcomes(passed=4)
    for name in files:
        said = pytest.LineMatcher(result.errlines + result.outlines)
        said.fnmatch_lines([f"skillopt: running without *{name}*"])


def test_a_suite_keeps_its_own_conftest(project, good, skillopt):
    project.write("conftest.py", MISSING)
    project.write("triage/conftest.py", "def pytest_report_header(): return 'still here'")
    skillopt("test", "triage").stdout.fnmatch_lines(["still here", "*4 passed*"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("conftest.py", MISSING + "def pytest_skillopt_graders(): return []"),
        ("pytest.ini", "[pytest]\naddopts = --a-missing-option --skillopt-set=max_calls=1"),
    ],
)
def test_what_speaks_of_skillopt_is_never_left_out(project, good, skillopt, name, text):
    project.write(name, text)
    result = skillopt("test")
    assert (result.ret, project.requests) == (4, [])
    result.stderr.fnmatch_lines([f"*{name}: *", "*pipx inject*"])


def test_a_mistyped_flag_is_not_blamed_on_the_project(project, good, skillopt):
    project.write("pytest.ini", "[pytest]\naddopts = -ra")
    result = skillopt("test", "--tragets")
    result.stderr.fnmatch_lines(["*unrecognized arguments: --tragets"])
    result.stderr.no_fnmatch_line("*running without*")


def test_the_real_command_in_a_strict_project(project, good, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_PLUGINS")
    options = "addopts = --strict-config\nan_option_of_a_missing_plugin = 1\n"
    project.write("pytest.ini", f"[pytest]\n{options}filterwarnings =\n error\n ignore::no.Such")
    project.write("test_app.py", MISSING)
    command = [sys.executable, "-m", "pytest_skillopt", "test", "--target=cmd:echo billing"]
    project.pytester.run(*command).assert_outcomes(passed=1, failed=3, warnings=0)


@pytest.mark.parametrize(
    ("marker", "suite", "here", "root"),
    [
        (None, ".", ".", "."),
        (None, "skills/x", ".", "."),
        (None, "skills/x", "docs", "."),
        (".git/HEAD", "skills/x", "skills", "skills"),
        ("pytest.ini", "skills/x", "skills/x", "."),
        ("pyproject.toml", "skills/x", "skills/x", "."),
        ("setup.py", "skills/x", "skills/x", "."),
    ],
)
def test_one_rootdir_for_every_way_in(project, skillopt, monkeypatch, marker, suite, here, root):
    (project.path / "tox.ini").unlink()
    folder = project.suite(suite, cases=topic_cases(2), skill=GOOD, target="fake")
    if marker:
        project.write(marker, "")
    (project.path / here).mkdir(exist_ok=True)
    monkeypatch.chdir(project.path / here)
    expected = (project.path / root).resolve()

    for path in folder, folder / "SKILL.md", folder / "evals/not-yet.jsonl":
        assert rootdir_for(path) == expected
    assert skillopt("test", folder, "--skill", folder / "SKILL.md").ret == 0
    assert [store.parent for store in project.path.rglob(".skillopt")] == [expected]
    assert (expected / "skillopt-out").is_dir()
    project.run("--skillopt", folder).assert_outcomes(passed=2)
    assert project.requests == []


def test_settings_above_the_rootdir_are_pointed_out(project, skillopt, monkeypatch):
    (project.path / "tox.ini").unlink()
    project.git("init")
    monkeypatch.chdir(project.suite(cases=topic_cases(2), target="fake"))
    note = f"*does not use the skillopt.yaml in {project.path}, above its rootdir*"
    skillopt("test", "--dry-run").stdout.fnmatch_lines([note])
    project.write("pytest.ini", "")
    skillopt("test", "--dry-run").stdout.no_fnmatch_line(note)
    assert rootdir_for(Path()) == project.path
