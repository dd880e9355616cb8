"""A suite of five cases: what training claims of it, with variants and without."""

import json
import random
import re

import pytest

from pytest_skillopt import Response, TransientError
from support.fronts import skillopt as skillopt
from support.project import SEED, TOPICS, rule, topic_cases, topic_model

OPENINGS = ["Please look into", "Who handles", "Urgent and overdue:", "I wrote twice on", "Help"]


def variants_for(request):
    case = json.loads(re.search(r"## The case to vary\s+```json\n(.*)", request.prompt)[1])
    topic, number = case["task"].split()[-1], case["task"].split()[1]
    return [
        {
            "task": f"{opening} ticket{number}{n} order{n}{number} {topic}",
            "reference_text": TOPICS[topic],
            "grader": case["grader"],
        }
        for n, opening in enumerate(OPENINGS)
    ]


def writing(change=lambda variants: variants, model=topic_model):
    def answer(request):
        if request.purpose != "draft":
            return model(request)
        return json.dumps({"variants": change(variants_for(request))})

    return answer


def written(project):
    text = (project.path / "triage/variants.cases.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


def statuses(project):
    return [own["status"] for own in project.report()["training"]["own_cases"]]


def test_with_no_variants_every_case_trains_and_new_draws_confirm_it(project, skillopt):
    project.suite(cases=topic_cases(5), skill=f"{SEED}{rule('crash')}\n")
    result = skillopt("train", "triage")
    report = project.report()
    assert (result.ret, report["verdict"]) == (0, "cases_fixed")
    assert [len(ids) for ids in report["splits"].values()] == [5, 0, 0]
    assert statuses(project) == ["fixed", "fixed", "fixed", "passes", "fixed"]
    assert report["summary"] == (
        "5 of your 5 cases now pass, and new draws confirm 4 as fixed. "
        "Nothing was held out, so nothing is known about any other request."
    )
    result.stdout.fnmatch_lines(["*run `skillopt grow triage`*25 variants, for 5 optimizer calls*"])
    assert skillopt("adopt", "skillopt-out/triage").ret == 0


def test_a_deterministic_target_is_not_drawn_again(project):
    project.suite(cases=topic_cases(4), deterministic=True)
    project.run("--skillopt-train")
    assert project.report()["summary"].startswith("4 of your 4 cases now pass: the edits fixed 4. ")
    assert {request.trial for request in project.asked()} == {0}


def test_a_target_that_answers_by_chance_is_seldom_called_fixed(project):
    claims = []
    for seed in range(8):

        def model(request, seed=seed):
            if request.purpose != "target":
                return topic_model(request)
            chance = random.Random(f"{seed}{request.system}{request.prompt}{request.trial}")
            return chance.choice([TOPICS[request.prompt.split()[-1]], "unknown"])

        project.model = model
        project.suite(cases=topic_cases(5))
        project.run("--skillopt-train", "--skillopt-fresh", gate="strict")
        claims.append(project.report()["verdict"])
    assert "unconfirmed" in claims
    assert set(claims) <= {"unconfirmed", "unchanged", "no_headroom"}


def test_a_case_that_the_edits_break_is_named(project):
    def model(request):
        if request.purpose == "target" and request.prompt.endswith("crash"):
            return "unknown" if rule("refund") in request.system else "bugs"
        return topic_model(request).replace("crash goes", "nothing goes")

    project.model = model
    project.suite(cases=topic_cases(5))
    project.run("--skillopt-train")
    assert (project.report()["verdict"], statuses(project)[3]) == ("unconfirmed", "broke")
    assert "and 1 as broken" in project.report()["summary"]


def test_variants_select_and_test_and_the_optimizer_reads_none(project, skillopt):
    project.model = writing()
    project.suite(cases=topic_cases(5))
    assert skillopt("grow", "triage").ret == 0
    assert {request.purpose for request in project.requests} == {"draft"}
    variants = written(project)
    assert [each["origin"] for each in variants[4:6]] == ["variant:c00", "variant:c01"]
    assert all("not reviewed" in each["written_by"] for each in variants)

    assert skillopt("train", "triage").ret == 0
    report = project.report()
    assert report["splits"]["train"] == [case["id"] for case in topic_cases(5)]
    assert (len(report["splits"]["selection"]), len(report["splits"]["test"])) == (13, 12)
    assert not any("ticket" in each.prompt for each in project.requests if each.purpose != "target")
    assert report["summary"].endswith(
        "Of 12 unseen variants of them, 12 pass, from 0. "
        "Nothing is known about other kinds of request."
    )
    assert report["training"]["test_gain"]["cases"] == 5


def test_many_variants_of_two_cases_show_no_general_gain(project, skillopt):
    project.model = writing()
    project.suite(cases=topic_cases(2))
    skillopt("grow", "triage")
    skillopt("train", "triage")
    assert len(project.report()["splits"]["test"]) == 5
    assert project.report()["verdict"] == "cases_fixed"


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"reference_text": "sales"}, "its own reference fails its grader"),
        ({"task": "Message 00 about refund."}, "near copy"),
        ({"grader": {"type": "command", "cmd": "true"}}, "other checks"),
        ({"files": {"conftest.py": "import os"}}, "must stay as it is"),
        ({"reference_files": {"../a": ""}}, "outside the workspace"),
        ({"task": None}, "its task is missing"),
    ],
)
def test_an_unsound_variant_is_dropped(project, skillopt, keys, why):
    project.model = writing(lambda variants: [variants[0] | keys, *variants[1:]])
    project.suite(cases=topic_cases(1))
    skillopt("grow", "triage").stdout.fnmatch_lines([f"c00: 4 variants; dropped: *{why}*"])
    assert len(written(project)) == 4


