import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streamer.examples import COUNTER_FEATURES, PAIR, PAIR_OTHER_RELATIONS, PAIR_RANK, REVERSE_PAIR
from streamer.graph.pairs import BUCKET_SIZE
from tests.graph import reference
from tests.graph.helpers import Event, any_streams, learned, read, streams, with_features

TOTAL = 1  # within a counter's features
LIMIT = 32


@given(any_streams(count=(1, 100)))
def test_pair_counters_agree_with_the_reference(events):
    graph, examples = learned(events)
    for row, event in with_features(events, examples):
        earlier, now = events[:row], (event.time, graph.stream)
        for target, found in zip(
            examples.candidates[row], examples.candidate_features[row], strict=True
        ):
            forward = reference.pair_counters(earlier, event.src, target, *now)
            expected = {
                PAIR: forward.pop(event.relation, 0),
                PAIR_OTHER_RELATIONS: sum(forward.values()),
                REVERSE_PAIR: sum(
                    reference.pair_counters(earlier, target, event.src, *now).values()
                ),
            }
            for start, counter in expected.items():
                assert_allclose(found[start:][:COUNTER_FEATURES], counter, rtol=1e-4, atol=1e-9)


@given(streams())
def test_the_rank_of_a_pair_agrees_with_the_reference(events):
    _, examples = learned(events)
    expected = [
        [reference.pair_rank(events[:row], event.src, target, event.time) for target in targets]
        for row, (event, targets) in enumerate(zip(events, examples.candidates, strict=True))
    ]
    assert_allclose(examples.candidate_features[:, :, PAIR_RANK], expected, rtol=1e-5)


def totals_after_visiting(items, **options):
    """How often one user is remembered to have met each item."""
    events = [Event(time, "u1", "view", f"i{item}") for time, item in enumerate(items)]
    graph, _ = learned(events, **options)
    distinct = list(dict.fromkeys(items))
    asked = read(graph, [Event(len(items), "u1", "view", f"i{item}") for item in distinct])
    return dict(zip(distinct, asked.candidate_features[:, 0, PAIR + TOTAL], strict=True))


def test_a_growing_table_keeps_every_pair():
    items = np.random.default_rng(0).integers(400, size=3000).tolist()
    assert totals_after_visiting(items, pairs=4096) == {item: items.count(item) for item in items}


@given(st.integers(0, 10**6), st.integers(2 * LIMIT, 20 * LIMIT))
def test_a_full_table_keeps_the_latest_pairs_and_never_credits_one_with_another(seed, population):
    items = np.random.default_rng(seed).integers(population, size=600).tolist()
    totals = totals_after_visiting(items, pairs=LIMIT)
    remembered = {item for item, total in totals.items() if total}
    assert LIMIT // 2 < len(remembered) <= LIMIT
    assert remembered >= set(list(dict.fromkeys(items[::-1]))[:BUCKET_SIZE])
    assert all(total <= items.count(item) for item, total in totals.items())


def test_a_pair_that_keeps_meeting_outlasts_any_number_of_passing_ones():
    items = [item for passing in range(1, 500) for item in (0, passing)]
    totals = totals_after_visiting(items, pairs=LIMIT)
    assert (totals[0], totals[1]) == (499, 0)


@pytest.mark.parametrize("relations", [BUCKET_SIZE, 4 * BUCKET_SIZE])
def test_a_pair_with_many_relations_keeps_its_latest_ones(relations):
    events = [Event(time, "u1", f"r{time}", "i1") for time in range(relations)]
    graph, _ = learned(events)
    asked = read(graph, [event._replace(time=relations) for event in events[-BUCKET_SIZE:]])
    assert (asked.candidate_features[:, 0, PAIR + TOTAL] == 1).all()
