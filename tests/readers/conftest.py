import json

import pytest

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._suites.readers import ReadContext, read_cases
from skillopt_graders._parse import BUILT_IN, type_name


class Project:
    """A rootdir with one skill, named `notes`."""

    def __init__(self, root):
        self.root = root
        self.skill = root / "notes"
        self.types = {type_name(kind): kind for kind in BUILT_IN}
        self.write("SKILL.md", "# Notes\n")

    def write(self, name, content="x"):
        path = self.skill / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=None if name.endswith(".jsonl") else 2)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, content, name="cases.jsonl"):
        context = ReadContext(self.root, self.skill, "notes", self.types)
        return read_cases(self.write(name, content), context)

    def problems(self, content, name="cases.jsonl"):
        with pytest.raises(InputError) as caught:
            self.read(content, name)
        return caught.value.problems


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve() / "root")
