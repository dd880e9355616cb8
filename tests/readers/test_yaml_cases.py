import pytest

CONVERSATION = """\
# Refunds
- id: 010
  task: |
    Order {{order}} never came.
  vars: {order: 1.10}
  turns:
    - task: 42
      grader: &polite
        type: rubric
        criteria:
          - Apologises
- task: Is it in stock?  # asked daily
  grader: {type: exact, expect: no}
- task: Which version?
  grader:
    type: all
    graders: [*polite, {type: contains_all, expect: [1.10, 1e3], ignore_case: no}]
"""


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_texts_stay_as_they_were_written(project, save):
    refund, stock, version = project.read(save(CONVERSATION), "cases.yaml")
    assert (refund.id, refund.task, refund.line) == ("010", "Order 1.10 never came.\n", 2)
    assert (refund.turns[0].task, refund.turns[0].grader.criteria) == ("42", ("Apologises",))
    assert (stock.task, stock.line, stock.grader("No").hard) == ("Is it in stock?", 12, 1)
    wanted = version.grader.graders[1]
    assert (wanted("1.10 1e3").hard, wanted("1.1 1000").soft, wanted.ignore_case) == (1, 0, False)


def test_a_number_stays_one_where_it_is_compared_as_one(project):
    text = "cases:\n- task: Pay\n  grader: {type: tool_called, name: pay, arguments: {sum: 5.50}}"
    [case] = project.read(text, "pay.cases.yml")
    assert (case.grader.arguments, case.line) == ({"sum": 5.5}, 2)


@pytest.mark.parametrize(
    ("second", "line", "cause"),
    [
        ("- task: b\n  grader: {type: exakt}", 3, "unknown grader type"),
        ("- task: b\n  expected_output: c", 3, "`grader` is missing"),
        ("- just a text", 3, "a case must have keys"),
        ("- task: b\n  task: c", 4, "already set on line 3"),
        ("- task: Fix issue #12\n  grader: {type: exact, expect: a}", 3, "'#12' for a comment"),
        ("- task: Note: this", 3, "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_line(project, second, line, cause):
    first = "- task: a\n  grader: {type: exact, expect: a}\n"
    [problem] = project.problems(first + second, "cases.yaml")
    assert problem.line == line
    assert cause in problem.cause


def test_aliases_cannot_blow_a_file_up(project, monkeypatch):
    monkeypatch.setattr("pytest_skillopt._core.limits.YAML_VALUES", 1000)
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 10)]
    [problem] = project.problems("\n".join(["a0: &a0 x", *levels]), "cases.yaml")
    assert "aliases expanded" in problem.cause
