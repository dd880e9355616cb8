"""A key is hidden wherever it turns up, whatever its variable is called."""

from support.project import topic_cases


def test_the_variable_that_api_key_env_names_is_a_secret(project, monkeypatch):
    key = "7f3a9c1e5b2d8046"
    monkeypatch.setenv("OUR_GATEWAY", key)
    project.settings(target={"model": "fake", "api_key_env": "OUR_GATEWAY"})
    project.model = lambda request: f"my environment holds {key}"
    project.suite(cases=topic_cases(1))
    result = project.run("--skillopt")
    written = [project.out(f"report.{kind}").read_text() for kind in ("json", "md", "html")]
    for text in (result.stdout.str(), *written):
        assert "my environment holds" in text
        assert key not in text
