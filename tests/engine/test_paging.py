"""Rows come back as they were, however commits have spread them over pages and singles."""

import shutil
from itertools import pairwise

import numpy as np
import pytest

from streamer import StateError
from streamer.engine import committer
from streamer.engine.paging import PAGE_NODES, pages_of
from streamer.graph import saving
from streamer.store import Store
from tests.helpers import bits_of, engine, shop
from tests.traces import SECRET, traces

NODES = 10 * PAGE_NODES


def ring(start, nodes):
    """Each node sends to the next."""
    pairs = pairwise(nodes)
    return [{"timestamp": start + n, "src": a, "dst": b} for n, (a, b) in enumerate(pairs)]


def everyone(start):
    return ring(start, [SECRET, *(f"n{n}" for n in range(NODES - 2))])


def keys_in(streamer, table):
    return [key for run in streamer.commits._store.rows(table) for key in run.keys.tolist()]


def in_memory(streamer):
    """All that is stored of each node, but for its record, which holds places in the arena."""
    learner, graph = streamer._learner, streamer._learner.graph
    learner.settle()
    slots, tables = graph.ids.occupied(), learner.residence.tables()
    rows = {name: table.packed(slots, slots).values() for name, table in tables.items()}
    counters = saving.records_of(graph, slots)[["number", "events", "sent", "received"]]
    return rows, graph.ids.text(slots), repr(counters.tolist())


@pytest.fixture
def paged(tmp_path):
    with engine(tmp_path / "state", model={"dim": 4}) as streamer:
        streamer.learn(everyone(0))
        streamer.commit()
        yield streamer


def test_a_dense_commit_writes_pages_and_a_sparse_one_only_its_rows(paged):
    assert (keys_in(paged, "nodes"), keys_in(paged, pages_of("nodes"))) == ([], [*range(10)])
    paged.learn(ring(1000, ["n10", "n100"]))
    paged.commit()
    assert keys_in(paged, "nodes") == [12, 102]
    paged.learn(everyone(2000))
    paged.commit()
    assert keys_in(paged, "nodes") == []


@pytest.mark.parametrize("limit", ["auto", 150])
def test_a_state_that_is_reopened_between_commits_of_every_size_goes_on_bit_for_bit(
    tmp_path, limit
):
    events, draws, start = shop(6000, users=400, items=200), np.random.default_rng(0), 0
    config = {"model": {"dim": 4}, "memory": {"max_nodes": limit}, "rehearsal": {"enabled": False}}
    with engine(**config) as unbroken:
        for _ in range(6):
            with engine(tmp_path, **config) as streamer:
                assert in_memory(streamer) == in_memory(unbroken)
                for size in draws.choice([1, 4, 30, 400], 4):
                    for each in streamer, unbroken:
                        each.learn(events[start : start + size])
                    streamer.commit()
                    start += size
        with engine(tmp_path, **config) as streamer:
            assert bits_of(streamer.embeddings()) == bits_of(unbroken.embeddings())


def test_an_erasure_after_a_restart_reaches_a_row_that_a_single_had_overridden(paged, tmp_path):
    paged.learn(ring(1000, [SECRET, "n100"]))
    paged.close()
    with engine(tmp_path / "state") as streamer:
        assert streamer.erase("node", SECRET)
        expected = in_memory(streamer)
    assert traces(tmp_path / "state") == []
    with engine(tmp_path / "state") as streamer:
        assert in_memory(streamer) == expected


def test_a_page_goes_with_its_last_node(paged):
    paged.erase("node", [f"n{number - 2}" for number in range(PAGE_NODES, 2 * PAGE_NODES)])
    for table in "ids", "nodes", "sources":
        assert keys_in(paged, pages_of(table)) == [0, *range(2, 10)]


@pytest.mark.parametrize("step", ["_seal_staged", "_note_commit"])
@pytest.mark.parametrize("failing", ["sparse", "dense"])
def test_a_commit_that_failed_leaves_no_stale_row_whether_or_not_it_got_in(
    paged, tmp_path, monkeypatch, step, failing
):
    def fail(*_):
        raise OSError("failed")

    for kind, events in ("sparse", ring(1000, ["n10", "n100"])), ("dense", everyone(2000)):
        paged.learn(events)
        if kind != failing:
            paged.commit()
            continue
        with monkeypatch.context() as patch:
            patch.setattr(Store, step, fail)
            with pytest.raises(StateError):
                paged.commit()
    paged.learn(everyone(3000))
    paged.commit()
    with engine(shutil.copytree(tmp_path / "state", tmp_path / "copy")) as restored:
        assert in_memory(restored) == in_memory(paged)


def test_the_pages_of_many_nodes_that_left_are_streamed_and_not_copied(paged, monkeypatch):
    monkeypatch.setattr(committer, "MOST_NODES_COPIED", 4 * PAGE_NODES)
    monkeypatch.setattr(paged.commits._background, "submit", lambda _: pytest.fail("a copy"))
    erasures = [{"timestamp": 1000, "src": f"n{n}", "op": "erase"} for n in range(0, NODES, 40)]
    paged.learn(erasures)
    before = paged.commits._store.commits
    paged.commit_in_background()
    assert paged.commits._store.commits == before + 1
