"""Rules for every test of this project."""

import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["pytester", "support.project"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Downloads of the small model need the certificates, the proxy and the hub's settings.
KEPT = ("PATH", "LANG", "TMPDIR", "PYTEST_", "PYTHON", "HF_HUB_", "HF_ENDPOINT", "SSL_CERT_")
KEPT += ("REQUESTS_CA_BUNDLE", "HTTPS_PROXY", "https_proxy", "OPENBLAS_")
# Without these, Windows has no shell, sockets or temporary folder, and Wine no random numbers.
KEPT += ("SYSTEMROOT", "COMSPEC", "TEMP", "TMP", "USERNAME", "WINE")
MODEL_CACHE = os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface"))


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, which children would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    if sys.platform == "win32" and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"not on Windows: it {mark.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.skipped and collector.config.getoption("no_skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _bare_environment(monkeypatch, tmp_path_factory):
    """No test sees the developer's keys, logins or transcripts."""
    for name in list(os.environ):
        if not name.startswith(KEPT):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", home := str(tmp_path_factory.mktemp("home")))
    if sys.platform == "win32":
        monkeypatch.setenv("USERPROFILE", home)
    monkeypatch.setenv("HF_HOME", MODEL_CACHE)
