"""Every run is kept, listed by `skillopt show`, and deleted only when the user asks."""

import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pytest_skillopt._core.errors import BackendError
from pytest_skillopt._reports.folder import write_report
from pytest_skillopt._reports.report import Report, Training
from support.project import SEED, topic_cases, topic_model

VIEWS = ("report.json", "report.md", "report.html")
TRAINED = ("training.json", "best_skill.md", "skill.diff", "best_skill/SKILL.md")


def kept(project):
    return sorted(project.out("runs").iterdir())


def contents(folder, names):
    return {name: (folder / name).read_bytes() for name in names}


def train_as(text, folder):
    report = Report(mode="train", suite="s", verdict="improved", summary=text)
    report.training = Training(seed="a", best="b")
    files = dict.fromkeys(["best_skill.md", f"best_skill/{text}.md"], text.encode())
    write_report(report, folder, folder, files)


def test_a_training_outlasts_later_runs_and_costs_its_reports_disk_once(project, run_mode):
    run_mode("train")
    trained = contents(project.out(""), VIEWS + TRAINED)
    assert all(project.out(name).samefile(kept(project)[0] / name) for name in VIEWS)
    project.out("best_skill.md").write_text("Edited in place.")
    run_mode("gate")
    training, gate = kept(project)
    assert contents(training, trained) == trained
    assert contents(gate, VIEWS) == contents(project.out(""), VIEWS)
    assert project.path / project.report()["run"] == gate


def test_an_unfinished_retraining_leaves_the_finished_one_on_top(project, run_mode):
    run_mode("train")
    finished = contents(project.out(""), TRAINED)
    test_cases = {name[1:] for name in project.report()["splits"]["test"]}

    def fail_on_the_test_split(request):
        if request.purpose == "target" and request.prompt.split()[1] in test_cases:
            raise BackendError("the service fell over")
        return topic_model(request)

    project.model = fail_on_the_test_split
    result = project.run("--skillopt-train", "--skillopt-fresh", max_edits=1, epochs=1)
    report = project.report()
    assert report["verdict"] == "incomplete"
    assert contents(project.out(""), TRAINED) == finished
    own = project.path / report["paths"]["best_skill.md"]
    assert own.parent == kept(project)[1]
    assert own.read_text() == report["training"]["best_text"] != SEED
    result.stdout.fnmatch_lines(["note: *the earlier best_skill.md stays*/runs/*-train."])


def test_show_lists_the_runs_and_every_command_takes_one(project, run_mode, skillopt):
    for mode in ("test", "train", "train"):
        run_mode(mode)
    status, printed = skillopt("show")
    test, first, second = (path.relative_to(project.path).as_posix() for path in kept(project))
    assert (status, printed) == skillopt("show", project.out(""))
    assert [line.split()[2:] for line in printed.splitlines()[1:]] == [
        f"test failed 0.00 unknown {test}".split(),
        f"train improved 0.00 -> 1.00 (test) unknown {first}".split(),
        f"train improved 0.00 -> 1.00 (test) $0.00 {second} (current best)".split(),
    ]
    assert skillopt("show", first)[1].startswith("skillopt train triage: improved\n")
    assert skillopt("show", test, "--case=c00", "--out=shown")[0] == 0
    assert skillopt("audit", first, "--no-model")[0] == 0
    assert skillopt("adopt", first)[0] == 0
    assert (project.path / "triage/SKILL.md").read_text() == Path(
        first, "best_skill.md"
    ).read_text()


def test_pruning_spares_the_best_the_last_backups_and_the_users_files(project, run_mode, skillopt):
    for mode in ("train", "test", "train", "test", "test"):
        run_mode(mode, topic_cases(12))
    _, annotated, best, _, last = before = kept(project)
    (annotated / "my-notes.txt").touch()
    assert skillopt("adopt", project.out(""))[0] == 0
    assert skillopt("show", "--prune=1")[1].startswith("Deleted 0 runs.")
    assert skillopt("show", best, "--prune=0")[0] == 2
    assert kept(project) == before
    assert skillopt("show", "--prune=0")[1].startswith("Deleted 2 runs.")
    assert kept(project) == [annotated, best, last]
    assert skillopt("adopt", project.out(""), "--undo")[0] == 0
    assert (project.path / "triage/SKILL.md").read_text() == SEED


@pytest.mark.parametrize("modes", [["train"], ["train", "test"]])
def test_runs_that_were_never_kept_are_listed_and_kept(project, run_mode, skillopt, modes):
    for mode in modes:
        run_mode(mode, topic_cases(12))
    shutil.rmtree(project.out("runs"))
    trained, last = contents(project.out(""), TRAINED), contents(project.out(""), VIEWS)
    assert len(skillopt("show")[1].splitlines()) == 1 + len(modes)
    run_mode("train", topic_cases(12), max_edits=1)
    *earlier, _ = kept(project)
    assert len(earlier) == len(modes)
    assert (contents(earlier[0], TRAINED), contents(earlier[-1], VIEWS)) == (trained, last)


def test_a_kill_at_any_rename_loses_no_run_and_mixes_no_views(tmp_path, monkeypatch):
    def dying(rename):
        def call(*paths):
            if next(renames) == fatal:
                raise KeyboardInterrupt
            return rename(*paths)

        return call

    for fatal in itertools.count():
        train_as("earlier", folder := tmp_path / str(fatal))
        renames = itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(os, "rename", dying(os.rename))
            patch.setattr(os, "replace", dying(os.replace))
            try:
                train_as("later", folder)
                break
            except KeyboardInterrupt:
                pass
        assert len({"earlier" in path.read_text() for path in folder.glob("report.*")}) == 1
        skills = [path.read_text() for path in sorted(folder.glob("runs/*/best_skill.md"))]
        assert skills == ["earlier", "later"][: 1 + bool(fatal)]
    assert fatal > 5


@pytest.mark.parametrize("hard_links", [True, False])
def test_runs_at_once_are_all_kept_and_one_is_on_top(tmp_path, monkeypatch, hard_links):
    def refuse(*_):
        raise PermissionError

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    names = [f"run-{number:02}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train_as, names, itertools.repeat(tmp_path)))
    reports = map(Path.read_bytes, tmp_path.glob("runs/*/training.json"))
    assert sorted(json.loads(report)["summary"] for report in reports) == names
    [winner] = (path.stem for path in tmp_path.glob("best_skill/*"))
    assert all(winner in (tmp_path / name).read_text() for name in (*VIEWS, "best_skill.md"))
