"""A change to a program's own files makes new calls, and a change to anything else does not."""

import json
import shutil
import sys

import pytest

from support.project import topic_cases

BOT = '''
"""See README.md."""
import json, os, sys
from pathlib import Path
from app import routing

HERE = Path(__file__).parent
DATA = HERE / "data"
COUNTER = HERE / "count.txt"


def answer(request):
    import lazy
    json.loads((DATA / "queues.json").read_text())
    language = os.environ.get("NO_SUCH_VARIABLE") or "en"
    Path(f"templates/{language}.txt").read_text()
    Path("triage/SKILL.md").read_text()
    COUNTER.write_text(COUNTER.read_text() + "x")
    with open(os.path.join(HERE, "calls.txt"), "a") as log:
        log.write("called")
    return routing.QUEUE


if __name__ == "__main__":
    print(answer(None))
'''
CONFTEST = """
import bot
from pytest_skillopt import Backend, Response

class Own(Backend):
    def complete(self, request):
        return Response(bot.answer(request))

def pytest_skillopt_backends():
    return {"own": Own}
"""
FILES = {
    "bot.py": BOT,
    "app/__init__.py": "",
    "app/routing.py": "from .names import QUEUE\n",
    "app/names.py": "QUEUE = 'billing'\n",
    "app/unused.py": "",
    "lazy.py": "",
    "data/queues.json": "{}",
    "data/other.json": "{}",
    "templates/en.txt": "",
    "count.txt": "",
    "README.md": "",
}
SOURCES = ["bot.py", "app/__init__.py", "app/names.py", "lazy.py", "data/queues.json"]
SOURCES += ["templates/en.txt"]
RUN = f'#!/bin/sh\n# See README.md\nLOG=runs.txt\necho >> "$LOG"\n{sys.executable} -S -m bot\n'


def calls(project, *arguments):
    project.run("--skillopt", *arguments).assert_outcomes(passed=1)
    return project.report()["usage"]["target"]["calls"]


def touch(project, name):
    project.write(name, (project.path / name).read_text() + "\n ")


@pytest.fixture
def app(project):
    for name, text in FILES.items():
        project.write(name, text)
    project.suite(cases=topic_cases(1))
    return project


@pytest.mark.posix("runs sh")
@pytest.mark.parametrize("name", [*SOURCES, "run.sh"])
def test_each_file_that_a_command_imports_or_names_is_a_source(app, name):
    app.write("run.sh", RUN)
    app.settings(target="cmd:sh run.sh")
    assert calls(app) == 1
    touch(app, name)
    assert calls(app) == 1


@pytest.mark.posix("runs sh")
@pytest.mark.parametrize("target", ["cmd:sh run.sh", "python:bot:answer", "own"])
def test_other_files_and_the_programs_output_are_not_sources(app, target):
    app.write("run.sh", RUN)
    app.write("conftest.py", CONFTEST)
    app.settings(target=target)
    assert calls(app) == 1
    for name in ("README.md", "app/unused.py", "data/other.json", "triage/cases.jsonl"):
        touch(app, name)
    fixture = "\nimport pytest\n\n@pytest.fixture\ndef database():\n    return 1\n"
    app.write("conftest.py", CONFTEST + fixture)
    assert calls(app) == 0
    assert "count.txt (the program writes it)" in " ".join(app.report()["notes"])
    touch(app, "app/names.py")
    assert calls(app) == 1


def test_keys_do_not_depend_on_where_the_project_lies(app, tmp_path_factory):
    app.settings(target=f"cmd:{sys.executable} -S bot.py")
    assert calls(app) == 1
    moved = shutil.copytree(app.path, tmp_path_factory.mktemp("elsewhere") / "moved")
    app.run("--skillopt", moved, f"--rootdir={moved}", max_calls=0).assert_outcomes(passed=1)


@pytest.mark.posix("runs sh")
def test_an_edited_judge_program_grades_again(project):
    verdict = {"verdicts": [{"criterion": 1, "reason": "I read it.", "passed": True}]}
    project.model = lambda request: "Hello to you"
    project.write("judge.sh", f"echo '{json.dumps(verdict)}'")
    cases = [{"task": "Hello", "grader": {"type": "rubric", "criteria": ["It is polite"]}}]
    project.suite(cases=cases, judge="cmd:sh judge.sh")
    project.run("--skillopt").assert_outcomes(passed=1)
    project.write("judge.sh", f"echo '{json.dumps(verdict).replace('true', 'false')}'")
    project.run("--skillopt").assert_outcomes(failed=1)


@pytest.mark.posix("runs sh")
@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("npm run answer", "lib/queue.js"),
        ("make -s answer", "lib/queue.js"),
        ("cargo run -q", "src/bin/main.rs"),
        ("go run .", "main.go"),
        ("uv run support-bot", "app/names.py"),
        ("support-bot --quiet", "app/names.py"),
    ],
)
def test_a_program_is_found_behind_its_launcher(app, monkeypatch, tmp_path, command, source):
    for tool in ("npm", "make", "cargo", "go", "uv"):
        (tmp_path / tool).write_text("#!/bin/sh\necho billing")
    script = f"#!{sys.executable} -S\nprint('billing')\ndef main(): from app import routing"
    (tmp_path / "support-bot").write_text(script)
    for path in tmp_path.iterdir():
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    app.write("package.json", '{"scripts": {"answer": "node bot.js"}}')
    app.write("Makefile", "answer:\n\tnode bot.js")
    app.write("bot.js", "require('./lib/queue')")
    app.write(source, "")
    app.settings(target=f"cmd:{command}")
    assert [calls(app), calls(app)] == [1, 0]
    touch(app, source)
    assert calls(app) == 1


def test_a_command_with_no_file_in_the_project_is_named(app):
    app.settings(target="cmd:echo billing")
    assert calls(app) == 1
    assert "no file of it was found in the project" in " ".join(app.report()["notes"])
