"""What the graph reads for `htne` and `thine`."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given

from streamer.examples import READINGS
from tests.graph.helpers import (
    BLANK_NAME,
    CO_VIEW,
    Event,
    any_streams,
    learn,
    learned,
    random_stream,
    streams,
)
from tests.graph.reference import assert_real_paths


@given(streams(count=(1, 80)))
def test_the_history_is_the_latest_neighbours_over_all_relations_but_for_ties(events):
    graph, examples = learned(events, preset="htne", history=256)
    for row, event in enumerate(events):
        past = [each for each in events[:row] if each.time != event.time]
        met = [(event.time - each.time, each.dst) for each in past if each.src == event.src]
        met += [(event.time - each.time, each.src) for each in past if each.dst == event.src]
        ages = sorted(age for age, _ in met)[: READINGS["htne"].history]
        names = examples.history[row]
        assert Counter(zip(ages, names, strict=False)) <= Counter(met)
        assert (names[len(ages) :] == BLANK_NAME).all()
        expected = np.array(ages) * graph.stream["rates"][0]
        np.testing.assert_allclose(examples.history_age[row, : len(ages)], expected, rtol=1e-5)


@given(any_streams(count=(1, 50)))
def test_every_instance_is_a_typed_path_of_earlier_events(events):
    graph, examples = learned(events, preset="thine")
    assert_real_paths(graph, events, examples)


def test_a_busy_node_has_up_to_twenty_instances_and_none_twice():
    events = [Event(time, f"u{time % 3}", "view", f"i{time % 7}") for time in range(120)]
    _, examples = learned(events, preset="thine", metapaths=CO_VIEW)
    sizes = []
    for nodes, ages in zip(examples.instances, examples.instance_age, strict=True):
        found = [(*one, *age) for one, age in zip(nodes, ages, strict=True) if one[0] != BLANK_NAME]
        assert len(set(found)) == len(found)
        sizes.append(len(found))
    assert (sizes[3], max(sizes)) == (1, 20)


@given(any_streams(relations=(1, 3, 60)))
def test_a_negative_is_blank_or_an_earlier_node_of_the_targets_type_but_not_the_target(events):
    _, examples = learned(events, preset="htne")
    for row, event in enumerate(events):
        earlier = {node for each in events[:row] for node in (each.src, each.dst)}
        allowed = {node for node in earlier if node[0] == event.dst[0]} - {event.dst}
        assert set(examples.candidates[row, 1:]) <= allowed | {BLANK_NAME}


def test_negatives_follow_degree_to_the_power_of_three_quarters():
    past = random_stream(0, 600, nodes=20)
    graph, _ = learned(past, preset="htne")
    degrees = Counter(node for each in past for node in {each.src, each.dst} if node[0] == "i")
    # Each target is new and is drawn later too, so only the earlier nodes' shares are compared.
    events = [Event(10**6, "u0", "r0", f"i-new{rank}") for rank in range(100)]
    drawn = Counter(learn(graph, events, candidates=1001).candidates[:, 1:].ravel())
    counts = np.array([drawn[node] for node in degrees])
    masses = np.array(list(degrees.values())) ** 0.75
    assert counts / counts.sum() == pytest.approx(masses / masses.sum(), rel=0.08)
