"""One input gives the same bits, however it reaches the engine."""

from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pytest

from streamer.engine.batching import CAP, SMALLEST
from streamer.models.model import PRESETS
from tests.helpers import bits_of, shop

COUNT = 1200


def awkward_shop():
    """Ties of many sizes, late events and weights. Relations appear within batches."""
    events, draws = shop(COUNT), np.random.default_rng(0)
    times = events["timestamp"].to_numpy() // 120 * 120
    times[300 : 300 + 4 * SMALLEST] = times[300]
    times[draws.integers(COUNT, size=20)] -= 3600
    events = events.set_column(0, "timestamp", pa.array(times))
    return events.append_column("weight", pa.array(draws.choice([0.5, 1, 4], COUNT)))


EVENTS = awkward_shop()
ASKED = EVENTS[-40:].drop_columns("timestamp")


def outcome(streamer):
    return bits_of(streamer.embeddings()), streamer.score(ASKED).tobytes(), streamer.status()


def finished(streamer):
    streamer.rehearse()
    return outcome(streamer)


def chunks(events, size):
    return [events[start : start + size] for start in range(0, len(events), size)]


@pytest.fixture(scope="module")
def expected(engine):
    with engine() as streamer:
        streamer.learn(EVENTS)
        return finished(streamer)


@pytest.mark.parametrize("size", [1, 7, SMALLEST, 500, COUNT])
@pytest.mark.long
def test_the_size_of_chunks_changes_nothing(engine, size, expected):
    with engine() as streamer:
        for chunk in chunks(EVENTS, size):
            streamer.learn(chunk)
        assert finished(streamer) == expected


@pytest.mark.long
def test_tables_frames_and_dicts_are_learned_alike(engine, expected):
    with engine() as streamer:
        streamer.learn(EVENTS[:400].to_pandas())
        streamer.learn([])
        streamer.learn(EVENTS[400:800].to_pylist())
        streamer.learn(EVENTS[800:])
        assert finished(streamer) == expected


def test_asking_and_committing_in_between_change_nothing(engine, tmp_path, expected):
    with engine(tmp_path) as streamer:
        streamer.score([{"src": "nobody", "dst": "nothing", "timestamp": "2024-01-01"}])
        for chunk in chunks(EVENTS, 45):
            streamer.learn(chunk)
            outcome(streamer)
            streamer.commit()
        assert finished(streamer) == expected


def test_closing_and_reopening_at_any_point_changes_nothing(engine, preset, tmp_path, expected):
    draws = np.random.default_rng(1)
    special = [0, 1, 2, SMALLEST - 1, SMALLEST, SMALLEST + 1, 300 + 2 * SMALLEST, COUNT]
    for start, stop in pairwise([0, *sorted([*special, *draws.integers(COUNT, size=20)])]):
        with engine(tmp_path) as streamer:
            streamer.learn(EVENTS[start:stop])
    for steps in 0, 1, 17, 50:
        with engine(tmp_path) as streamer:
            reached = len(list(islice(streamer.rehearsing(), steps + 1)))
            assert reached == (steps + 1) * PRESETS[preset].revisits_graph
    with engine(tmp_path) as streamer:
        assert finished(streamer) == expected
    with engine(tmp_path) as streamer:
        assert finished(streamer) == expected


@pytest.mark.long
def test_another_seed_gives_other_vectors_for_the_same_nodes(engine, expected):
    with engine(seed=1) as streamer:
        streamer.learn(EVENTS)
        (nodes, vectors), *_ = finished(streamer)
    assert nodes == expected[0][0]
    assert vectors != expected[0][1]


@pytest.mark.long
def test_chunks_and_reopening_change_nothing_once_batches_grow_or_reach_their_cap(engine, tmp_path):
    events = shop(2 * CAP + 3000)
    times = events["timestamp"].to_numpy().copy()
    times[CAP : 2 * CAP + 1000] = times[CAP]
    events = events.set_column(0, "timestamp", pa.array(times))
    with engine() as streamer:
        streamer.learn(events)
        whole = outcome(streamer)
    for chunk in chunks(events, 4999):
        with engine(tmp_path) as streamer:
            streamer.learn(chunk)
    with engine(tmp_path) as streamer:
        assert outcome(streamer) == whole
