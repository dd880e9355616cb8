import pytest

from pytest_skillopt._suites.readers.other_formats import wrong_format


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("YAML", "# Cases\nscenarios:\n  - prompt: Hello\n", "end its name with .yaml"),
        ("YAML", "- task: Hello\n", "end its name with .yaml"),
        ("TOML", '[[cases]]\ntask = "Hello"\n', "cases.jsonl"),
        ("CSV", "task,label\nHello,greeting\n", "skillopt init SKILL --from"),
    ],
)
def test_another_format_is_named_whatever_the_file_is_called(project, name, text, advice):
    paths = [project.write(f"cases.{ending}", text) for ending in (name.lower(), "txt")]
    [renamed] = project.problems(text, "cases.json")
    for problem in [renamed, *map(wrong_format, paths)]:
        assert problem.cause.startswith(f"this is {name}")
        assert advice in problem.fix


def test_only_json_needs_no_more_than_a_new_name(project):
    assert "end its name" in wrong_format(project.write("cases.txt", '{"task": "a"}')).fix
    assert "convert it" in wrong_format(project.write("cases.xlsx", b"PK\3\4\xff")).fix
