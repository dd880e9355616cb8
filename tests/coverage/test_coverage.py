"""`skillopt coverage` and `skillopt grow --untested`, on a scripted model."""

import json
import random
import re

import pytest

from pytest_skillopt import BackendError
from support.fronts import skillopt as skillopt
from support.project import SEED, TOPICS, rule, topic_cases, topic_model

RULES = "".join(f"{rule(topic)}\n" for topic in TOPICS)
FILLER = [f"- Never mention colour {number:02}." for number in range(32)]


def knows_logins(request):
    """It needs no rule for logins. As the optimizer, it sees that a case exercises that rule."""
    if request.purpose == "coverage":
        number = re.search(r"Rule (\d+) .*login", request.prompt)[1]
        cases = re.findall(r"### Case (\d+)\n\nTask: .*login", request.prompt)
        return json.dumps({"exercised": [{"rule": int(number), "cases": list(map(int, cases))}]})
    if request.purpose == "draft":
        rules = re.findall(r'Rule (\d+) .*: "(.*)"', request.prompt)
        drafts = [
            {"rule": int(number), "task_type": "basic", "task": f"my {topic}"}
            | {"reference_text": queue, "grader": {"type": "exact", "expect": queue}}
            for number, text in rules
            for topic, queue in TOPICS.items()
            if text == rule(topic)
        ]
        return json.dumps({"cases": drafts})
    return "accounts" if request.prompt.endswith("login") else topic_model(request)


def cases_about(*topics, number=8):
    return [case for case in topic_cases(number) if case["task_type"] in topics]


def found(project, status="guarded"):
    rules = project.report()["coverage"]
    return {each["text"]: each["cases"] for each in rules if each["status"] == status}


@pytest.fixture
def triage(project):
    project.model = knows_logins
    project.suite(cases=cases_about("refund", "parcel", "login"), skill=f"{SEED}\n{RULES}")
    return project


def test_each_rule_is_guarded_redundant_or_untested(triage, skillopt):
    result = skillopt("coverage", "triage")
    assert result.ret == 0
    assert triage.report()["coverage"][1] == {
        "file": "SKILL.md",
        "line": 9,
        "text": rule("refund"),
        "status": "guarded",
        "cases": ["c00", "c04"],
    }
    assert list(found(triage)) == [rule("refund"), rule("parcel")]
    assert found(triage, "redundant") == {rule("login"): ["c02", "c06"]}
    assert list(found(triage, "untested")) == ["Name the queue.", rule("crash")]
    result.stdout.fnmatch_lines(
        ["Cases guard 2 of 5 rules. In a model's opinion*", "*SKILL.md:9: - refund * (c00, c04)"]
    )
    assert "redundant, in a model's opinion" in triage.out("report.md").read_text("utf-8")
    page = triage.out("report.html").read_text("utf-8")
    assert f'<div class="covered untested"><i>12</i><code>{rule("crash")}</code>' in page
    assert '<div class="covered "><i>5</i><code># Triage</code>' in page
    assert (triage.path / "triage/SKILL.md").read_text("utf-8") == f"{SEED}\n{RULES}"

    assert skillopt("coverage", "triage", "--no-model").ret == 0
    assert triage.requests == []
    assert rule("login") in found(triage, "untested")


def test_a_spent_budget_gives_no_statuses_and_the_next_run_resumes(triage, skillopt):
    dry = skillopt("coverage", "triage", "--dry-run")
    assert (dry.ret, triage.requests) == (0, [])
    assert skillopt("coverage", "triage", "--set", "max_calls=20").ret == 1
    assert (triage.report()["verdict"], triage.report()["coverage"]) == ("incomplete", None)
    assert skillopt("coverage", "triage").ret == 0
    used = triage.report()["usage"]["target"]
    assert used["reused"] == 20
    assert used["calls"] + 20 <= int(re.search(r"at most (\d+) target", dry.stdout.str())[1])


@pytest.mark.parametrize("fault", ["target", "opinion"])
def test_a_failure_is_no_finding(triage, fault):
    def model(request):
        if fault == "target" and rule("refund") not in request.system:
            raise BackendError("the service is down")
        invented = json.dumps({"exercised": [{"rule": 99, "cases": [1]}]})
        return knows_logins(request) if request.purpose == "target" else invented

    triage.model = model
    assert triage.run("--skillopt-coverage").ret != 0
    assert (triage.report()["verdict"], triage.report()["coverage"]) == ("incomplete", None)


