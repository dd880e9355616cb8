"""What the gate says of a change to a skill, and what it pays to say it."""

import json

import pytest

from pytest_skillopt import BackendError, FatalError, Response
from support.project import SEED, topic_cases, topic_model
from support.repository import (
    REWORDED,
    TRAINED,
    WITHOUT_REFUNDS,
    branch_off,
    commit,
    gate,
    skill_with,
    trained_suite,
)


@pytest.fixture
def repo(project):
    trained_suite(project)
    branch_off(project)
    return project


def named(flips):
    return [flip["case"] for flip in flips]


def test_a_deleted_rule_is_worse_and_its_cases_are_shown_with_both_replies(repo):
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    result, report = gate(repo)
    assert (result.ret, report["verdict"]) == (1, "worse")
    assert report["scores"] == {"base": 1, "head": 0.75}
    assert named(report["gate"]["broke"]) == ["c00", "c04"]
    assert "-- refund goes to billing" in report["gate"]["diff"]
    result.assert_outcomes(passed=6, xfailed=2, failed=1)
    result.stdout.fnmatch_lines(
        ["broke: c00 (base */*, head 0/*", "*task: *refund", "*base: billing", "*head: unknown"]
    )


def test_an_added_rule_is_better(project):
    project.suite(cases=topic_cases(8), skill=WITHOUT_REFUNDS)
    branch_off(project)
    project.write("triage/SKILL.md", TRAINED)
    commit(project)
    result, report = gate(project)
    assert (result.ret, report["verdict"]) == (0, "better")
    assert named(report["gate"]["fixed"]) == ["c00", "c04"]
    result.stdout.fnmatch_lines(["fixed: c00*", "*base: unknown", "*head: billing"])


def test_one_broken_case_is_worse_though_the_score_rose(project):
    project.suite(cases=topic_cases(4), skill=skill_with("refund"))
    branch_off(project)
    project.write("triage/SKILL.md", WITHOUT_REFUNDS)
    result, report = gate(project)
    assert (result.ret, report["scores"]) == (1, {"base": 0.25, "head": 0.75})
    assert named(report["gate"]["broke"]) == ["c00"]
    assert named(report["gate"]["fixed"]) == ["c01", "c02", "c03"]


def test_a_rewording_passes_for_one_draw_of_each_side_and_then_for_nothing(repo):
    repo.write("triage/SKILL.md", REWORDED)
    result, report = gate(repo)
    assert (result.ret, report["verdict"], len(repo.asked())) == (0, "no_regression_found", 16)
    assert "even decline of" in report["summary"]
    _, again = gate(repo)
    assert (again["verdict"], repo.asked()) == ("no_regression_found", [])


def test_a_plain_run_of_the_base_pays_for_that_side(repo):
    repo.run("--skillopt")
    repo.write("triage/SKILL.md", REWORDED)
    _, report = gate(repo)
    assert {request.system for request in repo.asked()} == {REWORDED}
    assert report["usage"]["target"]["reused"] == 8


def test_one_unlucky_draw_does_not_fail_the_change(repo):
    def unlucky(request):
        slip = request.system == REWORDED and request.trial == 0 and " 03 " in request.prompt
        return "unknown" if slip else topic_model(request)

    repo.model = unlucky
    repo.write("triage/SKILL.md", REWORDED)
    result, report = gate(repo)
    assert (result.ret, report["gate"]["noisy"]) == (0, ["c03"])
    assert len(repo.asked()) <= 2 * 16 + 2


def test_a_deterministic_target_is_not_asked_twice(repo):
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    _, report = gate(repo, deterministic=True)
    assert (report["verdict"], len(repo.asked())) == ("worse", 16)
    assert report["gate"]["sensitivity"]["decline"] == 0


def test_trials_are_drawn_on_both_sides(repo):
    repo.write("triage/SKILL.md", REWORDED)
    gate(repo, "--skillopt-trials=3")
    assert len({(r.system, r.prompt, r.trial) for r in repo.asked()}) == len(repo.asked()) == 48


def test_cases_that_fail_on_both_sides_are_pointed_out(project):
    project.suite(cases=topic_cases(4), skill=WITHOUT_REFUNDS)
    branch_off(project)
    project.write("triage/SKILL.md", WITHOUT_REFUNDS + "\nBe brief.\n")
    result, _ = gate(project)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["fail on both sides, so they cannot show a regression: c00"])


def test_a_suite_that_passes_nothing_says_that_it_saw_nothing(repo):
    repo.model = lambda request: "unknown"
    repo.write("triage/SKILL.md", REWORDED)
    assert "could not have seen a regression" in gate(repo)[1]["summary"]


