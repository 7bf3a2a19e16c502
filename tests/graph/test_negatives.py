from collections import Counter

import pytest
from hypothesis import given

from streamer.graph.stage import BLANK_ONE_IN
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
def test_a_negative_is_blank_or_an_earlier_target_of_the_relation_but_not_the_true_one(events):
    _, examples = learned(events)
    for row, event in enumerate(events):
        targets = {each.dst for each in events[:row] if each.relation == event.relation}
        assert set(examples.candidates[row, 1:]) <= (targets - {event.dst}) | {BLANK_NAME}


def test_negatives_are_even_over_targets_however_popular_and_sometimes_blank():
    graph, _ = learned([Event(item, "u1", "view", f"i{item}") for item in range(20)])
    events = [Event(100 + time, "u1", "view", "i0") for time in range(4000)]
    drawn = Counter(learn(graph, events, candidates=11).candidates[:, 1:].ravel())
    each = (1 - 1 / BLANK_ONE_IN) / 20
    expected = {f"i{item}": each for item in range(1, 20)} | {BLANK_NAME: each + 1 / BLANK_ONE_IN}
    shares = {name: count / drawn.total() for name, count in drawn.items()}
    assert shares == pytest.approx(expected, rel=0.1)


def test_the_seed_decides_the_draws():
    events = random_stream(0, 100, nodes=25)
    first, again, other = (learn(new_graph(seed=seed), events) for seed in (1, 1, 2))
    for field in "candidates", "instances":
        assert (getattr(first, field) == getattr(again, field)).all()
        assert (getattr(first, field) != getattr(other, field)).any()
