import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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
