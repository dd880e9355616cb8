import json

import pytest

from support.fronts import skillopt as skillopt
from support.project import topic_cases, topic_model


@pytest.fixture
def findings(project):
    """What the simulated reviewer reports, for each skill that holds a finding's quote."""
    listed = []

    def model(request):
        if request.purpose != "audit":
            return topic_model(request)
        skill = request.prompt.partition("## Its seed")[0]
        return json.dumps({"findings": [each for each in listed if each["quote"] in skill]})

    project.model = model
    return listed


@pytest.fixture
def train(project, findings, skillopt):
    """Trains a suite whose four rules the simulated optimizer finds, and gives the run's folder."""

    def run(cases=36, **keys):
        project.suite(cases=topic_cases(cases), **keys)
        assert skillopt("train", "triage").ret == 0
        return "skillopt-out/triage"

    return run