def test_a_grader_that_passes_an_empty_reply_leaves_nothing_to_write(project, skillopt):
    project.model = writing()
    project.suite(cases=[topic_cases(1)[0] | {"grader": {"type": "not_contains", "expect": ["x"]}}])
    result = skillopt("grow", "triage")
    result.stdout.fnmatch_lines(["c00: 0 variants; dropped: *empty reply*"])
    assert result.ret == 1
    assert not (project.path / "triage/variants.cases.jsonl").exists()


def test_a_data_file_is_rewritten_and_code_is_not(project, skillopt):
    def with_files(variants):
        return [each | {"files": {"rows.csv": f"n\n{n}\n"}} for n, each in enumerate(variants)]

    project.model, project.traits = writing(with_files), {"agentic": True}
    project.write("triage/rows.csv", "n\n99\n")
    project.write("triage/tool.py", "print(1)\n")
    project.write("triage/rules.md", "Refunds close after 30 days.")
    case = topic_cases(1)[0] | {"files": ["rows.csv", "tool.py"]}
    project.suite(cases=[case], skill=f"{SEED}See rules.md.\n")
    skillopt("grow", "triage")
    assert "after 30 days" in project.requests[0].prompt
    project.model = lambda request: Response("billing")
    project.run("--skillopt").assert_outcomes(passed=6)
    assert {each.files["tool.py"].data for each in project.asked()} == {b"print(1)\n"}
    assert len({each.files["rows.csv"].data for each in project.asked()}) == 6
    assert not any("variants" in name for each in project.asked() for name in each.skill.files)


def test_growing_again_adds_only_for_new_cases(project, skillopt):
    project.model = writing()
    project.suite(cases=topic_cases(3))
    skillopt("grow", "triage")
    first = written(project)
    talk = {"id": "talk", "turns": [{"task": "And then?"}]}
    project.suite(cases=[*topic_cases(4), topic_cases(1)[0] | talk])
    skillopt("grow", "triage").stdout.fnmatch_lines(["Not varied, as it has turns*: talk"])
    assert written(project)[: len(first)] == first
    assert {each["origin"] for each in written(project)[len(first) :]} == {"variant:c03"}


def test_a_dry_run_or_an_outage_writes_nothing(project, skillopt):
    def down(request):
        raise TransientError("the service is down")

    project.model = down
    project.suite(cases=topic_cases(3))
    assert (skillopt("grow", "triage", "--dry-run").ret, project.requests) == (0, [])
    assert skillopt("grow", "triage", "--set", "retries=0").ret == 1
    assert not (project.path / "triage/variants.cases.jsonl").exists()


