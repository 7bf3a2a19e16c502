"""A state that is aged by hand still learns."""

import numpy as np
import pytest
import torch

from streamer.models import features
from streamer.models.weights import WEIGHT_DECAY
from tests.helpers import engine, shop, vectors_of

AGE = 10**12


def link(time, relation):
    return {"timestamp": time, "src": f"a{time % 3}", "relation": relation, "dst": f"b{time}"}


def aged(streamer):
    """As after AGE events, as far as the counts of events and steps go."""
    learner = streamer._learner
    learner.close_batch()
    learner.settle()
    learner.graph.stream["events"] += AGE
    learner.graph.stream["gaps"] += AGE
    learner.credit.walks += AGE
    nodes = learner.graph.arrays.nodes[1 : learner.graph.ids.used]
    nodes["events"] += AGE
    nodes["received"]["total"] += AGE
    weights = learner.model.weights
    weights.restore(weights.arrays() | {"steps": np.array(AGE)})
    return learner


@pytest.mark.parametrize("preset", ["hawkes", "thine", "htne"])
def test_a_state_of_a_trillion_events_learns_on_and_reopens(tmp_path, preset):
    events = shop(1500)
    with engine(tmp_path, model={"preset": preset}) as streamer:
        streamer.learn(events[:500])
        aged(streamer)
    with engine(tmp_path) as streamer:
        before = vectors_of(streamer.embeddings())
        streamer.learn(events[500:])
        streamer.rehearse_one_step()
        after = vectors_of(streamer.embeddings())
        assert streamer.status()["skipped_steps"] == 0
    assert np.isfinite(after).all()
    assert (after[: len(before)] != before).any(1).mean() > 0.5


def test_old_weights_decay_only_while_they_are_in_use():
    # So far from zero that the decay stands out against a step.
    size, rate = 1000.0, 0.01
    with engine(model={"weight_rate": rate}) as streamer:
        streamer.learn([link(time, name) for time, name in enumerate(["busy", "rare"])])
        learner = aged(streamer)
        weights = learner.model.weights
        places = weights.named(torch.arange(len(weights.values)))["output_bias"][:2]
        weights.values[places] = size
        streamer.learn([link(time, "busy") for time in range(2, 20)])
        learner.close_batch()
        learner.settle()
        busy, rare, _ = weights.named(weights.values)["output_bias"].flatten().tolist()
    assert busy == pytest.approx(size * (1 - rate * WEIGHT_DECAY), abs=0.1)
    assert rare == pytest.approx(size, abs=0.1)


def test_the_scale_of_features_follows_the_latest_records(monkeypatch):
    monkeypatch.setattr(features, "RECORD_MEMORY", 100)
    draws, slots = np.random.default_rng(0), np.arange(1, 2001)
    young, old = (features.Features(3, 8, 0, torch.device("cpu")) for _ in range(2))
    old.add(slots, draws.normal(1000, 50, (len(slots), 3)).astype(np.float32))
    values = draws.normal(0, 1, (len(slots), 3)).astype(np.float32)
    for each in young, old:
        each.add(slots, values)
    young_rows, old_rows = (
        each.project(each.weights.values, each.rows.rows_of(slots), lambda kept: kept)
        for each in (young, old)
    )
    torch.testing.assert_close(old_rows, young_rows, rtol=0.02, atol=0.02)
