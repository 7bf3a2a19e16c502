"""An example depends only on what arrived before its event, at other times."""

import random

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from streamer.examples import blank_examples, rows_of
from tests.graph.helpers import (
    CANDIDATES,
    HISTORY_LIMIT,
    Event,
    any_streams,
    assert_same_examples,
    batch_of,
    joined,
    learn,
    learned,
    new_graph,
    read,
    streams,
)

# Long enough that ties push nothing out of a history.
ROOMY = 256


def true_target_only(examples):
    """`repeats` only weighs a loss, and no score reads it."""
    return examples._replace(
        repeats=0 * examples.repeats,
        candidates=examples.candidates[:, :1],
        stands_in=examples.stands_in[:, :1],
        candidate_features=examples.candidate_features[:, :1],
    )


@given(any_streams(count=(1, 80)))
def test_examples_are_the_same_whether_or_not_later_events_have_arrived(events):
    graph = new_graph()
    assert_same_examples(joined([learn(graph, [event]) for event in events]), learned(events)[1])


@given(streams(count=(20, 160)), st.integers(0, 10**6))
def test_an_example_does_not_depend_on_the_targets_and_weights_of_its_ties(events, seed):
    *before, last = events
    draws = random.Random(seed)
    ties = [*(each for each in before if each.time == last.time), last, last]
    past = [each for each in before if each.time < last.time]
    others = [each._replace(dst=f"{each.dst[0]}{draws.randrange(6)}", weight=7.0) for each in ties]
    first, second = (
        true_target_only(learn(learned(past + group, history=ROOMY)[0], [last]))
        for group in (ties, others)
    )
    assert_same_examples(first, second)


@given(streams(count=(20, 100)))
def test_counters_and_histories_read_as_if_no_tie_had_happened(events):
    """Only the random draws differ, because they follow the event's number."""

    def undrawn(examples):
        features = examples.candidate_features[:, 0]
        blocks = examples.source_features, examples.history, examples.history_age, features
        return [block.tolist() for block in blocks]

    _, examples = learned(events, history=ROOMY)
    graph, start = new_graph(history=ROOMY), 0
    for time in sorted({event.time for event in events}):
        group = [event for event in events if event.time == time]
        # A name never seen is blank when it is only read, and blank is nobody's source.
        known = [row for row, event in enumerate(group) if event.src != event.dst]
        rows = rows_of(examples, start, start + len(group))
        for tied, alone in zip(undrawn(rows), undrawn(read(graph, group)), strict=True):
            assert [tied[row] for row in known] == [alone[row] for row in known]
        learn(graph, group)
        start += len(group)


@given(any_streams(count=(20, 160)), st.data())
def test_reading_an_event_gives_what_learning_it_would_and_changes_nothing(events, data):
    graph, _ = learned(events)
    event = data.draw(st.sampled_from(events))._replace(time=events[-1].time + 3)
    first_read = read(graph, [event, Event(event.time, "x1", "unheard_of", "y1")])
    after_reading = learn(graph, [event])
    assert_same_examples(rows_of(first_read, 0, 1), true_target_only(after_reading))
    assert_same_examples(after_reading, learn(learned(events)[0], [event]))


@given(streams(count=(20, 160), relations=(1,)))
def test_a_rival_is_read_at_the_same_moment_as_the_true_target(events):
    graph, _ = learned(events)
    event = events[-1]._replace(time=events[-1].time + 1)
    rivals = [event.dst, events[0].dst, "i-never-seen"]
    expected = graph.read(batch_of([event._replace(dst=name) for name in [event.dst, *rivals]]))
    batch = batch_of([event])
    relation, _ = graph.schema.plan(batch)
    probes = graph.learn(
        batch, relation, blank_examples(1, CANDIDATES), pa.array(rivals, pa.large_string())
    )
    assert (probes.candidates[0] == expected.candidates[:, 0]).all()
    assert (probes.candidate_features[0] == expected.candidate_features[:, 0]).all()


def test_ties_that_overflow_a_history_leave_its_latest_past_in_place():
    past = [Event(time, f"u{time}", "view", "i1") for time in range(HISTORY_LIMIT)]
    ties = [Event(100, f"u{100 + rank}", "view", "i1") for rank in range(5 * HISTORY_LIMIT)]
    asked = [Event(100, "u0", "view", "i1")]
    quiet, busy = (read(learned(events)[0], asked) for events in (past, past + ties))
    assert (busy.candidate_features == quiet.candidate_features).all()
