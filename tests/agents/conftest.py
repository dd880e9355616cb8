import tempfile

import pytest

from pytest_skillopt._backends.registry import BUILT_IN, build_backend
from pytest_skillopt._suites.model_spec import ModelSpec
from support.agent_server import PROGRAMS, AgentServer


@pytest.fixture(params=PROGRAMS)
def service(request):
    return request.param


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def server(monkeypatch, shared_cache):
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache))
    with AgentServer() as server:
        yield server


@pytest.fixture
def build(service, server, monkeypatch, tmp_path, tmp_path_factory):
    model = server.serve(service, monkeypatch)
    scratch = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def build(timeout=90, **options):
        spec = ModelSpec(**{"model": model} | options)
        return build_backend(spec, BUILT_IN, root=tmp_path, timeout=timeout)

    yield build
    assert list(scratch.iterdir()) == []
