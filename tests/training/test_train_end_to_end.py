from support.project import topic_cases


def test_it(project):
    project.suite(cases=topic_cases(24))
    result = project.run("--skillopt-train")
    assert project.report()["verdict"] == "improved"
    assert result.ret == 0