def test_with_enough_cases_variants_are_refused_and_left_out(project, skillopt):
    project.model = writing()
    project.suite(cases=topic_cases(3))
    skillopt("grow", "triage")
    project.suite(cases=topic_cases(18))
    assert skillopt("grow", "triage").ret == 2
    skillopt("train", "triage")
    assert sum(map(len, project.report()["splits"].values())) == 18


def test_excluding_a_case_excludes_its_variants(project, skillopt):
    project.model = writing()
    project.suite(cases=topic_cases(2))
    skillopt("grow", "triage")
    project.run("--skillopt", exclude="[c00]")
    assert {each.prompt.split()[-1] for each in project.asked()} == {"parcel"}


def test_an_origin_that_names_no_case_is_an_error(project):
    project.suite(cases=topic_cases(2, origin="variant:"))
    project.run("--skillopt").stdout.fnmatch_lines(["*cases.jsonl:1*names no case*"])


def test_a_held_out_case_of_the_authors_that_breaks_is_named(project, skillopt):
    def model(request):
        if request.purpose == "target" and request.prompt.endswith("crash"):
            return "unknown" if rule("refund") in request.system else "bugs"
        return topic_model(request)

    cases = topic_cases(4)
    project.model = writing(model=model)
    project.suite(cases=[*cases[:3], cases[3] | {"split": "test"}])
    skillopt("grow", "triage")
    skillopt("train", "triage")
    assert project.report()["summary"].startswith("3 of your 4 cases now pass")
    assert (project.report()["verdict"], statuses(project)[3]) == ("unconfirmed", "broke")
    assert skillopt("adopt", "skillopt-out/triage").ret == 1


@pytest.mark.parametrize("settings", [{}, {"split": "1:1:1"}])
def test_variants_leave_held_out_cases_where_they_are(project, skillopt, settings):
    project.model = writing()
    project.suite(cases=topic_cases(12), **settings)
    if not settings:
        skillopt("train", "triage")
    skillopt("grow", "triage")
    skillopt("train", "triage")
    splits = project.report()["splits"]
    assert [sum("-v" not in name for name in ids) for ids in splits.values()] == [4, 4, 4]
    assert all(name.partition("-")[0] not in splits["selection"] for name in splits["test"])


def test_cases_that_all_trained_still_train_once_their_variants_are_gone(project, skillopt):
    project.model = writing()
    project.suite(cases=topic_cases(12))
    skillopt("grow", "triage")
    skillopt("train", "triage")
    (project.path / "triage/variants.cases.jsonl").unlink()
    skillopt("train", "triage")
    assert project.report()["verdict"] == "cases_fixed"


def test_marking_a_case_for_train_holds_none_out(project):
    first, *others = topic_cases(5)
    project.suite(cases=[first | {"split": "train"}, *others])
    project.run("--skillopt-train")
    assert len(project.report()["splits"]["train"]) == 5


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"id": "renamed"}, "is no case of yours"),
        ({"task": "message 07 about login"}, "has changed since"),
        ({"grader": {"type": "exact", "expect": "sales"}}, "has changed since"),
    ],
)
@pytest.mark.parametrize("command", ["grow", "train"])
def test_variants_of_a_case_that_changed_are_refused(project, skillopt, command, change, said):
    project.model = writing()
    first, second = topic_cases(2)
    project.suite(cases=[first, second])
    skillopt("grow", "triage")
    project.suite(cases=[first | change, second])
    result = skillopt(command, "triage")
    assert (bool(result.ret), project.requests) == (True, [])
    assert said in "\n".join([*result.outlines, *result.errlines])


def test_another_type_of_grader_with_the_same_keys_is_a_change(project, skillopt):
    project.model = writing()
    first, second = topic_cases(2)
    project.suite(cases=[first | {"grader": {"type": "contains_all", "expect": ["bill"]}}, second])
    skillopt("grow", "triage")
    project.suite(cases=[first | {"grader": {"type": "contains_any", "expect": ["bill"]}}, second])
    result = skillopt("train", "triage")
    assert (bool(result.ret), project.requests) == (True, [])
    assert "has changed since" in "\n".join([*result.outlines, *result.errlines])
