"""Steps on tensors that have no values, so that this needs no GPU.

Torch refuses to read such a tensor on the host, to let it decide a shape, or to mix it with one
of the CPU. A step that runs on them can therefore be captured.
"""

import pytest
import torch

from streamer.models.model import PRESETS
from tests.models.helpers import new_model, random_examples, random_neighbourhoods, random_walks

META = torch.device("meta")


@pytest.mark.parametrize("preset", PRESETS)
def test_steps_stay_on_the_device_and_read_no_value(preset, monkeypatch):
    model, outcomes = new_model(META, preset=preset), []
    monkeypatch.setattr(model.progress, "expect", lambda _, outcome, __: outcomes.append(outcome))
    model.learn(random_examples(0, preset=preset))
    if model.preset.revisits_graph:
        model.rehearse(random_walks(0))
        model.publish(random_neighbourhoods(0))
    assert {outcome.device for outcome in outcomes} == {META}
