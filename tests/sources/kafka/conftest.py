import logging

import pytest

from tests.broker import broker as broker


@pytest.fixture(autouse=True)
def _log_information(caplog):
    caplog.set_level(logging.INFO, "streamer")
