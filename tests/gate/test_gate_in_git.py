"""How the gate finds the merge base, and that it only reads the repository."""

import re
import shutil
import subprocess

import pytest

from support.project import topic_cases
from support.repository import (
    REWORDED,
    TRAINED,
    WITHOUT_REFUNDS,
    branch_off,
    commit,
    gate,
    pushed,
    trained_suite,
)


@pytest.fixture
def repo(project):
    trained_suite(project, cases=4, deterministic=True)
    branch_off(project)
    return project


def become_a_clone(project, origin, *options):
    shutil.move(project.path / ".git", origin)
    clone = origin.with_name("clone")
    project.git("clone", "--quiet", "--branch=change", *options, origin.as_uri(), str(clone))
    shutil.move(clone / ".git", project.path / ".git")


def run_the_fix(project, result):
    command = re.search(r"fix: .*run `(.*?)`", result.stdout.str())[1]
    subprocess.run(command, shell=True, cwd=project.path, check=True, capture_output=True)


def test_what_main_gained_since_the_branch_is_not_held_against_it(project):
    project.suite(cases=topic_cases(4), skill=WITHOUT_REFUNDS)
    branch_off(project)
    start = project.git("rev-parse", "HEAD").stdout.strip()
    project.git("switch", "main")
    project.write("triage/SKILL.md", TRAINED)
    commit(project)
    project.git("switch", "change")
    _, report = gate(project)
    assert (report["verdict"], report["gate"]["commit"]) == ("unchanged", start)


def test_the_checkout_and_its_git_folder_are_untouched(repo):
    def snapshot():
        paths = [*(repo.path / ".git").rglob("*"), *(repo.path / "triage").rglob("*")]
        return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}

    repo.write("triage/SKILL.md", REWORDED)
    repo.git("add", "triage")
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    repo.write(".git/hooks/post-index-change", "#!/bin/sh\ntouch triage/hooked").chmod(0o755)
    before = snapshot()
    assert gate(repo)[1]["verdict"] == "worse"
    assert snapshot() == before


@pytest.mark.parametrize("variable", ["GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"])
def test_a_pull_requests_base_comes_before_main_and_the_flag_before_both(
    repo, monkeypatch, variable
):
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    commit(repo)
    repo.git("branch", "release")
    monkeypatch.setenv(variable, "release")
    assert gate(repo)[1]["verdict"] == "unchanged"
    assert gate(repo, "--skillopt-base=main")[1]["verdict"] == "worse"


@pytest.mark.posix("runs sh")
@pytest.mark.parametrize(
    "options",
    [["--depth=1"], ["--depth=1", "--no-single-branch"], ["--single-branch"]],
    ids=" ".join,
)
@pytest.mark.parametrize("flags", [[], ["--skillopt-base=main"]], ids=["default", "named"])
def test_a_clone_that_lacks_the_base_gets_a_command_that_mends_it(repo, tmp_path, options, flags):
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    commit(repo)
    repo.git("switch", "main")
    become_a_clone(repo, tmp_path / "origin", *options)
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    result, report = gate(repo, *flags)
    assert (result.ret, report["verdict"], repo.asked()) == (2, "incomplete", [])
    assert ("fetch-depth: 0" in result.stdout.str()) == ("--depth=1" in options)
    run_the_fix(repo, result)
    assert gate(repo, *flags)[1]["verdict"] == "worse"


@pytest.mark.parametrize("ref", ["mian", "--output=x"])
def test_a_ref_that_is_not_there_is_named(repo, ref):
    result, _ = gate(repo, f"--skillopt-base={ref}")
    assert result.ret == 2
    result.stdout.fnmatch_lines([f"*this clone has no '{ref}'", "*fix: name a branch or commit*"])


def test_outside_a_repository(project, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(project.path.parent))
    trained_suite(project)
    result, report = gate(project)
    assert (result.ret, report["verdict"]) == (2, "incomplete")
    result.stdout.fnmatch_lines(["*git finds no repository here*"])


def test_a_rootdir_below_the_top_of_the_repository(project):
    project.write("app/pytest.ini", "[pytest]")
    project.settings("app", target="fake", deterministic=True)
    trained_suite(project, "app/.claude/skills/tri age é[1]")
    branch_off(project)
    project.write("app/.claude/skills/tri age é[1]/SKILL.md", WITHOUT_REFUNDS)
    project.git("mv", "app/.claude/skills/tri age é[1]", "app/.claude/skills/tri age é")
    result = project.run("--skillopt-gate", "app")
    result.stdout.fnmatch_lines(["*skillopt gate .claude/skills/tri age é: worse*"])