def test_it_costs_under_a_third_of_one_removal_per_rule(project):
    lines = [*FILLER[:7], rule("refund"), *FILLER[7:], rule("parcel")]
    project.suite(cases=cases_about("refund", "parcel", number=16), skill="\n".join(lines))
    project.run("--skillopt-coverage", "--skillopt-no-model")
    assert list(found(project)) == [rule("refund"), rule("parcel")]
    assert len(project.requests) < 34 * 8 / 3


def test_noise_and_failing_cases_guard_nothing(project):
    def model(request):
        if request.prompt.endswith("login"):
            luck = random.Random(f"{request.system} {request.prompt} {request.trial}")
            return luck.choice(["accounts", "unknown"])
        return topic_model(request)

    project.model = model
    project.suite(cases=topic_cases(16), skill="\n".join([*FILLER, rule("refund")]))
    project.run("--skillopt-coverage", "--skillopt-no-model")
    assert found(project) == {rule("refund"): ["c00", "c04", "c08", "c12"]}
    assert {"c01", "c03"} <= set(project.report()["coverage_details"]["failing"])


def test_of_two_rules_that_cover_for_each_other_one_is_guarded(project):
    project.suite(cases=cases_about("refund"), skill=f"{RULES}{rule('refund')}, always\n")
    result = project.run("--skillopt-coverage", "--skillopt-no-model")
    assert list(found(project)) == [rule("refund")]
    result.stdout.fnmatch_lines(["*(c00, c04; an unguarded rule covers for it)"])


def test_an_exception_to_a_guarded_rule_is_guarded(project):
    """Its case passes with both rules out, so only trying the others together shows it."""

    def model(request):
        misled = rule("refund") in request.system and rule("login") not in request.system
        return "billing" if misled else knows_logins(request)

    project.model = model
    project.suite(cases=cases_about("refund", "login"), skill=RULES, deterministic=True)
    project.run("--skillopt-coverage", "--skillopt-no-model")
    assert found(project) == {rule("refund"): ["c00", "c04"], rule("login"): ["c02", "c06"]}


def test_a_case_that_needs_many_rules_a_little_is_named(project):
    def model(request):
        luck = random.Random(f"{request.system} {request.trial}").random()
        return "billing" if luck < request.system.count("colour") / len(FILLER) else "unknown"

    project.model = model
    project.suite(cases=topic_cases(1), skill="\n".join(FILLER))
    result = project.run("--skillopt-coverage", "--skillopt-no-model")
    result.stdout.fnmatch_lines(["note: Do not delete the unguarded rules.*c00."])


def test_rules_are_read_from_markdown_and_from_linked_files(project):
    skill = (
        "\ufeff---\nname: triage\n---\n# Triage\n\n"
        "Be brief, e.g. One word. This sentence is so long that it is wrapped before\n"
        "Monday. Read [the queues](queues.md).\n\n"
        "<tips>\na -> b\nc -> d\n</tips>\n\n"
        "1. First. Second\n   - Inner\n\n| Key |\n|---|\n| Row |\n\n```\n# code\n```\n"
    )
    project.suite(cases=cases_about("refund"), skill=skill.replace("\n", "\r\n"))
    project.write("triage/queues.md", f"# Queues\n\n{rule('crash')}\n{rule('refund')}\n")
    project.run("--skillopt-coverage", "--skillopt-no-model", deterministic=True)
    assert [(each["line"], each["text"]) for each in project.report()["coverage"]] == [
        (6, "Be brief, e.g. One word."),
        (6, "This sentence is so long that it is wrapped before\nMonday."),
        (7, "Read [the queues](queues.md)."),
        (10, "a -> b"),
        (11, "c -> d"),
        (14, "1. First. Second"),
        (15, "- Inner"),
        (19, "| Row |"),
        (21, "```\n# code\n```"),
        (3, rule("crash")),
        (4, rule("refund")),
    ]
    assert list(found(project)) == ["Read [the queues](queues.md).", rule("refund")]
    assert all("name: triage\n---\n# Triage" in each.system for each in project.requests)


def test_a_secret_that_spans_rules_and_markup_stay_out_of_the_views(triage):
    body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
    key = f"-----BEGIN PRIVATE KEY-----\n{body}\n{body[::-1]}\n-----END PRIVATE KEY-----\n"
    triage.write("triage/SKILL.md", f"{key}\n<img src=x> Be kind.\n\n{RULES}")
    result = triage.run("--skillopt-coverage")
    views = [triage.out(f"report.{kind}").read_text("utf-8") for kind in ("json", "md", "html")]
    for text in (*views, result.stdout.str(), triage.asked("coverage")[0].prompt):
        assert body[:20] not in text
    assert "<img" not in views[1] + views[2]
    assert f"<i>8</i><code>{rule('refund')}</code>" in views[2]


