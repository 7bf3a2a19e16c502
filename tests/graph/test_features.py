import numpy as np
from hypothesis import given
from numpy.testing import assert_allclose

from streamer.examples import (
    BY_CHANNEL,
    CHANNEL_GROUPS,
    COHORT,
    COUNTER_FEATURES,
    NOVEL,
    OWN_CHANNEL,
    RECENCY,
    TASTE,
    TASTE_SPANS,
    TOTAL,
    YOUTH,
    blank_examples,
)
from streamer.graph.layout import IN, OUT
from tests.graph import reference
from tests.graph.helpers import (
    BLANK_NAME,
    CANDIDATES,
    HISTORY_LIMIT,
    Event,
    batch_of,
    learned,
    new_graph,
    random_stream,
    read,
    streams,
)


def nodes_of(examples, row):
    """Each node of an example with its features, and its direction in the event."""
    yield examples.source[row], examples.source_features[row], OUT
    for node, features in zip(
        examples.candidates[row], examples.candidate_features[row], strict=True
    ):
        yield node, features, IN


def recency(age, stream):
    return float(stream["far"]) / (age + float(stream["near"]))


@given(streams(count=(1, 80)))
def test_novelty_counts_only_the_first_event_of_each_pair(events):
    graph, examples = learned(events)
    for row, event in enumerate(events):
        firsts = {}
        for each in events[:row]:
            firsts.setdefault((each.src, each.name, each.dst), each._replace(weight=1.0))
        for node, features, direction in nodes_of(examples, row):
            expected = reference.activity(list(firsts.values()), node, event.time, graph.stream)
            found = features[NOVEL : NOVEL + COUNTER_FEATURES]
            assert_allclose(found, expected[direction], rtol=1e-4, atol=1e-9)


@given(streams(count=(1, HISTORY_LIMIT // 2), relations=(1, 3, 7)) | streams(count=(1, 8)))
def test_youth_and_the_last_use_of_each_channel_agree_with_the_reference(events):
    graph, examples = learned(events)
    for row, event in enumerate(events):
        past = [each for each in events[:row] if each.time < event.time]
        for node, features, own in nodes_of(examples, row):
            expected = np.zeros(BY_CHANNEL + CHANNEL_GROUPS)
            for (relation, direction), entries in reference.histories(past, node).items():
                first, last = (recency(event.time - entries[at][1], graph.stream) for at in (0, -1))
                expected[YOUTH] = min(expected[YOUTH] or np.inf, first)
                channel = 2 * graph.schema.relations[relation] + direction
                group = BY_CHANNEL + channel % CHANNEL_GROUPS
                expected[group] = max(expected[group], last)
                if (relation, direction) == (event.relation, own):
                    expected[OWN_CHANNEL : OWN_CHANNEL + 2] = last, len(entries)
            assert_allclose(features[YOUTH : len(expected)], expected[YOUTH:], rtol=1e-4)


@given(streams(count=(20, 80)))
def test_taste_is_the_geometric_mean_over_the_latest_neighbours(events):
    graph, examples = learned(events)
    for row, event in enumerate(events):
        neighbours = [name for name in examples.history[row] if name != BLANK_NAME]
        received = [
            reference.activity(events[:row], name, event.time, graph.stream)[IN][TOTAL]
            for name in neighbours
        ]
        for index, span in enumerate(TASTE_SPANS):
            expected = np.expm1(np.log1p(received[:span]).mean()) if received else 0
            assert_allclose(examples.source_features[row, TASTE + 2 * index], expected, rtol=1e-4)


def test_a_target_that_first_appeared_beside_the_sources_latest_one_is_of_its_cohort():
    events = [Event(10**rank, "u1", "view", f"i{rank}") for rank in range(1, 9)]
    graph, _ = learned([*events, Event(10**8 + 1, "u2", "view", "i8")])
    asked = [Event(2 * 10**8, "u2", "view", name) for name in ("i7", "i4", "i1")]
    features = read(graph, asked).candidate_features[:, 0]
    assert (np.diff(features[:, COHORT : COHORT + 2], axis=0) < 0).all()
    assert features[:, NOVEL + RECENCY].all()


def test_features_do_not_depend_on_what_their_rows_held():
    events = random_stream(0, 200, relations=1)
    batch, graph = batch_of(events), new_graph()
    relation, (new,) = graph.schema.plan(batch)
    graph.add_relation(new)
    dirty = blank_examples(len(events), CANDIDATES, few_features=True)
    dirty.source_features[...] = dirty.candidate_features[...] = np.nan
    graph.learn(batch, relation, dirty)
    _, clean = learned(events)
    np.testing.assert_array_equal(dirty.source_features, clean.source_features)
    np.testing.assert_array_equal(dirty.candidate_features, clean.candidate_features)
