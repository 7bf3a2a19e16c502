import pytest

from tests.helpers import engine, shop


@pytest.fixture(scope="package")
def events():
    return shop(6000, users=200, items=300)


@pytest.fixture(scope="package")
def learned(events):
    with engine() as streamer:
        streamer.learn(events)
        yield streamer