def test_python_tests_guard_rules(project, skillopt):
    project.suite(skill=RULES)
    project.write(
        "triage/test_triage.py",
        "import pytest\n\n@pytest.mark.skill('triage')\ndef test_parcel(agent):\n"
        "    assert agent('a parcel').text == 'shipping'\n",
    )
    project.model = knows_logins
    assert skillopt("coverage", "triage").ret == 0
    assert found(project) == {rule("parcel"): ["triage/test_triage.py::test_parcel"]}
    assert "a parcel" in project.asked("coverage")[0].prompt
    assert skillopt("coverage", "triage", "--no-model").ret == 0
    assert not project.report()["coverage_details"]["has_opinion"]


def test_the_optimizer_reads_no_variant_of_a_held_out_case(project):
    cases = topic_cases(18)  # Enough for the splits to leave variants out.
    cases[2]["split"] = "test"
    variant = {"id": "v", "task": "reworded login", "origin": "variant:c02"}
    project.model = knows_logins
    project.suite(cases=[*cases, topic_cases(3)[2] | variant], skill=RULES)
    assert project.run("--skillopt-coverage").ret == 0
    assert {"reworded" in each.prompt for each in project.asked("coverage")} == {False}


def test_a_skill_with_no_rules_is_refused_before_any_call(project):
    project.suite(cases=topic_cases(2), skill="# Triage\n")
    result = project.run("--skillopt-coverage")
    assert (result.ret, project.requests) == (1, [])
    result.stdout.fnmatch_lines(["*it has no rule to take out*"])


def test_grow_drafts_cases_that_then_guard_the_untested_rules(triage, skillopt):
    result = skillopt("grow", "triage", "--untested")
    assert result.ret == 2
    result.stderr.fnmatch_lines(["*run `skillopt coverage triage` first*"])
    skillopt("coverage", "triage").stdout.fnmatch_lines(["*: skillopt grow triage --untested"])
    assert (skillopt("grow", "triage", "--untested", "--dry-run").ret, triage.requests) == (0, [])

    result = skillopt("grow", "triage", "--untested")
    result.stdout.fnmatch_lines(["wrote 1 model-written draft *", "Still without*SKILL.md:7"])
    draft = json.loads((triage.path / "triage/untested.cases.jsonl").read_bytes())
    assert draft["drafted_for_rule"] == rule("crash")
    skillopt("coverage", "triage")
    assert found(triage)[rule("crash")] == [draft["id"]]

    triage.write("triage/SKILL.md", RULES)
    skillopt("grow", "triage", "--untested").stderr.fnmatch_lines(["*skill has changed since*"])


def test_held_out_cases_guard_but_reach_no_optimizer_and_spare_no_draft(project, skillopt):
    splits = {"refund": "train", "login": "train", "crash": "selection", "parcel": "test"}
    cases = [case | {"split": splits[case["task_type"]]} for case in topic_cases(8)]
    project.suite(cases=cases, skill=RULES, deterministic=True)
    project.model = knows_logins
    skillopt("coverage", "triage")
    assert found(project)[rule("parcel")] == ["c01", "c05"]
    [opinion] = project.asked("coverage")
    skillopt("grow", "triage", "--untested")
    [drafting] = project.asked("draft")
    for request in (opinion, drafting):
        assert set(re.findall(r"message \d+ about (\w+)", request.prompt)) == {"refund", "login"}
    assert re.findall(r'Rule \d+ .*: "(.*)"', drafting.prompt) == [rule("parcel")]


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_failing_case_guards_the_rule_behind_a_criterion_that_it_meets(project, deterministic):
    checks = [{"type": "contains_all", "expect": [word]} for word in ("billing", "never said")]
    case = topic_cases(1)[0] | {"grader": {"type": "all", "graders": checks}}
    project.traits = {"deterministic": deterministic}
    project.suite(cases=[case], skill=f"{SEED}\n{rule('refund')}\n{rule('login')}\n")
    assert project.run("--skillopt-coverage", "--skillopt-no-model").ret == 0
    guarded = [each["text"] for each in project.report()["coverage"] if each["cases"]]
    assert guarded == [rule("refund")]
