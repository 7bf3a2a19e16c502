import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.volumes import volume

__all__ = ["volume"]

TEST_VARIABLES = "STREAMER_DATA", "STREAMER_REQUIRE_SERVICES"

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_sessionstart(session):
    """Compile once, before the workers start, so that they do not each do it."""
    if session.config.getoption("numprocesses", None):
        from streamer.config import KEYS, resolve
        from streamer.engine.warm_up import warm_up

        for preset in KEYS["model.preset"].__origin__.__args__:
            warm_up(resolve({"model.preset": preset, "device": "cpu"}))


@pytest.fixture(autouse=True, scope="session")
def _known_environment():
    """The caller's own settings stay out, and commands run on the CPU, where bits repeat."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("STREAMER_") and name not in TEST_VARIABLES:
                patch.delenv(name)
        patch.setenv("STREAMER_DEVICE", "cpu")
        yield


@pytest.fixture
def data_folder():
    if not os.environ.get("STREAMER_DATA"):
        pytest.skip("STREAMER_DATA does not name the folder of public data sets")
    return Path(os.environ["STREAMER_DATA"])
