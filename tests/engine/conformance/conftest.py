"""What every preset and encoder must hold. Each test in this folder runs once for each."""

from functools import partial

import pytest

from streamer.config import KEYS
from streamer.engine import rehearsal
from streamer.models.encoding import ENCODERS
from tests import helpers

# Small, because what is tested here does not depend on an encoder's size.
SMALL = {"dim": 16, "heads": 2, "fan_out": 4}
MODELS = {name: {"preset": name} for name in KEYS["model.preset"].__origin__.__args__} | {
    name: {"preset": "hawkes", "encoder": name, **SMALL} for name in ENCODERS
}


@pytest.fixture(scope="module", autouse=True, params=MODELS)
def model(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param in ENCODERS:
            patch.setattr(rehearsal, "LEAST_STEPS", 80)
            patch.setattr(rehearsal, "MOST_WALKS_PER_NODE", 8)
        yield MODELS[request.param]


@pytest.fixture(scope="module")
def preset(model):
    return model["preset"]


@pytest.fixture(scope="module")
def engine(model):
    return partial(helpers.engine, model=model)


def pytest_collection_modifyitems(items):
    """The encoders read the graph through the same code, and `evolution` reads the most of it.

    So it alone runs the long tests, and none runs those that only check a measure.
    """

    def is_spare(item):
        name = item.callspec.params.get("model") if hasattr(item, "callspec") else None
        if "conformance" not in item.path.parts or name not in ENCODERS:
            return False
        is_control = item.originalname.startswith("test_the_measure_would_notice")
        return is_control or (name != "evolution" and bool(item.get_closest_marker("long")))

    items[:] = [item for item in items if not is_spare(item)]
