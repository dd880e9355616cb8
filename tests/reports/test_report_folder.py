import errno
import json
import re
from pathlib import Path
from typing import get_args

import pytest

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._reports import folder
from pytest_skillopt._reports.report import CaseResult, Report, Verdict
from support.project import SEED, topic_cases

VIEWS = {"report.json", "report.md", "report.html"}


def names_in(path):
    return {each.name for each in path.iterdir()} - {".gitignore", "runs", "best_skill"}


def finished(summary):
    return Report(mode="test", suite="s", verdict="passed", summary=summary)


def test_a_later_run_leaves_the_trainings_files_alone(project, run_mode):
    run_mode("train")
    kept = {
        n: project.out(n).read_bytes() for n in ("training.json", "best_skill.md", "skill.diff")
    }
    assert kept["training.json"] == project.out("report.json").read_bytes()
    run_mode("test")
    assert project.report()["mode"] == "test"
    assert {name: project.out(name).read_bytes() for name in kept} == kept
    assert names_in(project.out("")) == VIEWS | set(kept)


def test_every_view_says_unfinished_while_a_run_is_going(project, run_mode):
    run_mode("test")
    seen = []
    project.model = lambda _: seen.extend(project.out(name).read_text() for name in VIEWS) or ""
    project.run("--skillopt", "--skillopt-fresh", "-k", "c00")
    assert len(seen) == 3
    assert all("This run has not finished." in text and "c00" not in text for text in seen)


def test_a_case_named_like_a_secret_keeps_its_task(project, run_mode):
    run_mode("test", [topic_cases(1)[0] | {"id": "reset-password"}])
    assert project.report()["tasks"] == {"reset-password": "message 00 about refund"}


@pytest.mark.parametrize(("room", "left"), [(0, set()), (50_000, VIEWS)])
def test_a_full_disk_leaves_no_verdict(tmp_path, monkeypatch, room, left):
    folder.write_report(finished("earlier"), tmp_path, tmp_path)
    write = folder._write_private

    def write_if_room(path, pieces):
        if len(data := b"".join(pieces)) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, [data])

    monkeypatch.setattr(folder, "_write_private", write_if_room)
    report = folder.write_or_fail(finished("long " * 9000), tmp_path, tmp_path)
    assert report.verdict == "incomplete"
    assert "No space left" in report.errors[0]
    assert names_in(tmp_path) == left
    assert all("could not be written" in (tmp_path / name).read_text() for name in left)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "not a whole report"), ("[]", "not a whole"), ('{"format": "x/2"}', "format is 'x/2'")],
)
def test_a_bad_report_is_named(tmp_path, text, cause):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        folder.read_report(tmp_path / "report.json")


def test_the_json_is_the_whole_model(project, run_mode):
    run_mode("train")
    report = folder.read_report(project.out("report.json"))
    assert json.loads(report.model_dump_json()) == report.to_dict() == project.report()


@pytest.mark.parametrize("seed", [SEED, "\ufeff" + SEED.replace("\n", "\r\n"), SEED.rstrip()])
def test_git_applies_the_diff(project, run_mode, seed):
    run_mode("train", topic_cases(12), seed)
    project.git("apply", str(project.out("skill.diff")))
    best = project.out("best_skill.md").read_bytes()
    assert (project.path / "triage/SKILL.md").read_bytes() == best != seed.encode()


def test_the_manual_names_every_key_and_verdict():
    manual = (Path(__file__).parents[2] / "docs/reports.md").read_text()
    named = set(re.findall(r"`(\w+)`", manual.partition("## `report.json`")[2]))
    assert {
        *Report(mode="test", suite="s").to_dict(),
        *CaseResult.model_fields,
        *get_args(Verdict),
    } <= named


def test_git_ignores_the_default_folder_until_the_user_says_otherwise(project, run_mode):
    run_mode("gate")
    ignore = project.path / "skillopt-out/.gitignore"
    assert ignore.read_text() == "*\n"
    ignore.unlink()
    project.run("--skillopt")
    assert not ignore.exists()
    assert "skillopt-out/triage/report.json" in untracked(project)


def untracked(project):
    return set(project.git("ls-files", "--others", "--exclude-standard").stdout.splitlines())


@pytest.mark.parametrize("out", ["new/deep", "notes", "ignoring [1]", "."])
def test_git_ignores_any_output_but_none_of_the_users_files(project, skillopt, out):
    project.git("init")
    project.suite(cases=topic_cases(12))
    project.write("notes/triage/mine.md", "Mine.")
    own = project.write("ignoring [1]/triage/.gitignore", "*.log")
    project.run("--skillopt-train")
    before = untracked(project)
    for _ in range(2):
        project.run("--skillopt-train", f"--skillopt-out={out}")
    assert skillopt("audit", f"{out}/triage", "--no-model")[0] == 0
    assert untracked(project) == before >= {"notes/triage/mine.md", "triage/SKILL.md"}
    assert own.read_text() == "*.log"
    assert (project.path / ".git/info/exclude").read_text().count("report.json") <= 1


@pytest.mark.posix("checks file modes")
@pytest.mark.parametrize("out", ["skillopt-out", "elsewhere"])
def test_only_the_user_can_read_the_output(project, skillopt, out):
    project.suite(cases=topic_cases(12))
    project.run("--skillopt-train", f"--skillopt-out={out}")
    skillopt("audit", run := project.path / out / "triage", "--no-model")
    assert names_in(run) >= {*VIEWS, "best_skill.md", "audit.json", "audit_report.md"}
    assert [path for path in (run, *run.rglob("*")) if path.stat().st_mode & 0o077] == []