def test_a_skill_at_the_top_of_the_repository(project):
    trained_suite(project, ".")
    branch_off(project)
    assert gate(project, suite="_root")[1]["verdict"] == "unchanged"
    project.write("SKILL.md", WITHOUT_REFUNDS)
    assert gate(project, suite="_root")[1]["verdict"] == "worse"


def test_a_linked_worktree(repo, tmp_path):
    repo.git("worktree", "add", str(tmp_path / "tree"))
    (tmp_path / "tree/triage/SKILL.md").write_text(WITHOUT_REFUNDS)
    repo.run("--skillopt-gate", str(tmp_path / "tree")).stdout.fnmatch_lines(["*triage: worse*"])


def test_inside_a_git_hook(repo, monkeypatch):
    """Git gives its hooks these, relative to the top of the repository."""
    monkeypatch.setenv("GIT_DIR", ".git")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    assert gate(repo)[1]["verdict"] == "worse"


def test_export_attributes_do_not_hide_the_base(repo):
    repo.write(".gitattributes", "triage export-ignore\n*.md text eol=crlf\n")
    commit(repo)
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    assert gate(repo, "--skillopt-base=HEAD")[1]["verdict"] == "worse"


def test_a_skill_that_git_ignores_is_never_called_unchanged(repo):
    repo.write(".gitignore", "private")
    trained_suite(repo, "private")
    _, report = gate(repo, suite="private")
    assert report["verdict"] == "new_skill"
    assert "does not track the skill" in report["notes"][0]


def test_a_skill_that_is_installed_by_a_link(repo):
    (repo.path / ".claude/skills").mkdir(parents=True)
    (repo.path / ".claude/skills/triage").symlink_to("../../triage")
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    result = repo.run("--skillopt-gate", ".claude/skills/triage")
    result.stdout.fnmatch_lines(["*triage: worse*"])


def test_a_skill_of_more_files_than_a_command_line_should_name(project):
    trained_suite(project, ".", cases=1)
    for number in range(210):
        project.write(f"references/{number}.md", "text")
    branch_off(project)
    project.write("references/7.md", "other text")
    assert "not sent references/7.md," in gate(project, suite="_root")[1]["notes"][0]


class TestOnTheDefaultBranch:
    @pytest.fixture
    def main(self, repo):
        repo.git("switch", "--quiet", "main")
        return repo

    def test_a_clean_tree_is_judged_against_the_commit_before(self, main):
        assert gate(main)[1]["verdict"] == "new_skill"
        main.write("triage/SKILL.md", WITHOUT_REFUNDS)
        commit(main)
        result, report = gate(main)
        assert (result.ret, report["verdict"], report["gate"]["ref"]) == (1, "worse", "HEAD~1")
        assert gate(main, "--skillopt-base=HEAD")[1]["verdict"] == "unchanged"
        main.write("triage/SKILL.md", f"{WITHOUT_REFUNDS}Thanks.")
        assert gate(main)[1]["verdict"] == "no_regression_found"

    def test_a_merge_is_judged_whole(self, repo):
        repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
        commit(repo)
        commit(repo)
        repo.git("switch", "main")
        repo.git("merge", "--no-ff", "--no-edit", "change")
        assert gate(repo)[1]["verdict"] == "worse"

    def test_so_is_a_push_of_several_commits(self, main, monkeypatch, tmp_path):
        before = main.git("rev-parse", "HEAD").stdout.strip()
        main.write("triage/SKILL.md", WITHOUT_REFUNDS)
        commit(main)
        commit(main)
        verdicts = []
        for start in (before, "0" * 40, "f" * 40):
            pushed(monkeypatch, tmp_path, start)
            verdicts.append(gate(main)[1]["verdict"])
        assert verdicts == ["worse", "new_skill", "incomplete"]

    def test_a_shallow_clone_lacks_the_commit_before(self, main, tmp_path):
        main.write("triage/SKILL.md", WITHOUT_REFUNDS)
        commit(main)
        become_a_clone(main, tmp_path / "origin", "--depth=1", "--branch=main")
        result, _ = gate(main)
        assert result.ret == 2
        run_the_fix(main, result)
        assert gate(main)[1]["verdict"] == "worse"


def test_a_shallow_clone_of_one_branch_is_not_gated_against_itself(repo, tmp_path):
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    commit(repo)
    commit(repo)
    become_a_clone(repo, tmp_path / "origin", "--depth=2")
    result, report = gate(repo)
    assert (result.ret, report["verdict"]) == (2, "incomplete")
    result.stdout.fnmatch_lines(["*only branch is change*", "*fix: it is shallow: run*"])


def test_a_repository_without_a_commit_is_told_to_make_one(project):
    trained_suite(project)
    project.git("init", "--quiet")
    result = project.run("--skillopt-gate")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*commit the skill and its cases first*"])
