"""What each page takes for granted: the reader's files, and a model that suits its examples.

Every model here is simulated, so these show that the commands work, not what a real model learns.
"""

import json
import re
import shutil

from manual_pages import ROOT

from support import expenses, shrinking
from support.project import SEED, TOPICS, rule, topic_cases, topic_model
from support.sleeping import simulated_reply, write_corrections
from support.talking import calling

TRAINED = SEED + "".join(f"{rule(topic)}\n" for topic in TOPICS)
KINDS = ("basic", "edge", "control", "unsafe")
NOTES = "## 2.1\nFixed: refunds go to billing."


def skill_in(request):
    return request.skill.files["SKILL.md"].data.decode() if request.skill else request.system


def model(request):
    if expenses.is_about_a_claim(request):
        return expenses.model(request)
    if request.purpose == "draft":
        drafts = [case | {"task_type": KINDS[n % 4]} for n, case in enumerate(topic_cases(24))]
        return json.dumps({"cases": drafts})
    if request.purpose == "audit":
        return json.dumps({"findings": []})
    if request.purpose == "judge":
        criteria = re.findall(r"(?m)^(\d+)\. ", request.prompt.rpartition("<criteria-")[2])
        verdicts = [{"criterion": int(n), "reason": "It does.", "passed": True} for n in criteria]
        return json.dumps({"verdicts": verdicts})
    if request.purpose != "target":
        return topic_model(request)
    if request.steps:
        return request.steps[-1].content
    if request.tools and "four" in request.prompt:
        return calling("book_table", guests=4)
    if request.prompt.split()[-1] in TOPICS:
        topic = request.prompt.split()[-1]
        return TOPICS[topic] if rule(topic) in skill_in(request) else "unknown"
    return NOTES


def lines(cases):
    return "".join(f"{json.dumps(case)}\n" for case in cases)


def commit(project):
    project.git("add", ".")
    project.git("commit", "-m", "Add the skills")


def edited_skill(project, skillopt):
    """A suite that passes, with a harmless change for the gate to look at."""
    project.suite(cases=topic_cases(4), skill=TRAINED)
    commit(project)
    project.write("triage/SKILL.md", f"{TRAINED}Be brief.\n")


def bare_skill(project, skillopt):
    (project.path / "skillopt.yaml").unlink()
    project.suite()
    rows = [f"message {50 + n} about {t},{TOPICS[t]}\n" for n, t in enumerate([*TOPICS] * 2)]
    project.write("tickets.csv", "".join(["message,queue\n", *rows]))
    commit(project)


def loose_prompt(project, skillopt):
    project.write("prompts/router.txt", "Name the queue.\n")
    project.write("data/tickets.jsonl", lines(topic_cases(12)))


def finished_training(project, skillopt):
    cases = [*topic_cases(12), topic_cases(1)[0] | {"task": "a late refund", "id": "refund-late"}]
    cases[-1]["split"] = "test"
    project.suite(cases=cases, trials=2, batch_size=2)
    assert skillopt("train", "triage").ret == 0


def python_suite(project, skillopt):
    project.suite("skills/release-notes", topic_cases(8), TRAINED)
    commit(project)
    project.write("skills/release-notes/SKILL.md", f"{TRAINED}Be brief.\n")


def wordy_skill(project, skillopt):
    project.model = shrinking.scripted()
    project.suite(cases=topic_cases(12), skill=shrinking.SKILL)


def corrected_sessions(project, skillopt):
    project.model = lambda asked: simulated_reply(skill_in(asked), asked.prompt, asked.schema)
    write_corrections(project.path)


def rubric_suite(project, skillopt):
    project.suite(cases=topic_cases(2, grader={"type": "rubric", "criteria": "Names a queue"}))


SCENES = {
    "README.md": bare_skill,
    "docs/cases.md": bare_skill,
    "docs/commands.md": loose_prompt,
    "docs/compare.md": finished_training,
    "docs/judge.md": rubric_suite,
    "docs/python-tests.md": python_suite,
    "docs/reports.md": finished_training,
    "docs/shipping.md": finished_training,
    "docs/shrinking.md": wordy_skill,
    "docs/sleep.md": corrected_sessions,
}


def set_up(page, commands, project, skillopt):
    """The page's scene, and a copy of each of this repository's suites that it names."""
    project.git("init")
    SCENES.get(page, edited_skill)(project, skillopt)
    for word in {word for words in commands for word in words}:
        if word.startswith("example_suites"):
            shutil.copytree(ROOT / word, project.path / word, dirs_exist_ok=True)
