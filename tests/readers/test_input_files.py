import os

import pytest

from pytest_skillopt._core import limits


def case(*files):
    return {"task": "t", "grader": {"type": "exact", "expect": "a"}, "files": files}


def test_files_and_folders_keep_their_paths(project):
    sources = [project.write(name) for name in ("a.txt", "app/b.py", "app/c/d.py", "../all/e.csv")]
    (read,) = project.read(case("./a.txt", "app/", "app\\b.py", "../all/e.csv"))
    names = ["a.txt", "app/b.py", "app/c/d.py", "all/e.csv"]
    assert read.files == {name: path.resolve() for name, path in zip(names, sources, strict=True)}


def test_a_folder_never_brings_the_answers_or_the_seed_skill(project):
    withheld = ["skillopt.yaml", "evals/evals.json", "held-out.jsonl", "tasks.json", ".git/HEAD"]
    withheld += ["cases.jsonl~", "evals/evals.json.bak"]
    kept = ["data.csv", "todo/tasks.json", "evals/fixture/SKILL.md"]
    for name in withheld + kept:
        project.write(name)
    (project.skill / "innocent.txt").symlink_to("held-out.jsonl")
    assert sorted(project.read(case("."), "mine.txt")[0].files) == sorted(kept)


@pytest.mark.parametrize("name", ["cases.jsonl", "held-out.jsonl"])
def test_naming_the_answers_is_refused(project, name):
    project.write(name)
    assert "the answers" in project.problems(case(name))[0].cause


def test_a_missing_file_is_what_the_case_lacks(project):
    project.write("here.txt")
    (read,) = project.read(case("here.txt", "gone.txt"))
    assert list(read.files) == ["here.txt"]
    assert "'gone.txt' does not exist" in read.lacks


@pytest.mark.posix("makes symlinks")
@pytest.mark.parametrize("entry", ["../../out.txt", "../../none", "{outside}", "link", "folder"])
def test_nothing_comes_from_outside_the_rootdir(project, entry):
    outside = project.write("../../out.txt")
    (project.skill / "link").symlink_to(outside)
    project.write("folder/a.txt").with_name("link").symlink_to(outside)
    (problem,) = project.problems(case(entry.format(outside=outside)))
    assert "outside the rootdir" in problem.cause


@pytest.mark.posix("makes symlinks")
def test_links_inside_the_rootdir_are_followed(project):
    source = project.write("../common/a.txt").resolve()
    (project.skill / "link").symlink_to(source.parent)
    assert project.read(case("link", str(source)))[0].files == {
        "link/a.txt": source,
        "common/a.txt": source,
    }


@pytest.mark.posix("makes symlinks")
def test_loops_pipes_and_clashes_are_refused(project):
    project.write("loop/a.txt").with_name("again").symlink_to(".")
    os.mkfifo(project.skill / "pipe")
    for name in ("a.txt", "../a.txt", "b", "../b/c"):
        project.write(name)
    assert "folders deep" in project.problems(case("loop"))[0].cause
    assert "neither a file nor a folder" in project.problems(case("pipe"))[0].cause
    assert "would both be" in project.problems(case("a.txt", "../a.txt"))[0].cause
    assert "both a file and a folder" in project.problems(case("b", "../b/c"))[0].cause


@pytest.mark.parametrize("limit", ["WORKSPACE_FILES", "WORKSPACE_BYTES"])
def test_workspace_limits(project, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    for name in "abc":
        project.write(name)
    assert len(project.read(case("a", "b"))[0].files) == 2
    assert "limit of 2" in project.problems(case("a", "b", "c"))[0].cause
