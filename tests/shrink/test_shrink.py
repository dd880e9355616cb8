"""`skillopt shrink`, on a scripted model."""

import json
import random
import re

import pytest

from pytest_skillopt import FatalError
from support.fronts import skillopt as skillopt
from support.project import SEED, rule, topic_cases
from support.shrinking import SKILL, SMALLER, UNTESTED, WORDY, scripted


@pytest.fixture
def suite(project):
    project.model, project.traits = scripted(), {"deterministic": True}
    return project.suite(cases=topic_cases(24), skill=SKILL)


def best(project):
    return project.out("best_skill.md").read_bytes().decode()


def reasons(project):
    cuts = project.report()["shrinking"]["cuts"]
    return {cut["target"]: (cut["status"], cut["reason"]) for cut in cuts}


def test_it_removes_merges_and_tightens_and_ends_in_audit_and_adopt(project, suite, skillopt):
    result = skillopt("shrink", "triage")
    assert (result.ret, project.report()["verdict"], best(project)) == (0, "smaller", SMALLER)
    result.stdout.fnmatch_lines(
        [
            "The skill is *% smaller *1.00 to 1.00, within the margin of 2 points. "
            "A loss of up to * points could have gone unseen*",
            "*Kept word for word: 2 untested rules*",
            "Next: skillopt audit *",
        ]
    )
    assert (suite / "SKILL.md").read_bytes().decode() == SKILL

    splits = project.report()["splits"]
    read = "".join(request.prompt for request in project.requests if request.purpose != "target")
    assert {f"c{number}" for number in re.findall(r"message (\d+)", read)} <= set(splits["train"])

    skillopt("shrink", "triage")
    assert (project.requests, best(project)) == ([], SMALLER)
    assert skillopt("audit", "skillopt-out/triage", "--no-model").ret == 0
    assert skillopt("adopt", "skillopt-out/triage").ret == 0
    assert (suite / "SKILL.md").read_bytes().decode() == SMALLER


def test_untested_rules_go_only_when_asked(project, suite):
    project.run("--skillopt-shrink", drop_untested=True)
    assert UNTESTED not in best(project)
    assert project.report()["shrinking"]["untested_dropped"] == 2


def test_windows_line_ends_stay(project, suite):
    project.suite(skill=SKILL.replace("\n", "\r\n"))
    project.run("--skillopt-shrink")
    assert best(project) == SMALLER.replace("\n", "\r\n")


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_cut_that_breaks_cases_is_dropped_and_the_others_stay(project, suite, deterministic):
    project.traits = {"deterministic": deterministic}
    project.model = scripted({WORDY: rule("parcel"), rule("refund"): "- refunds"})
    project.run("--skillopt-shrink")
    assert best(project) == SMALLER
    cuts = project.report()["shrinking"]["cuts"]
    [bad] = [cut for cut in cuts if cut["content"] == "- refunds"]
    assert (bad["status"], bad["reason"][:16]) == ("rejected", "it does worse on")


def test_noise_does_not_keep_a_skill_large(project, suite):
    steady = scripted()

    def noisy(request):
        luck = random.Random(f"{request.system}{request.prompt}{request.trial}").random()
        return "unknown" if request.purpose == "target" and luck < 0.05 else steady(request)

    project.model, project.traits = noisy, {}
    project.run("--skillopt-shrink")
    assert best(project) == SMALLER


def test_a_loss_on_the_test_split_counts_against_the_margin(project, suite, skillopt):
    hard = topic_cases(1, split="test")[0] | {"id": "hard", "task": "an odd one about login"}
    hard["grader"] = {"type": "exact", "expect": "accounts"}
    project.suite(cases=[*topic_cases(24), hard], skill=SKILL)
    project.model = scripted(knows=lambda task: re.search(r"\d about (login|crash)", task))
    result = skillopt("shrink", "triage")
    assert (project.report()["verdict"], best(project)) == ("unchanged", SKILL)
    result.stdout.fnmatch_lines(["The skill stays as it is*past the margin of 2 points."])
    assert "accepted" not in {status for status, _ in reasons(project).values()}

    result = skillopt("shrink", "triage", "--set", "margin=0.2")
    result.stdout.fnmatch_lines(["note: It fails hard, which passed before*"])
    assert skillopt("adopt", "skillopt-out/triage").ret == 0
    assert (suite / "SKILL.md").read_bytes().decode() == SMALLER


def test_links_placeholders_and_secrets_stay(project, suite):
    key = "ghp_" + "Zq8Lm3Xv9Rt2Kp7Wn4Bc6Yd1Hs5Jf0Ga8UeQ"
    link, slot = "- Mail goes to the desks in [desks](desks.md)", "- Post goes to {{desk}}"
    project.write("triage/desks.md", f"{UNTESTED}\n{rule('crash')}\n")
    kept = f"{link}\n{slot}\n- The key {key} goes to nobody\n"
    project.suite(skill=f"{SEED}\n{kept}{rule('refund')}\n{WORDY}\n")
    project.run("--skillopt-shrink")
    assert best(project) == f"{SEED}\n{kept}{rule('refund')}\n{rule('parcel')}\n"
    assert project.out("best_skill/desks.md").read_text() == f"{UNTESTED}\n"
    assert reasons(project)[link] == ("refused", "nothing would name desks.md any more")
    asked = [request for request in project.requests if request.purpose != "target"]
    assert not any(key in request.prompt for request in asked)
    assert (
        key not in project.out("report.json").read_text() + project.out("report.html").read_text()
    )


