"""Where the past says nothing of the future, the scores given to events are at chance."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score

from streamer.engine import batching
from streamer.sources.tables import deliver_table

COUNT, NODES = 30_000, 1000
LEAST_AP, MOST_AP = 48.5, 52.0
PAIRS_PER_TIMESTAMP, REPEATS = 25, 8


def random_nodes(draws, count):
    return draws.integers(NODES, size=count)


def table_of(times, pairs):
    return pa.table({"timestamp": times, "src": pairs[:, 0], "dst": pairs[:, 1]})


def independent_pairs():
    return table_of(np.arange(COUNT), random_nodes(np.random.default_rng(0), (COUNT, 2)))


def pairs_that_repeat_within_a_timestamp(count=COUNT):
    size = PAIRS_PER_TIMESTAMP * REPEATS
    draws = np.random.default_rng(1)
    groups = random_nodes(draws, (count // size, PAIRS_PER_TIMESTAMP, 2))
    pairs = np.concatenate([draws.permutation(group.repeat(REPEATS, 0)) for group in groups])
    return table_of(np.arange(count) // size, pairs)


def rivals_for(events):
    nodes = random_nodes(np.random.default_rng(2), len(events))
    return pa.array(nodes).cast(pa.large_string())


def precision(true, false):
    labels = np.repeat([1, 0], len(true))
    return 100 * average_precision_score(labels, np.concatenate([true, false]))


def precision_while_learning(engine, events):
    with engine() as streamer:
        scores = streamer.apply(deliver_table(events, streamer.times), rivals_for(events))
    return precision(scores[:, 0], scores[:, 1])


@pytest.mark.long
def test_independent_random_pairs_are_not_predicted(engine):
    assert LEAST_AP <= precision_while_learning(engine, independent_pairs()) <= MOST_AP


@pytest.mark.long
def test_pairs_that_repeat_only_within_a_timestamp_are_not_predicted(engine):
    assert (
        LEAST_AP
        <= precision_while_learning(engine, pairs_that_repeat_within_a_timestamp())
        <= MOST_AP
    )


@pytest.mark.long
def test_ties_stay_hidden_when_two_timestamps_interleave(engine):
    size = PAIRS_PER_TIMESTAMP * REPEATS
    alternating = np.arange(COUNT).reshape(-1, 2, size).transpose(0, 2, 1).ravel()
    events = pairs_that_repeat_within_a_timestamp().take(alternating)
    assert LEAST_AP <= precision_while_learning(engine, events) <= MOST_AP


def test_the_measure_would_notice_events_that_were_learned_before_their_score(engine):
    events = independent_pairs()[:5000]
    with engine() as streamer:
        streamer.learn(events)
        rivals = events.set_column(2, "dst", rivals_for(events))
        scores = [streamer.score(each.drop_columns("timestamp")) for each in (events, rivals)]
    assert precision(*scores) > MOST_AP + 10


def test_the_measure_would_notice_ties_that_the_graph_did_not_hide(engine):
    events = pairs_that_repeat_within_a_timestamp(5000)
    untied = events.set_column(0, "timestamp", pa.array(np.arange(len(events))))
    assert precision_while_learning(engine, untied) > MOST_AP + 10


def test_the_measure_would_notice_batches_cut_by_count_alone(engine, monkeypatch):
    monkeypatch.setattr(batching, "CAP", batching.SMALLEST)
    assert (
        precision_while_learning(engine, pairs_that_repeat_within_a_timestamp(8000)) > MOST_AP + 5
    )
