"""The package as a user gets it: built from the sdist, and installed outside the checkout."""

import inspect
import json
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.project import TOPICS, rule, topic_cases, topic_model

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
# Read before any test clears the environment. Only pip gets these, to find its own settings.
PIP_ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name.upper().startswith(("PIP_", "XDG_", "HOME")) or name.upper().endswith("_PROXY")
}
MODEL = f"""
import json, re, sys, types
TOPICS = {TOPICS}
{inspect.getsource(rule)}
{inspect.getsource(topic_model)}
print(topic_model(types.SimpleNamespace(**json.load(sys.stdin))))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("build")
    folder = tmp_path_factory.mktemp("dist")
    # With neither --wheel nor --sdist, the wheel is built from the sdist.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT)
    [path] = folder.glob("*.whl")
    return path


def test_the_wheel_holds_every_prompt_template_and_schema_and_nothing_else(wheel):
    sources = {
        path.relative_to(package.parent).as_posix()
        for package in (CHECKOUT / "pytest_skillopt", CHECKOUT / "graders/skillopt_graders")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


def test_a_fresh_install_trains(wheel, tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", "--no-compile", wheel, env=os.environ | PIP_ENVIRONMENT)

    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    Path("prompt.md").write_text("Name the queue.\n")
    Path("tickets.jsonl").write_text("\n".join(map(json.dumps, topic_cases(24))))
    Path("model.py").write_text(MODEL)
    model = shlex.join([str(programs / "python"), "model.py"])

    where = run(programs / "python", "-c", "import pytest_skillopt as p; print(p.__file__)")
    assert where.startswith(str(tmp_path))
    assert "harvest" in run(programs / "skillopt-sleep", "--help")
    flags = ["--skill", "prompt.md", "--cases", "tickets.jsonl", "--out", "run"]
    output = run(programs / "skillopt", "train", *flags, "--target", f"cmd:{model}")

    assert "warning" not in output.lower()
    assert json.loads(Path("run/report.json").read_text())["verdict"] == "improved"
    assert rule("refund") in Path("run/best_skill.md").read_text()
    assert "<strong>Improved." in Path("run/report.html").read_text()