def test_quick_tries_only_the_optimizers_cuts(project, suite):
    project.run("--skillopt-shrink", preset="quick")
    assert best(project) == SKILL.replace(WORDY, rule("parcel"))
    assert len(project.asked()) == 2 * 24


def test_a_run_that_a_cap_or_an_outage_stops_changes_nothing_and_goes_on(project, suite):
    result = project.run("--skillopt-shrink", "--skillopt-dry-run")
    most = int(re.search(r"at most ([\d,]+) target", result.stdout.str())[1].replace(",", ""))
    assert project.requests == []

    assert project.run("--skillopt-shrink", max_calls=40).ret == 1
    sent = [(request.system, request.prompt) for request in project.asked()]

    def down(request):
        if request.purpose == "shrink":
            raise FatalError("down")
        return scripted()(request)

    project.model = down
    assert project.run("--skillopt-shrink").ret == 1
    assert (project.report()["verdict"], best(project)) == ("incomplete", SKILL)
    sent += [(request.system, request.prompt) for request in project.asked()]

    project.model = scripted()
    assert project.run("--skillopt-shrink").ret == 0
    sent += [(request.system, request.prompt) for request in project.asked()]
    assert best(project) == SMALLER
    assert len(sent) == len(set(sent)) <= most


def test_with_nothing_held_out_it_refuses_before_any_call(project, suite):
    project.suite(cases=topic_cases(4), skill=SKILL)
    result = project.run("--skillopt-shrink")
    assert (bool(result.ret), project.requests) == (True, [])
    assert "no case is held out" in result.stdout.str()


def test_the_unseen_loss_is_one_that_so_few_cases_could_really_hide(project, suite):
    project.run("--skillopt-shrink")
    assert 0.68**8 < 0.05 < 0.69**8
    assert "8 held-out cases" in (summary := project.report()["summary"])
    assert "A loss of up to 32 points" in summary


@pytest.mark.parametrize(
    "kept",
    [
        "- If mail goes to a VIP\n  - Promise a date\n",
        "1. If mail goes to a VIP, run\n\n   ```\n   notify\n   ```\n",
        "When mail goes to a lawyer, never\nsay these:\n\n- Sorry\n",
        "**If mail goes to a VIP**\n\n| Do | When |\n|---|---|\n| Call | Now |\n",
    ],
)
def test_a_rule_stays_while_another_hangs_on_it(project, suite, kept):
    spare = f"\nWhat goes to others:\n\n{rule('login')}\n  {rule('crash')}\n"
    project.suite(skill=f"{SMALLER}\nSome more.\n\n{kept}{spare}")
    project.run("--skillopt-shrink")
    assert best(project) == f"{SMALLER}\nSome more.\n\n{kept}"


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("parcel goes to shipping", rule("parcel")),
        (f"{rule('parcel')}\n- Always", f"{rule('parcel')}\n  - Always"),
        (f"{rule('parcel')}\n```", WORDY),
    ],
)
def test_a_shorter_text_does_not_run_into_its_neighbours(project, suite, text, result):
    skill = f"{SEED}\n- Mind these\n  {UNTESTED}\n  {WORDY}\n  - Be kind\n"
    project.suite(skill=skill)
    project.model = scripted({WORDY: text})
    project.run("--skillopt-shrink", preset="quick")
    assert best(project) == skill.replace(WORDY, result)


def test_the_last_mention_of_an_agents_image_stays(project, suite):
    logo = "- assets/logo.png goes to the top\n"
    project.write("triage/assets/logo.png", b"\x89PNG\0\xff")
    project.suite(skill=SKILL + logo)
    project.traits |= {"agentic": True}
    project.run("--skillopt-shrink")
    assert best(project) == f"{SMALLER}\n## Known to all\n\n{logo}"


def test_a_template_still_renders_and_holds_the_task_while_rules_are_out(project):
    tests = [
        {"vars": {"mail": c["task"]}, "assert": [{"type": "equals", "value": "billing"}]}
        for c in topic_cases(72)[::4]
    ]
    config = {"prompts": ["file://prompt.txt"], "tests": tests}
    project.write("triage/promptfooconfig.yaml", json.dumps(config))
    rest = "\n\n{% if mail %}Some mail came.\nIt says: {{mail}}\n{% endif %}\n"
    project.write("triage/prompt.txt", f"{rule('refund')}\n{rule('login')}{rest}")

    def model(request):
        if request.purpose != "target":
            return scripted()(request)
        assert "about refund" in request.prompt
        return "billing" if rule("refund") in request.prompt else "unknown"

    project.model, project.traits = model, {"deterministic": True}
    project.run("--skillopt-coverage", "triage/promptfooconfig.yaml")
    statuses = [each["status"] for each in project.report()["coverage"]]
    assert statuses == ["guarded", "redundant", "untested", "untested"]
    project.run("--skillopt-shrink", "triage/promptfooconfig.yaml")
    assert best(project) == rule("refund") + rest


def test_the_judge_is_checked_and_never_on_the_test_split(project, suite):
    grader = {"type": "rubric", "criteria": ["Is professional"]}
    project.suite(cases=topic_cases(18, grader=grader), skill=SKILL, judge_checks=2)
    verdict = json.dumps({"verdicts": [{"criterion": 1, "reason": "Yes.", "passed": True}]})
    project.model = lambda request: verdict if request.purpose == "judge" else scripted()(request)
    result = project.run("--skillopt-shrink")
    result.stdout.fnmatch_lines(["*judge check: 2 cases*", "*empty*: Is professional*"])
    report = project.report()
    assert set(report["judge"]["checked"]).isdisjoint(report["splits"]["test"])
