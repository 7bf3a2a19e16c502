"""Counters and draws at sizes that only years of a stream reach."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamer.draws import below, draw
from streamer.examples import DECAYED, PAIR, RECEIVED, TOTAL
from streamer.graph.pairs import REPEAT_HORIZON
from tests.graph.helpers import Event, learn, learned, read

EVENTS = 4000
# float32 cannot add 1 to this.
MANY = 2.0**25


def views(times, weight=1.0):
    return [Event(int(time), "u1", "view", "i1", weight) for time in times]


@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_a_huge_timestamp_is_counted_on_and_stays_hidden(weight):
    graph, _ = learned(views([0], MANY))
    examples = learn(graph, views([0] * EVENTS, weight))
    assert not examples.candidate_features[:, 0].any()
    features = read(graph, views([1])).candidate_features[0, 0]
    assert_allclose(features[[RECEIVED + TOTAL, PAIR + TOTAL]] - MANY, EVENTS * weight, rtol=0.15)


@pytest.mark.parametrize(("rate", "change"), [(0.0, 1), (0.5 / MANY, 0.5), (1.5 / MANY, -0.5)])
def test_a_hubs_decayed_count_goes_on_rising_and_falling(rate, change):
    graph, _ = learned(views([0], MANY))
    graph.stream["rates"] = rate
    learn(graph, views(1 + np.arange(EVENTS)))
    count = read(graph, views([EVENTS])).candidate_features[0, 0, RECEIVED + DECAYED]
    assert_allclose(count - MANY, change * EVENTS, rtol=0.15)


@pytest.mark.parametrize("weight", [1.0, 20.0])
def test_an_old_pair_counts_as_repeated_only_as_far_as_it_is_still_met(weight):
    graph, _ = learned(views([0], MANY) + views([1], weight))
    others = [Event(time, "u1", "view", "i2", weight) for time in range(2, EVENTS)]
    repeats = learn(graph, others + views([EVENTS], weight)).repeats
    assert repeats[:2].tolist() == [0, weight]
    assert repeats[-2] == REPEAT_HORIZON
    assert 0 < repeats[-1] < 0.1


@pytest.mark.parametrize("bound", [3, 2**31 - 1, 2**31, 2**31 + 1, 10**12])
def test_a_draw_is_even_over_any_range(bound):
    draws = np.array([below(draw(0, number, 0), bound) for number in range(3000)])
    assert 0 <= draws.min() <= draws.max() < bound
    assert_allclose(np.bincount(draws * 3 // bound), 1000, rtol=0.1)
