"""Threads change the stage's speed, and nothing else."""

import gc
import os
import threading
import time
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.config import resolve
from streamer.examples import blank_examples
from streamer.graph import crew
from streamer.graph.arena import HEADROOM_WORDS, IN_USE
from streamer.graph.board import FINISHED, new_board, wait_for
from streamer.graph.graph import Graph
from streamer.graph.layout import NODE, arena_over
from streamer.graph.past import edges_of
from tests.graph.helpers import (
    CANDIDATES,
    HISTORY_LIMIT,
    any_streams,
    assert_same_examples,
    batch_of,
    random_stream,
)

MODELS = [{}, {"preset": "thine"}, {"preset": "htne"}, {"encoder": "evolution", "layers": 2}]
ADDRESSES = "pairs_start", "directory", "pool"


@pytest.fixture(autouse=True, scope="module")
def share_even_small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crew, "ROWS_PER_THREAD", 2)
        yield


def graph_for(events, threads, model=None, pairs=16):
    limits = {"history": HISTORY_LIMIT, "pairs": pairs, "threads": threads}
    graph = Graph(resolve({"graph": limits, "model": model or {}}))
    for relation in graph.schema.plan(batch_of(events))[1]:
        graph.add_relation(relation)
    graph.stream["rates"], graph.stream["far"] = [1e-1, 1e-3, 1e-6, 1e-10], 1e4
    return graph


def step(graph, events, features_one_in=1):
    """The examples, and those that have the event before's target for a rival."""
    batch, examples = batch_of(events), blank_examples(len(events), CANDIDATES, graph.reading)
    rivals = pa.array([events[row - 1].dst for row in range(len(events))], pa.large_string())
    probes = graph.learn(batch, graph.schema.plan(batch)[0], examples, rivals, features_one_in)
    return examples, probes


def assert_same_step(graphs, events, features_one_in=1):
    for one, other in zip(*(step(graph, events, features_one_in) for graph in graphs), strict=True):
        assert_same_examples(one, other)


def assert_same_state(alone, shared):
    assert alone.arrays.stream.tobytes() == shared.arrays.stream.tobytes()
    assert alone.arrays.arena.free[IN_USE] == shared.arrays.arena.free[IN_USE]
    assert (alone.arrays.changed == shared.arrays.changed).all()
    for field in set(NODE.names) - set(ADDRESSES):
        np.testing.assert_array_equal(alone.arrays.nodes[field], shared.arrays.nodes[field], field)
    slots = alone.ids.occupied()
    for slot in slots:
        np.testing.assert_array_equal(edges_of(alone, slot), edges_of(shared, slot))
    for one, other in zip(alone.sample(slots, 1), shared.sample(slots, 1), strict=True):
        np.testing.assert_array_equal(one, other)


