from collections import Counter

import numpy as np
from hypothesis import given
from numpy.testing import assert_allclose

from streamer.examples import (
    HISTORY_LENGTH,
    OTHER_OUT,
    PAIR,
    PAIR_RANK,
    RECEIVED,
    RECENCY,
    TOTAL,
    YOUTH,
)
from tests.graph import reference
from tests.graph.helpers import (
    BLANK_NAME,
    HISTORY_LIMIT,
    Event,
    learned,
    random_stream,
    read,
    streams,
)

MANY_RELATIONS = (1, 3, 7, 60)


@given(streams(relations=MANY_RELATIONS))
def test_histories_agree_with_the_reference(events):
    graph, examples = learned(events)
    for row, event in enumerate(events):
        entries = reference.history(events[:row], event)
        padding = [(BLANK_NAME, 0, 0)] * (HISTORY_LENGTH - len(entries))
        names, ages, kinds = zip(*entries, *padding, strict=True)
        assert tuple(examples.history[row]) == names
        assert tuple(examples.history_kind[row]) == kinds
        assert_allclose(examples.history_age[row], np.array(ages) * graph.stream["rates"][0], 1e-5)


@given(streams(late=0.3, relations=MANY_RELATIONS))
def test_with_late_events_a_history_still_holds_only_kept_events_of_other_times(events):
    graph, examples = learned(events)
    for row, event in enumerate(events):
        kept = [each for part in reference.visible_histories(events[:row], event) for each in part]
        used = examples.history[row] != BLANK_NAME
        names, kinds = examples.history[row, used], examples.history_kind[row, used]
        assert Counter(zip(names, kinds, strict=True)) <= Counter(
            (each[0], each[2]) for each in kept
        )
        ages = np.array([age for _, age, _ in kept]) * graph.stream["rates"][0]
        assert all(np.isclose(ages, age).any() for age in examples.history_age[row, used])


def test_a_late_event_enters_the_history():
    graph, _ = learned([Event(50, "u1", "view", "i1"), Event(20, "u1", "view", "i2")])
    assert {"i1", "i2"} < set(read(graph, [Event(60, "u1", "view", "i3")]).history[0])


def test_a_flood_of_one_relation_does_not_push_out_another():
    views = [Event(time, "u1", "view", f"i{time}") for time in range(1, 10 * HISTORY_LIMIT)]
    _, examples = learned([Event(0, "u1", "lives_in", "c1"), *views])
    assert examples.history[-1][examples.history_kind[-1] == OTHER_OUT].tolist() == ["c1"]


def test_a_backfill_leaves_the_histories_recencies_and_ranks_of_learning_in_order():
    old, new = (
        random_stream(seed, 300, start=seed * 10**6, ties=0, relations=1) for seed in (1, 2)
    )
    asked = [event._replace(time=3 * 10**6) for event in new[-50:]]
    graphs = [learned(each, second=1) for each in (old + new, new + old)]
    graph, examples = graphs[1]
    assert examples.vectors_only.tolist() == [False] * len(new) + [True] * len(old)
    assert graph.watermark.clock() == new[-1].time
    in_order, late = (read(each, asked) for each, _ in graphs)
    assert (in_order.history == late.history).all()
    columns = [PAIR + RECENCY, PAIR + TOTAL, PAIR_RANK, RECEIVED + RECENCY, RECEIVED + TOTAL, YOUTH]
    np.testing.assert_allclose(
        in_order.candidate_features[..., columns], late.candidate_features[..., columns], rtol=1e-5
    )


def test_a_relation_that_is_late_as_a_whole_trains_the_weights_from_the_streams_start_on():
    views = random_stream(1, 2000, start=10**6, ties=0, relations=1)
    buys = [each._replace(name="buy") for each in views]
    older = [each._replace(time=each.time - 10**6) for each in buys[:100]]
    graph, examples = learned(views + older + buys + buys[:100], second=1)
    assert graph.watermark.late_events > 1500
    _, before_start, _, in_order, _, again = np.split(
        examples.vectors_only, [2000, 2100, 2150, 3500, 4100]
    )
    assert before_start.all()
    assert not in_order.any()
    assert again.all()
