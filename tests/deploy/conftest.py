import pytest

from tests.broker import broker, require_programs

__all__ = ["broker"]


@pytest.fixture(scope="session")
def promtool():
    require_programs("promtool")
    return "promtool"
