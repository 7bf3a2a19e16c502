from collections import Counter

import pytest
from hypothesis import given

from streamer.graph.negatives import LOTS
from tests.graph.helpers import (
    BLANK_NAME,
    Event,
    any_streams,
    learn,
    learned,
    new_graph,
    random_stream,
)


@given(any_streams(relations=(1, 3, 60)))
def test_a_negative_is_blank_or_an_earlier_node_of_the_type_but_not_the_true_one(events):
    _, examples = learned(events)
    for row, event in enumerate(events):
        targets = {
            name
            for each in events[:row]
            for name in (each.src, each.dst)
            if name[0] == event.dst[0]
        }
        assert set(examples.candidates[row, 1:]) <= (targets - {event.dst}) | {BLANK_NAME}


def test_negatives_are_even_over_targets_however_popular_and_sometimes_blank():
    graph, _ = learned([Event(item, "u1", "view", f"i{item}") for item in range(20)])
    events = [Event(100 + time, "u1", "view", "i0") for time in range(4000)]
    drawn = Counter(learn(graph, events, candidates=11).candidates[:, 1:].ravel())
    each = (1 - 1 / LOTS) / 20
    expected = {f"i{item}": each for item in range(1, 20)} | {BLANK_NAME: each + 1 / LOTS}
    shares = {name: count / drawn.total() for name, count in drawn.items()}
    assert shares == pytest.approx(expected, rel=0.1)


def test_a_node_that_the_relation_has_yet_to_reach_is_sometimes_a_negative():
    graph, _ = learned([Event(0, "u1", "follow", "u2"), Event(1, "u3", "follow", "u4")])
    events = [Event(100 + time, "u1", "follow", "u2") for time in range(2000)]
    drawn = Counter(learn(graph, events, candidates=11).candidates[:, 1:].ravel())
    assert drawn["u3"] / drawn.total() == pytest.approx(1 / LOTS / 4, rel=0.15)


def test_the_seed_decides_the_draws():
    events = random_stream(0, 100, nodes=25)
    first, again, other = (learn(new_graph(seed=seed), events) for seed in (1, 1, 2))
    for field in "candidates", "instances":
        assert (getattr(first, field) == getattr(again, field)).all()
        assert (getattr(first, field) != getattr(other, field)).any()
