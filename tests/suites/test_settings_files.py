import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.settings_files import file_layer, flag_layer, resolve_settings
from support.project import topic_cases

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def read(tmp_path, text, *flags):
    path = tmp_path / "skillopt.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve_settings([file_layer(path), *map(flag_layer, flags)])


def test_flags_win_over_the_suite_which_wins_over_the_rootdir(project):
    project.settings(target="fake", trials=2, max_reply_tokens=10)
    project.suite(cases=topic_cases(1), trials=3)
    project.run("--skillopt")
    assert [request.max_tokens for request in project.requests] == [10, 10, 10]
    project.run("--skillopt", "--skillopt-trials=4", "--skillopt-fresh")
    assert len(project.requests) == 4


def test_a_file_as_windows_saves_it(tmp_path):
    settings = read(tmp_path, "\ufeffsplit: 2:1:7\r\n\r\nrevision: 2026-01-02\r\nexclude: 7\r\n")
    assert (settings.split, settings.revision, settings.exclude) == ("2:1:7", "2026-01-02", ["7"])


def test_numbers_and_text_are_read_as_written(tmp_path):
    text = "revision: 1.10\nexclude: [007, 1.10, no]\nseed: 010\ntarget: {extra_body: {p: 1e-3}}"
    settings = read(tmp_path, text)
    assert (settings.revision, settings.exclude) == ("1.10", ["007", "1.10", "no"])
    assert (settings.seed, settings.target.extra_body) == (10, {"p": 0.001})
    assert read(tmp_path, "", "exclude=[1.10]").exclude == ["1.10"]


@pytest.mark.parametrize("name", ["skillopt.yml", "skillopt.yaml.txt"])
def test_a_misnamed_file_is_not_passed_over(tmp_path, name):
    (tmp_path / name).write_text("max_cost: 1")
    with pytest.raises(InputError, match=r"rename it skillopt\.yaml"):
        file_layer(tmp_path / "skillopt.yaml")


def test_what_is_written_wins_over_a_preset(tmp_path):
    settings = read(tmp_path, "epochs: 3", "preset=paper")
    assert (settings.epochs, settings.batch_size, settings.gate) == (3, 40, "strict")


def test_a_roles_options_do_not_follow_it_to_another_service(tmp_path):
    text = "target: {model: 'openai:a', base_url: 'http://localhost:1', api_key_env: K}"
    same = read(tmp_path, text, "target=openai:b", "target.extra_body.seed=1").target
    assert (same.model, same.api_key_env, same.extra_body) == ("openai:b", "K", {"seed": 1})
    other = read(tmp_path, text, "target=anthropic:c").target
    assert (other.base_url, other.api_key_env) == (None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nepoch: 2", r"yaml:2: unknown setting 'epoch'\n.*did you mean 'epochs'"),
        ("target:\n  model: x\n  base_uri: y", r"yaml:3: .*\n.*did you mean 'base_url'"),
        ("base_url: x", "belongs to a role"),
        ("epochs: 0", r"yaml:1: epochs cannot be 0\n.*greater than or equal to 1"),
        ("epochs: yes", "epochs cannot be True"),
        ("min_score: 80%", "min_score cannot be"),
        ("max_cost: .nan", "max_cost cannot be"),
        ("max_calls:", "max_calls has no value"),
        ("split: 80/20", "three whole shares"),
        ("max_edits: 2\nmin_edits: 3", "at most max_edits"),
        ("seed: 1\nseed: 2", "yaml:2: 'seed' is already set on line 1"),
        ("target:\n\tmodel: x", "yaml:2: this is not valid YAML"),
        ("epochs:2", "space after the colon"),
        ("epochs: 2".encode("utf-16"), "UTF-16"),
        ("# é\nseed: 1".encode("cp1252"), "yaml:1: byte 0xE9 is not UTF-8"),
        ("seed: !!python/object/apply:os.getpid []", "tags are not read"),
        ("target: {extra_body: {a: !!binary aGk=}}", "tags are not read"),
        (r'revision: "\UFFFFFFFF"', "not valid YAML"),
        (r'revision: "\ud800"', "not valid YAML"),
        ("seed: 1\nepochs:\u00a02", "yaml:2: .*no-break space"),
        ("target:\n  model: x\n  base_url:", "yaml:3: target.base_url has no value"),
        ("exclude: a, b", "should be a list"),
        ("exclude: [" + "a," * 3000 + "]", "over 2,000 values"),
        (LAUGHS, "aliases"),
        ("a: &a [*a]", "aliases"),
        ("[" * 5000, "nests over"),
        ("#" * 70_000, "the limit is"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_gets_its_line_cause_and_fix(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


WORDS = [
    *Settings.model_fields,
    *": \n[]{}&*!-?'\"#1",
    ": ",
    "\n  ",
    "<<",
    "!!int ",
    "!!bool ",
    "model",
]


@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text())
def test_any_text_gives_settings_or_our_own_error(tmp_path, text):
    for arguments in ((text,), ("", text)):
        try:
            outcome = read(tmp_path, *arguments)
        except InputError as error:
            outcome = error.problems[0].fix
        assert outcome
