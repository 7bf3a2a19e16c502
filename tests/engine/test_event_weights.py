"""A heavier event counts for more, and no unit or tail of the weights does harm."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from streamer.config import resolve
from streamer.edge_rules import MAX_WEIGHT
from streamer.engine.event_weights import MAX_RATIO, MEAN_WINDOW, EventWeights
from streamer.engine.warm_up import sample_events
from tests.graph.helpers import Event, learned
from tests.helpers import bits_of, engine, shop

HEAVY_TAIL = 1 + np.random.default_rng(0).pareto(1, 2000)


def relative(weights, event_weights=None):
    events = replace(sample_events(len(weights), 1), weight=np.asarray(weights, np.float32))
    return (event_weights or EventWeights(resolve({}))).relative(events).weight


def weighted(events, weights):
    return events.append_column("weight", pa.array(np.broadcast_to(weights, len(events))))


@pytest.mark.parametrize("weight", [1e-30, 1, 1999, MAX_WEIGHT])
def test_equal_weights_count_as_exactly_one(weight):
    assert (relative([weight] * 100) == 1).all()


@pytest.mark.parametrize("unit", [1e-6, 100])
def test_the_unit_does_not_matter(unit):
    assert_allclose(relative(unit * HEAVY_TAIL), relative(HEAVY_TAIL), rtol=1e-5)


def test_order_is_kept_within_bounds():
    found = [relative([1] * 1000 + [last])[-1] for last in (1e-30, 0.5, 1, 2, 100, 1000, 1e9)]
    assert (np.diff([1 / MAX_RATIO, *found, MAX_RATIO]) > 0).all()


def test_a_huge_outlier_hardly_changes_the_events_after_it():
    assert_allclose(relative([1] * 1000 + [MAX_WEIGHT, 1])[-1], 1, rtol=0.03)


def test_an_old_stream_follows_a_change_of_unit():
    assert relative(np.repeat([1, 100], 6 * MEAN_WINDOW))[-1] == pytest.approx(1, rel=0.02)


def test_the_weight_of_a_relation_counts_in_full():
    event_weights = EventWeights(resolve({"relations.0.weight": 50}))
    assert_allclose(relative(50 * HEAVY_TAIL, event_weights), 50 * relative(HEAVY_TAIL), rtol=1e-5)


@pytest.mark.parametrize(
    ("stored", "declared", "target", "expected"),
    [(1, 1, "i1", 1), (1, 1, "u1", 1), (2500, 1, "i1", 2500), (50, 50, "i1", 50)],
)
def test_a_state_that_counted_raw_weights_goes_on_in_their_unit(stored, declared, target, expected):
    graph, _ = learned([Event(time, "u1", "view", target, stored) for time in range(10)])
    event_weights = EventWeights(resolve({"relations.0.weight": declared}))
    event_weights.restore(None, graph.arrays.nodes)
    assert relative([stored], event_weights).tolist() == [expected]


def test_chunks_and_reopening_change_nothing(tmp_path):
    events = weighted(shop(600), HEAVY_TAIL[:600])
    with engine() as streamer:
        streamer.learn(events)
        expected = bits_of(streamer.embeddings())
    for part in events[:1], events[1:250], events[250:]:
        with engine(tmp_path) as streamer:
            streamer.learn(part)
            found = bits_of(streamer.embeddings())
    assert found == expected


@pytest.mark.parametrize("heavy", [0, 1])
@pytest.mark.parametrize("by_relation", [False, True])
def test_a_source_ends_nearer_to_the_targets_of_its_heavier_events(heavy, by_relation):
    """Each source chooses evenly from two of ten groups of targets."""
    draws, count = np.random.default_rng(0), 6000
    src, side = draws.integers(200, size=count), draws.integers(2, size=count)
    group = np.where(side, 5 + src // 5 % 5, src % 5)
    dst = 1000 + 30 * group + draws.integers(30, size=count)
    events = pa.table({"timestamp": np.arange(count), "src": src, "dst": dst})
    if by_relation:
        events = events.append_column("relation", pa.array(np.where(side == heavy, "a", "b")))
    else:
        events = weighted(events, np.where(side == heavy, 10, 1))
    with engine(relations={"a": {"weight": 3}}, rehearsal={"enabled": False}) as streamer:
        streamer.learn(events)
        sources = streamer._learner.model.preset.sources.values.numpy()
        targets = streamer._learner.model.preset.targets.values.numpy()
        slots = {int(id): 1 + row for row, id in enumerate(streamer.embeddings()["id"].to_pylist())}
    products = (
        sources[[slots[each] for each in src]] * targets[[slots[each] for each in dst]]
    ).sum(1)
    assert products[side == heavy].mean() > 1.4 * products[side != heavy].mean()


def test_heavy_tailed_prices_in_cents_rank_later_events_as_well_as_no_weights():
    events, draws = shop(8500), np.random.default_rng(0)
    past, later = events[:8000], events[8000:].drop_columns("timestamp")
    items = past["dst"].combine_chunks().dictionary_encode()
    prices = 100 * (1 + draws.pareto(0.5, len(items.dictionary))).clip(max=1e7)
    candidates = later.take(np.arange(len(later)).repeat(20))
    others = items.dictionary.take(draws.integers(len(items.dictionary), size=len(candidates)))
    candidates = candidates.set_column(later.column_names.index("dst"), "dst", others)

    def mean_reciprocal_rank(weights):
        with engine() as streamer:
            streamer.learn(weighted(past, weights))
            true, false = streamer.score(later), streamer.score(candidates).reshape(-1, 20)
        return np.mean(1 / (1 + (false > true[:, None]).sum(1)))

    assert mean_reciprocal_rank(prices[items.indices.to_numpy()]) > 0.97 * mean_reciprocal_rank(1)
