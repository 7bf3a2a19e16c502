from itertools import pairwise

from hypothesis import given

from streamer.config import MAX_HOPS
from streamer.examples import DEFAULT_READING, POOL_SIZE
from tests.graph.helpers import (
    BLANK_NAME,
    CO_VIEW,
    Event,
    any_streams,
    learn,
    learned,
    random_stream,
    read,
)
from tests.graph.reference import assert_real_paths

WALKS_PER_EVENT = DEFAULT_READING.walkers


@given(any_streams(count=(1, 80)))
def test_every_instance_is_a_typed_path_of_earlier_events_at_other_times(events):
    graph, examples = learned(events)
    assert_real_paths(graph, events, examples)


def test_walkers_follow_a_declared_path_of_the_greatest_length():
    events = random_stream(0, 150)
    graph, examples = learned(events, metapaths=[["r1", "r0", "r2", "~r2"][:MAX_HOPS]])
    assert assert_real_paths(graph, events, examples) > len(events)


def test_each_event_adds_fresh_instances_to_the_pool_and_the_oldest_leave():
    events = [Event(time, "u1", "view", f"i{time}") for time in range(3 * POOL_SIZE)]
    _, examples = learned(events, metapaths=CO_VIEW)
    sizes = (examples.instances[:, :, 0] != BLANK_NAME).sum(1)
    assert sizes.tolist() == [min(row * WALKS_PER_EVENT, POOL_SIZE) for row in range(len(events))]
    for before, after in pairwise(examples.instances.tolist()):
        assert sorted(after[WALKS_PER_EVENT:]) == sorted(before[:-WALKS_PER_EVENT])


def test_an_instance_stays_in_the_pool_after_its_edges_have_left_the_histories():
    graph, _ = learned(
        [Event(0, "u2", "view", "i1"), Event(1, "u1", "view", "i1"), Event(2, "u1", "view", "i1")],
        metapaths=CO_VIEW,
    )
    learn(graph, [Event(3 + user, f"u{10 + user}", "view", "i1") for user in range(100)])
    viewers = read(graph, [Event(200, "u1", "view", "i1")]).instances[0, :, 1]
    assert not {"u1", "u2"} & set(viewers[:WALKS_PER_EVENT])
    assert {"u1", "u2"} & set(viewers[WALKS_PER_EVENT:])


def test_walkers_prefer_paths_that_end_at_the_type_of_the_target():
    past = [Event(0, "u1", "view", "i1"), Event(1, "i1", "in", "c1"), Event(2, "u1", "like", "c1")]
    graph, _ = learned(past, metapaths=[*CO_VIEW, ["view", "in"]])
    for name, target, path in [
        ("view", "i1", ["i1", "u1", "i1"]),
        ("like", "c1", ["i1", "c1"]),
    ] * 5:
        event = Event(10 + int(graph.stream["events"]), "u1", name, target)
        fresh = learn(graph, [event]).instances[0, :WALKS_PER_EVENT, : len(path)]
        assert fresh.tolist() == [path] * WALKS_PER_EVENT
