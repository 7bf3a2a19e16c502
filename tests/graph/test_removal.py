import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.config import resolve
from streamer.examples import COUNTER_FEATURES, PAIR, RECENCY, TOTAL
from streamer.graph.graph import Graph
from tests.graph import reference
from tests.graph.helpers import (
    BLANK_NAME,
    CO_VIEW,
    HISTORY_LIMIT,
    Event,
    batch_of,
    learn,
    learned,
    random_stream,
    read,
    streams,
)

PAIR_COLUMNS = slice(PAIR, PAIR + COUNTER_FEATURES)


def edge(event):
    return event.src, event.name, event.dst


@given(streams(count=(10, 120)), st.data())
def test_removed_edges_leave_histories_pairs_and_instances_and_others_stay(events, data):
    graph, _ = learned(events, history=256)
    gone = data.draw(st.lists(st.sampled_from(events), min_size=1, max_size=20))
    graph.remove(batch_of([event._replace(time=events[-1].time) for event in gone]))
    kept = [event for event in events if edge(event) not in set(map(edge, gone))]
    asked = [event._replace(time=events[-1].time + 1) for event in [*gone, *events[-10:]]]
    examples = read(graph, asked)
    for row, event in enumerate(asked):
        is_kept = edge(event) in set(map(edge, kept))
        assert examples.candidate_features[row, 0, PAIR_COLUMNS].any() == is_kept
        neighbours = {
            name for each in kept for name in (each.src, each.dst) if event.src in edge(each)
        }
        assert set(examples.history[row]) <= neighbours | {BLANK_NAME}
        assert (examples.history[row, 0] != BLANK_NAME) == bool(neighbours)
        one = examples._make(
            np.repeat(block[row : row + 1], len(kept) + 1, 0) for block in examples
        )
        one.instances[:-1] = BLANK_NAME
        reference.assert_real_paths(graph, [*kept, event], one)


def test_a_history_that_has_wrapped_keeps_its_order_and_grows_again():
    events = [Event(time, "u1", "view", f"i{time % 5}") for time in range(2 * HISTORY_LIMIT + 3)]
    graph, _ = learned(events)
    graph.remove(batch_of([Event(99, "u1", "view", f"i{item}") for item in range(1, 5)]))
    later = [Event(100 + time, "u1", "view", f"i{10 + time}") for time in range(10)]
    learn(graph, later)
    (history,) = read(graph, [Event(200, "u1", "view", "i0")]).history
    expected = [event.dst for event in later[::-1]] + ["i0"] * 3
    assert history.tolist() == expected + [BLANK_NAME] * 3


def test_removing_and_adding_for_ever_takes_no_more_memory():
    events = random_stream(0, 200, ties=0)
    graph, used = learned(events, metapaths=CO_VIEW)[0], []
    for _ in range(30):
        graph.remove(batch_of([event._replace(time=events[-1].time) for event in events]))
        learn(graph, events)
        used.append(int(graph.arrays.arena.free[0]))
    assert used[-1] == used[15]


def test_a_fact_does_not_age_and_other_edges_do():
    graph = Graph(resolve({"relations.is.fact": True}))
    learn(graph, [Event(time, "i1", name, "c1") for time in (0, 10, 30) for name in ("is", "was")])
    graph.settle_scales()
    for name, ages in ("is", False), ("was", True):
        examples = read(graph, [Event(time, "i1", name, "c1") for time in (40, 10**6)])
        soon, late = examples.candidate_features[:, 0, PAIR + RECENCY]
        assert (late < soon) == ages
        assert examples.history_age[:, 0].any() == ages


def after_removing(time, *, is_single):
    """The times of three views of one item that are left, from both ends, and their weight."""
    graph, _ = learned([Event(each, "u1", "view", "i1") for each in (10, 20, 30)])
    removal = batch_of([Event(time, "u1", "view", "i1")])
    graph.remove(removal.replaced(is_single=np.array([is_single])))
    asked = read(graph, [Event(100, "u1", "view", "i1"), Event(100, "i1", "view", "u1")])
    ages = asked.history_age / graph.stream["rates"][0]
    times = [sorted(100 - round(age) for age in row if age) for row in ages]
    assert times[0] == times[1]
    return times[0], round(float(asked.candidate_features[0, 0, PAIR + TOTAL]), 3)


def test_a_late_removal_leaves_the_events_that_came_after_its_time():
    assert after_removing(5, is_single=False) == ([10, 20, 30], 3)
    assert after_removing(20, is_single=False) == ([30], 1)
    assert after_removing(30, is_single=False) == ([], 0)


def test_a_single_removal_takes_the_event_at_its_time_or_else_the_latest():
    assert after_removing(20, is_single=True) == ([10, 30], 2)
    assert after_removing(99, is_single=True) == ([10, 20], 2)
