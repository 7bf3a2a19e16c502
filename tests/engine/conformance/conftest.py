"""What every model preset must hold. Each test in this folder runs once for each."""

from functools import partial

import pytest

from streamer.config import KEYS
from tests import helpers


@pytest.fixture(scope="module", autouse=True, params=KEYS["model.preset"].__origin__.__args__)
def preset(request):
    return request.param


@pytest.fixture(scope="module")
def engine(preset):
    return partial(helpers.engine, model={"preset": preset})
