import json
import stat

import pytest

from support.planted_secrets import SECRETS
from support.project import SEED, TOPICS, rule, topic_cases

VAGUE = {"check": "fit", "quote": "Name the queue.", "problem": "Vague.", "severity": "FAIL"}


@pytest.fixture
def live(project):
    return project.path / "triage" / "SKILL.md"


@pytest.mark.posix("makes symlinks")
def test_adopt_and_undo_keep_the_bytes_the_mode_and_the_link(project, train, live, skillopt):
    seed = ("\ufeff" + SEED.replace("\n", "\r\n")).encode()
    run = train(skill=seed)
    real = live.rename(project.path / "real.md")
    live.symlink_to(real)
    real.chmod(0o640)

    result = skillopt("adopt", run)
    result.stdout.fnmatch_lines(["Updated *", "*from 0.00 to 1.00*", "caution: It is unaudited*"])
    result.stdout.no_fnmatch_line("*unconfirmed*")
    assert result.outlines[-1].startswith("Next: commit")
    assert (result.ret, project.requests) == (0, [])
    assert real.read_bytes() == project.out("best_skill.md").read_bytes() != seed
    assert (live.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o640)
    skillopt("adopt", run).stdout.fnmatch_lines(["*is this skill already."])

    assert skillopt("adopt", "triage", "--undo").ret == 0
    assert real.read_bytes() == seed
    assert skillopt("adopt", run, "--undo").ret == 2


def test_a_clean_audit_leaves_no_caution_until_the_next_training(train, skillopt):
    run = train()
    skillopt("audit", run, "--no-model")
    skillopt("adopt", run).stdout.fnmatch_lines(["caution: No model reviewed it*"])
    skillopt("adopt", run, "--undo")
    skillopt("audit", run)
    skillopt("adopt", run).stdout.no_fnmatch_line("caution*")
    skillopt("adopt", run, "--undo")
    skillopt("train", "triage")
    skillopt("adopt", run).stdout.fnmatch_lines(["caution: It is unaudited*"])


def test_a_small_test_split_leaves_the_gain_unconfirmed(project, train, skillopt):
    result = skillopt("adopt", train(split="5:5:1"))
    assert (project.report()["verdict"], result.ret) == ("unconfirmed", 0)
    result.stdout.fnmatch_lines(["caution: The gain is unconfirmed*"])


def test_a_fail_needs_force(train, findings, live, skillopt):
    run = train()
    findings.append(VAGUE)
    skillopt("audit", run)
    skillopt("audit", "triage", "--no-model")
    result = skillopt("adopt", run)
    result.stderr.fnmatch_lines(["*has a FAIL (fit): Vague.", "*--force*"])
    assert (result.ret, live.read_text()) == (1, SEED)
    skillopt("adopt", run, "--force").stdout.fnmatch_lines(["Updated *", "forced: *FAIL*"])
    assert rule("refund") in live.read_text()


def test_a_fall_on_the_test_split_needs_force(project, live, skillopt):
    cases = [c | {"split": ("train", "selection")[n // 8]} for n, c in enumerate(topic_cases(16))]
    unknown = {"type": "exact", "expect": "unknown"}
    cases += [{"task": f"what of my {t}", "grader": unknown, "split": "test"} for t in TOPICS]
    project.suite(cases=cases)
    skillopt("train", "triage")
    result = skillopt("adopt", "triage")
    result.stderr.fnmatch_lines(["*The test score fell from 1.00 to 0.00*"])
    assert (result.ret, live.read_text()) == (1, SEED)
    assert skillopt("adopt", "triage", "--force").ret == 0
    assert live.read_text() != SEED


def test_an_unfinished_training_is_refused(project, live, skillopt):
    project.suite(cases=topic_cases(36))
    model = project.model

    def fails_at_the_end(request):
        if request.prompt == "late refund":
            raise RuntimeError("the service is down")
        return model(request)

    late = {"task": "late refund", "split": "test", "grader": {"type": "exact", "expect": "x"}}
    project.write("triage/late.cases.jsonl", json.dumps(late))
    project.model = fails_at_the_end
    assert skillopt("train", "triage").ret != 0
    result = skillopt("adopt", "triage")
    result.stderr.fnmatch_lines(["*The run is incomplete*"])
    assert (result.ret, live.read_text()) == (1, SEED)


def test_a_later_edit_is_never_lost(train, live, skillopt):
    run = train()
    live.write_text(SEED + "Mine.")
    result = skillopt("adopt", run, "--force")
    result.stderr.fnmatch_lines(["*changed since the run*"])
    assert (result.ret, live.read_text()) == (2, SEED + "Mine.")

    live.write_text(SEED)
    skillopt("adopt", run)
    live.write_text("Mine.")
    assert (skillopt("adopt", run, "--undo").ret, live.read_text()) == (2, "Mine.")


def test_a_fix_is_adopted_only_as_it_was_scored(project, train, findings, live, skillopt):
    run = train()
    findings.append(VAGUE)
    skillopt("audit", run)
    text = project.out("best_skill.md").read_text().replace("Name the", "Name one")
    fixed = project.write("fixed.md", text)
    skillopt("audit", run, "--fixed", fixed)
    skillopt("adopt", run).stderr.fnmatch_lines([f"Your fix *adopt {run} --fixed fixed.md"])

    fixed.write_text(text + "\nMore.")
    skillopt("adopt", run, "--fixed", fixed).stderr.fnmatch_lines(["*has not been scored*"])
    assert live.read_text() == SEED
    project.write("fixed.md", text)
    assert (skillopt("adopt", run, "--fixed", fixed).ret, live.read_text()) == (0, text)


def test_a_training_that_changed_nothing(project, live, skillopt):
    project.suite(cases=topic_cases(12), skill=SEED + "\n".join(map(rule, TOPICS)))
    skillopt("train", "triage")
    before = live.read_bytes()
    skillopt("adopt", "triage").stdout.fnmatch_lines(["*nothing to adopt."])
    assert live.read_bytes() == before


def test_a_report_cannot_choose_another_file(project, train, skillopt, tmp_path):
    run = train()
    report = json.loads(project.out("training.json").read_bytes())
    for other in (project.path / "setup.py", tmp_path / "SKILL.md"):
        other.write_bytes(SEED.encode())
        project.out("training.json").write_text(json.dumps(report | {"skill": str(other)}))
        assert (skillopt("adopt", run, "--force").ret, other.read_text()) == (2, SEED)
    assert skillopt("adopt", run, "--skill", other).ret == 0
    assert rule("refund") in other.read_text()


def test_a_fix_that_adds_a_secret_is_refused_whole(project, train, live, skillopt):
    seed, added = f"{SEED}Use {SECRETS['github'][0]}\n", SECRETS["anthropic"][0]
    run = train(skill=seed)
    fixed = project.write("fixed.md", f"{project.out('best_skill.md').read_text()}\nOr {added}\n")
    result = skillopt("adopt", run, "--fixed", fixed, "--force")
    result.stderr.fnmatch_lines(["*would add a secret (Anthropic key)*"])
    assert (result.ret, live.read_text()) == (2, seed)