@pytest.mark.slow
def test_fifty_skills_pay_for_the_one_that_changed(project):
    for number in range(50):
        project.suite(f"skills/s{number}", topic_cases(2), f"{TRAINED}Skill {number}.\n")
    branch_off(project)
    project.write("skills/s7/SKILL.md", f"{REWORDED}Skill 7.\n")
    result, report = gate(project, suite="skills--s8")
    assert (result.ret, report["verdict"]) == (0, "unchanged")
    assert ["Skill 7." in request.system for request in project.asked()] == [True] * 4


def test_other_line_ends_are_no_change(repo):
    repo.write("triage/SKILL.md", TRAINED.replace("\n", "\r\n"))
    assert (gate(repo)[1]["verdict"], repo.asked()) == ("unchanged", [])


def test_a_new_skill_runs_once_and_passes_whatever_it_scores(repo):
    repo.suite("new", topic_cases(4), SEED)
    result, report = gate(repo, suite="new")
    assert (result.ret, report["verdict"], len(repo.asked())) == (0, "new_skill", 4)
    assert report["scores"] == {"base": None, "head": 0}


@pytest.mark.parametrize(("text", "verdict"), [(TRAINED, "unchanged"), (WITHOUT_REFUNDS, "worse")])
def test_a_renamed_skill_is_compared_with_what_it_was(repo, text, verdict):
    repo.git("mv", "triage", "routing")
    repo.write("routing/SKILL.md", text)
    _, report = gate(repo, suite="routing")
    assert (report["verdict"], report["gate"]["changes"]["renamed_from"]) == (verdict, "triage")


def test_an_unrelated_skill_is_no_rename_and_the_deleted_suite_is_named(repo):
    repo.git("rm", "-r", "triage")
    repo.suite("poems", topic_cases(1), "Write four lines of verse on any subject.\n")
    result, report = gate(repo, suite="poems")
    assert report["verdict"] == "new_skill"
    result.stdout.fnmatch_lines(["*touches suites that have no verdict in this run: triage."])


def test_another_skill_can_be_gated_in_place_of_the_working_trees(repo):
    repo.write("drafts/shorter.md", WITHOUT_REFUNDS)
    assert gate(repo, "--skillopt-skill=drafts/shorter.md")[1]["verdict"] == "worse"


def test_a_selection_of_cases_is_owned_up_to(repo):
    repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
    result, report = gate(repo, "-k", "parcel")
    assert (result.ret, len(repo.asked())) == (0, 4)
    assert "Only 2 of 8 cases were selected." in report["notes"]


def test_a_changed_skill_whose_every_case_is_excluded_is_still_judged(repo):
    repo.suite(skill=WITHOUT_REFUNDS, exclude="*")
    trained_suite(repo, "other")
    result, report = gate(repo)
    assert (result.ret, named(report["gate"]["broke"])) == (1, ["c00", "c04"])


