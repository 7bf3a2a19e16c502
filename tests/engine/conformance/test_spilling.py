"""Spilling, expiry and erasure keep the promises: the same bits, and exact counts."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from streamer.engine import removals
from tests.engine.conformance.test_repeatable import chunks
from tests.helpers import bits_of, shop

COUNT = 1500
TIGHT = {"memory.max_nodes": 60, "ttl.user": "3h"}


def churning_shop():
    """With removals of old edges, erasures, and ties."""
    rows, draws = shop(COUNT, users=200, items=100).to_pylist(), np.random.default_rng(0)
    for rank, row in enumerate(rows):
        row |= {"timestamp": 1_700_000_000 + rank // 3 * 60, "op": "add"}
    for rank in draws.choice(range(200, COUNT), 90, replace=False):
        earlier = rows[draws.integers(rank)]
        rows[rank] = earlier | {
            "timestamp": rows[rank]["timestamp"],
            "op": "remove" if rank % 3 else "erase",
        }
    return pa.Table.from_pylist(rows)


EVENTS = churning_shop()
ASKED = EVENTS[::30].drop_columns(["timestamp", "op"])


@pytest.fixture(scope="module", autouse=True)
def _frequent_checks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(removals, "REMOVALS_PER_CHECK", 5)
        yield


def outcome(streamer):
    # These two name a row within its chunk, and a time of day.
    status = streamer.status() | {"last_miss": None, "unpurged_since": None}
    return bits_of(streamer.embeddings()), streamer.score(ASKED).tobytes(), status


@pytest.fixture(scope="module")
def expected(engine):
    with engine(**TIGHT) as streamer:
        streamer.learn(EVENTS)
        assert streamer.status()["spilled_nodes"] > 60
        assert streamer.vitals.forgotten_nodes() > 60
        return outcome(streamer)


@pytest.mark.long
def test_chunks_queries_and_commits_change_nothing(engine, tmp_path, expected):
    with engine(tmp_path, **TIGHT) as streamer:
        for rank, chunk in enumerate(chunks(EVENTS, 7)):
            streamer.learn(chunk)
            if rank % 10 == 0:
                outcome(streamer)
            if rank % 15 == 0:
                streamer.commit_in_background()
        assert outcome(streamer) == expected


def test_reopening_at_any_point_changes_nothing(engine, tmp_path, expected):
    cuts = sorted(np.random.default_rng(1).integers(COUNT, size=12))
    for start, stop in pairwise([0, *cuts, COUNT]):
        with engine(tmp_path, **TIGHT) as streamer:
            streamer.learn(EVENTS[start:stop])
    with engine(tmp_path) as streamer:
        assert outcome(streamer) == expected
