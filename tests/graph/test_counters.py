import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from streamer.examples import COUNTER_FEATURES, IS_SOURCE, RECEIVED, SENT
from streamer.graph.graph import Graph
from tests.graph import reference
from tests.graph.helpers import (
    BLANK_NAME,
    Event,
    any_streams,
    graph_settings,
    learn,
    learned,
    random_stream,
    read,
    with_features,
)


def assert_activity(features, expected):
    for start, counter in zip((SENT, RECEIVED), expected, strict=True):
        assert_allclose(features[start : start + COUNTER_FEATURES], counter, rtol=1e-4, atol=1e-9)


@given(any_streams(count=(1, 100)))
def test_the_counters_of_sources_and_candidates_agree_with_the_reference(events):
    graph, examples = learned(events)
    for row, event in with_features(events, examples):
        features = [examples.source_features[row], *examples.candidate_features[row]]
        for node, found in zip([event.src, *examples.candidates[row]], features, strict=True):
            assert_activity(found, reference.activity(events[:row], node, event.time, graph.stream))


@given(any_streams())
def test_an_example_names_its_event_and_marks_the_source_among_candidates(events):
    graph, examples = learned(events)
    relations = list(graph.schema.relations)
    assert [relations[each] for each in examples.relation] == [each.relation for each in events]
    assert examples.source.tolist() == [event.src for event in events]
    assert examples.candidates[:, 0].tolist() == [event.dst for event in events]
    assert examples.weight.tolist() == [event.weight for event in events]
    is_source = examples.candidates == examples.source[:, None]
    assert (examples.candidate_features[:, :, IS_SOURCE] == is_source)[~examples.vectors_only].all()
    assert not examples.candidate_features[examples.candidates == BLANK_NAME].any()


@given(any_streams())
def test_no_feature_or_age_is_negative_or_infinite(events):
    _, examples = learned(events)
    for block in examples:
        if block.dtype == np.float32:
            assert ((block >= 0) & np.isfinite(block)).all()


def test_the_next_event_mends_the_recency_that_a_misdated_one_spoiled():
    def recency(times):
        graph, _ = learned([Event(time, "u1", "view", "i1") for time in times], second=1)
        return read(graph, [Event(50, "u1", "view", "i1")]).source_features[0, SENT]

    assert recency([10, 10**15]) < recency([10, 10**15, 40]) == recency([10, 40])


def settled(events):
    graph = Graph(graph_settings())
    for start in range(0, len(events), 50):
        examples = learn(graph, events[start : start + 50])
        graph.settle_scales()
    return graph, examples


@pytest.mark.parametrize("factor", [1000, 10**12])
def test_decay_scales_follow_the_data_so_any_unit_gives_the_same_features(factor):
    events = random_stream(0, 300, step=1)
    _, plain = settled(events)
    _, scaled = settled([event._replace(time=event.time * factor) for event in events])
    for field in "source_features", "candidate_features", "history_age", "instance_age":
        assert getattr(plain, field).any()
        assert_allclose(getattr(scaled, field), getattr(plain, field), rtol=1e-3, atol=1e-6)


def test_decay_scales_lie_around_the_usual_gap():
    graph, _ = settled([Event(1000 * tick, "u1", "view", "i1") for tick in range(100)])
    scales = 1 / graph.stream["rates"]
    assert (np.diff(scales) > 0).all()
    assert graph.stream["near"] < scales[0] < 1000 < scales[-1] < graph.stream["far"]
