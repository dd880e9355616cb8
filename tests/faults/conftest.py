import sys
from contextlib import ExitStack
from functools import cache

import pytest


@pytest.fixture(scope="package")
def launcher():
    if sys.platform != "linux":
        pytest.skip("the campaign finds processes that were left behind with Linux's subreaper")
    from support.campaign.launcher import Launcher

    with Launcher() as launcher:
        yield launcher


@pytest.fixture(scope="package")
def ground(launcher, tmp_path_factory):
    """Gives a scenario's Ground by its name."""
    from support.campaign.trials import Ground

    with ExitStack() as stack:
        yield cache(
            lambda name: stack.enter_context(Ground(name, tmp_path_factory.mktemp("g"), launcher))
        )
