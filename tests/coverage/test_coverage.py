"""`skillopt coverage`, on a scripted model."""

from support.project import SEED, rule, topic_cases


def statuses(project):
    return {each["text"]: each["status"] for each in project.report()["coverage"]}


def test_a_rule_is_guarded_by_the_cases_that_break_without_it(project):
    project.suite(cases=topic_cases(12), skill=f"{SEED}\n{rule('refund')}\n")
    assert project.run("--skillopt-coverage").ret == 0
    assert statuses(project) == {"Name the queue.": "untested", rule("refund"): "guarded"}