def test_the_target_is_never_guessed(repo, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    (repo.path / "skillopt.yaml").unlink()
    result, report = gate(repo)
    assert (result.ret, report["verdict"]) == (2, "incomplete")
    result.stdout.fnmatch_lines(["*never guesses its target*", "*--skillopt-target*"])


class TestFilesOfTheSkill:
    @pytest.fixture
    def repo(self, project):
        def reads_its_reference(request):
            queues = request.skill.files.get("references/queues.json")
            return json.loads(queues.data).get(request.prompt.split()[-1], "") if queues else ""

        trained_suite(project, cases=2)
        project.write("triage/references/queues.json", '{"refund": "billing"}')
        project.model, project.traits = reads_its_reference, {"agentic": True}
        branch_off(project)
        return project

    def test_an_agent_gets_each_sides_whole_folder(self, repo):
        repo.write("triage/references/queues.json", "{}")
        _, report = gate(repo)
        assert named(report["gate"]["broke"]) == ["c00"]
        assert report["gate"]["changed"] == ["triage/references/queues.json"]

    def test_a_deleted_file_is_a_change(self, repo):
        repo.git("rm", "triage/references/queues.json")
        assert gate(repo)[1]["verdict"] == "worse"

    @pytest.mark.posix("checks file modes")
    def test_a_script_that_may_no_longer_be_run_is_a_change(self, repo):
        script = repo.write("triage/scripts/route.sh", "echo billing")
        script.chmod(0o755)
        commit(repo)
        script.chmod(0o644)
        _, report = gate(repo, "--skillopt-base=HEAD")
        assert report["gate"]["changed"] == ["triage/scripts/route.sh"]

    @pytest.mark.posix("makes symlinks")
    def test_a_change_behind_a_link_is_seen(self, repo):
        (repo.path / "shared").mkdir()
        repo.git("mv", "triage/references/queues.json", "shared")
        (repo.path / "triage/references").mkdir(exist_ok=True)
        (repo.path / "triage/references/queues.json").symlink_to("../../shared/queues.json")
        commit(repo)
        assert gate(repo, "--skillopt-base=HEAD")[1]["verdict"] == "unchanged"
        repo.write("shared/queues.json", "{}")
        assert gate(repo, "--skillopt-base=HEAD")[1]["verdict"] == "worse"

    def test_a_file_that_git_ignores_is_no_change(self, repo):
        repo.write(".gitignore", "*.log")
        repo.write("triage/scripts/last.log", "noise")
        assert (gate(repo)[1]["verdict"], repo.asked()) == ("unchanged", [])

    def test_a_chat_target_is_not_paid_for_a_change_that_it_cannot_see(self, repo):
        repo.model, repo.traits = topic_model, {}
        repo.write("triage/references/queues.json", "{}")
        result, report = gate(repo)
        assert (report["verdict"], repo.asked()) == ("no_regression_found", [])
        result.stdout.fnmatch_lines(["*A chat target is not sent *queues.json*not tested."])


class TestErrorsAreNeverAPass:
    @pytest.mark.parametrize("side", [TRAINED, REWORDED], ids=["base", "head"])
    @pytest.mark.parametrize("error", [BackendError, FatalError, ZeroDivisionError])
    def test_one_failed_call_on_either_side(self, repo, side, error):
        def fails_once(request):
            if request.system == side and " 05 " in request.prompt:
                raise error("the service is down")
            return topic_model(request)

        repo.model = fails_once
        repo.write("triage/SKILL.md", REWORDED)
        result, report = gate(repo)
        assert (result.ret, report["verdict"]) == (1, "incomplete")
        assert report["scores"] == {"base": None, "head": None}
        assert "the service is down" in report["errors"][0]

    def test_the_error_says_which_case_and_side_and_a_rerun_pays_only_for_that(self, repo):
        def fails_at_the_base(request):
            if request.system == TRAINED and " 05 " in request.prompt:
                raise BackendError("the service is down")
            return topic_model(request)

        repo.model = fails_at_the_base
        repo.write("triage/SKILL.md", REWORDED)
        gate(repo)[0].stdout.fnmatch_lines(["*Errors at the base: c05."])
        repo.model = topic_model
        assert (gate(repo)[0].ret, len(repo.asked())) == (0, 1)

    def test_a_failure_while_a_suspect_is_drawn_again(self, repo):
        def fails_later(request):
            if request.trial:
                raise BackendError("the service is down")
            return topic_model(request)

        repo.model = fails_later
        repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
        result, report = gate(repo)
        assert (result.ret, report["verdict"]) == (1, "incomplete")

    def test_a_budget_that_ends_before_a_suspect_is_settled(self, repo):
        repo.write("triage/SKILL.md", WITHOUT_REFUNDS)
        result, report = gate(repo, max_calls=18)
        assert (result.ret, report["verdict"], len(repo.asked())) == (1, "incomplete", 18)

    @pytest.mark.posix("needs the command grader")
    @pytest.mark.parametrize("folder", ["triage", "new"])
    def test_a_grader_that_cannot_run_on_a_new_case_or_skill(self, repo, folder):
        broken = {
            "task": "about refund",
            "grader": {"type": "command", "cmd": "exit 127", "sandbox": False},
        }
        repo.suite(folder, [*topic_cases(8), broken], TRAINED)
        result, report = gate(repo, suite=folder)
        assert (result.ret, report["verdict"]) == (1, "incomplete")

    def test_a_case_that_can_never_run_stops_it_before_any_call(self, repo):
        tools = {"id": "t", "task": "x", "grader": {"type": "file_exists", "path": "a.txt"}}
        repo.suite(cases=[*topic_cases(8), tools], skill=REWORDED)
        result, report = gate(repo)
        assert (result.ret, report["verdict"], repo.asked()) == (1, "incomplete", [])

    def test_but_a_refusal_is_the_skills_own_failure(self, repo):
        def refuses(request):
            return Response("", stop="refused") if "please" in request.system else "billing"

        repo.model = refuses
        repo.write("triage/SKILL.md", REWORDED)
        assert gate(repo)[1]["verdict"] == "worse"