@settings(max_examples=60)
@given(
    any_streams(count=(40, 600), relations=(1, 3, 7, 40)),
    st.integers(2, 5),
    st.sampled_from(MODELS),
    st.sampled_from([1, 3]),
)
def test_examples_and_state_are_the_same_on_any_number_of_threads(events, threads, model, one_in):
    graphs = graph_for(events, 1, model), graph_for(events, threads, model)
    # The block of one event is not shared.
    for start, stop in pairwise([0, len(events) // 3, len(events) // 3 + 1, len(events)]):
        assert_same_step(graphs, events[start:stop], one_in)
    assert_same_state(*graphs)
    assert_same_examples(*(graph.read(batch_of(events)) for graph in graphs))


def test_a_backfill_and_misdated_events_are_the_same_on_any_number_of_threads():
    old, new, wrong = (
        random_stream(1, 1500, nodes=60, start=start, step=10**6) for start in (0, 10**11, 10**15)
    )
    graphs = [graph_for(new, threads, pairs=64) for threads in (1, 4)]
    for events in new[:1000], old[:1000] + wrong[:20] + new[1000:], old[1000:]:
        assert_same_step(graphs, events)
    assert graphs[1].watermark.late_events == len(old)
    assert_same_state(*graphs)
    assert_same_examples(*(graph.read(batch_of(new)) for graph in graphs))


@pytest.mark.parametrize("pairs", [16, 256])
def test_tables_of_pairs_that_double_or_overflow_within_a_block_are_read_as_they_were(pairs):
    events = random_stream(1, 6000, nodes=150, relations=2)
    graphs = [graph_for(events, threads, pairs=pairs) for threads in (1, 4)]
    for start in range(0, len(events), 2000):
        assert_same_step(graphs, events[start : start + 2000])
    assert graphs[1].arrays.nodes["pairs_capacity"].max() == pairs
    assert_same_state(*graphs)


def test_removed_edges_and_nodes_that_left_are_masked_alike():
    events = random_stream(2, 3000, nodes=30)
    graphs = [graph_for(events, threads) for threads in (1, 3)]
    for start in range(0, len(events), 500):
        assert_same_step(graphs, events[start : start + 500])
        for graph in graphs:
            graph.remove(batch_of(events[start : start + 500 : 5]))
            graph.vacate(graph.ids.occupied()[start % 7 :: 7])
    assert_same_state(*graphs)


def test_a_block_goes_on_where_the_arena_ran_short(monkeypatch):
    events = random_stream(3, 4000, nodes=300)
    graphs, reserves = [graph_for(events, threads) for threads in (1, 4)], []
    words = graphs[1].arrays.arena.words

    def reserve_little(_):
        free = graphs[1].arrays.arena.free
        arena = arena_over(words[: free[0] + HEADROOM_WORDS + 2048], free)
        graphs[1].arrays = graphs[1].arrays._replace(arena=arena)
        reserves.append(free[0])

    monkeypatch.setattr(graphs[1], "reserve", reserve_little)
    assert_same_step(graphs, events)
    assert len(reserves) > 10
    assert_same_state(*graphs)


def test_threads_use_freed_blocks_again_so_a_steady_graph_stops_growing():
    events = random_stream(4, 1000, nodes=30)
    graph, used = graph_for(events, 4), []
    for _ in range(90):
        step(graph, events)
        graph.vacate(graph.ids.occupied()[::2])
        used.append(graph.arrays.arena.free[0])
    assert used[-1] < 1.1 * used[29]


def test_the_caller_does_all_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    events = random_stream(5, 300)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_same_step([graph_for(events, threads) for threads in (1, 4)], events)


def test_helpers_end_with_their_graph():
    events, before = random_stream(6, 300), set(threading.enumerate())
    graph = graph_for(events, 3)
    step(graph, events)
    helpers = set(threading.enumerate()) - before
    assert len(helpers) == 2
    del graph
    deadline = time.monotonic() + 30
    while any(helper.is_alive() for helper in helpers):
        assert time.monotonic() < deadline
        gc.collect()


def test_a_thread_that_waits_long_sleeps():
    board = new_board()
    wait_for(board, 0)
    threading.Timer(0.3, board.__setitem__, (FINISHED, 1)).start()
    started = time.thread_time()
    wait_for(board, 1)
    assert time.thread_time() - started < 0.1


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 32),
        ("0::/", {"cpu.max": "450000 100000"}, 4),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("4:cpu:/hidden", {"cpu/cpu.cfs_quota_us": "600000", "cpu/cpu.cfs_period_us": "100000"}, 6),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 32),
    ],
)
def test_usable_cores_follow_the_tightest_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    for name, text in (files | {"cgroup": f"7:memory:/\n{membership}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert crew.usable_cores(tmp_path / "cgroup", tmp_path) == cores


@pytest.mark.parametrize(
    ("cores", "torch", "threads"), [(1, 1, 1), (2, 1, 1), (8, 2, 6), (96, 1, 16)]
)
def test_the_stage_takes_the_cores_that_torch_leaves(monkeypatch, cores, torch, threads):
    monkeypatch.setattr(crew, "usable_cores", lambda: cores)
    assert crew.graph_threads(resolve({"threads": torch})) == threads
