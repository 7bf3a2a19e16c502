from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.examples import BLANK, NEIGHBOURHOOD_SIZE, WALKS_PER_GROUP
from tests.graph import reference
from tests.graph.helpers import BLANK_NAME, Event, any_streams, learned, names_of


def all_slots(graph):
    return np.arange(BLANK + 1, graph.ids.used, dtype=np.int32)


@given(any_streams(), st.integers(-100, 100))
def test_a_neighbourhood_is_all_stored_neighbours_or_a_full_sample_of_them(events, occasion):
    graph, _ = learned(events)
    slots = all_slots(graph)
    sample = graph.neighbourhoods(np.concatenate([slots, slots * 0, slots[::-1]]), occasion)
    assert sample.centre.tolist() == slots.tolist()
    counts = Counter(node for event in events for node in {event.src, event.dst})
    for node, names, degrees in zip(
        names_of(graph, slots), names_of(graph, sample.neighbours), sample.degree, strict=True
    ):
        stored, drawn = reference.neighbours(events, node), Counter(names[names != BLANK_NAME])
        assert drawn <= Counter(stored)
        assert drawn.total() == min(len(stored), NEIGHBOURHOOD_SIZE)
        assert degrees.tolist() == [counts[name] for name in names]


def star(leaves):
    """Node u0 and its leaves, over relations of unequal size."""
    events = [Event(0, "u0", f"r{leaf**2 % 5}", f"i{leaf}") for leaf in range(leaves)]
    return learned(events, history=128)[0]


def test_over_many_occasions_every_neighbour_of_a_hub_is_sampled_equally_often():
    leaves = 2 * NEIGHBOURHOOD_SIZE + 5
    graph = star(leaves)
    drawn = [graph.neighbourhoods(all_slots(graph)[:1], each).neighbours for each in range(1000)]
    shares = np.unique(drawn, return_counts=True)[1] / len(drawn)
    assert shares == pytest.approx([NEIGHBOURHOOD_SIZE / leaves] * leaves, rel=0.15)


@given(any_streams(), st.integers(0, 10**12))
def test_walks_follow_stored_edges_and_start_from_every_node_in_turn(events, first_walk):
    graph, _ = learned(events)
    nodes = names_of(graph, all_slots(graph))
    walks = graph.walks(first_walk, groups=2)
    stored = {node: set(reference.neighbours(events, node)) for node in nodes}
    for walk in names_of(graph, np.column_stack([walks.start, walks.hops])):
        assert all(there in stored[here] for here, there in pairwise(walk))
    starts = Counter(names_of(graph, walks.start))
    assert max(starts.values()) - min(starts[node] for node in nodes) <= 1
    assert set(walks.negatives.ravel()) <= set(walks.hops.ravel())


def test_walks_go_on_from_where_the_last_ones_stopped():
    graph = star(3 * WALKS_PER_GROUP - 1)
    starts = [graph.walks(group * WALKS_PER_GROUP, 1).start for group in range(3)]
    assert sorted(np.concatenate(starts)) == all_slots(graph).tolist()


def test_a_walker_picks_evenly_among_the_neighbours_of_all_relations():
    graph = star(20)
    hops = names_of(graph, graph.walks(0, groups=100).hops)
    leaves = Counter(hops[hops != "u0"])
    assert list(leaves.values()) == pytest.approx([leaves.total() / 20] * 20, rel=0.1)
