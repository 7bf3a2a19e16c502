import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.graph.arena import (
    HEADROOM_WORDS,
    LINE_WORDS,
    SIZE_CLASSES,
    allocate,
    held,
    latest,
    push,
    release,
)
from streamer.graph.layout import RING
from tests.graph.helpers import assert_same_examples, learn, learned, new_graph, random_stream


def empty_arena():
    free = np.zeros(SIZE_CLASSES, np.int64)
    free[0] = LINE_WORDS
    return np.full(2**16, -1, np.int64), free


@given(st.lists(st.integers(1, 200) | st.none(), max_size=80), st.randoms())
def test_blocks_in_use_never_overlap(sizes, draws):
    (words, free), blocks = empty_arena(), {}
    for mark, size in enumerate(sizes):
        if size:
            start = allocate(words, free, size)
            assert start % LINE_WORDS == 0
            words[start : start + size], blocks[mark] = -mark, (start, size)
        elif blocks:
            release(words, free, *blocks.pop(draws.choice(list(blocks))))
        for owner, (start, length) in blocks.items():
            assert (words[start : start + length] == -owner).all()


def test_released_blocks_are_used_again():
    words, free = empty_arena()
    starts = {allocate(words, free, 100) for _ in range(3)}
    for start in starts:
        release(words, free, start, 100)
    assert {allocate(words, free, 100) for _ in range(3)} == starts


@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 4, 8]), st.sampled_from([8, 16, 64])), min_size=1),
    st.integers(0, 10**6),
    st.integers(0, 400),
)
def test_rings_that_share_an_arena_each_keep_their_latest_items(shapes, seed, count):
    (words, free), draws = empty_arena(), random.Random(seed)
    rings, pushed = np.zeros(len(shapes), RING), [[] for _ in shapes]
    for item in range(count):
        which = draws.randrange(len(shapes))
        width, limit = shapes[which]
        words.reshape(-1, width)[push(words, free, rings[which], width, limit)] = item
        pushed[which].append([item] * width)
    for ring, (width, limit), items in zip(rings, shapes, pushed, strict=True):
        kept = [latest(ring, back, limit) for back in range(held(ring, limit))]
        assert words.reshape(-1, width)[kept].tolist() == items[::-1][:limit]


def test_an_arena_that_runs_short_within_a_batch_grows_and_loses_nothing():
    events, graph = random_stream(0, 400, nodes=50), new_graph()
    size = len(graph.arrays.arena.words)
    graph.arrays.arena.free[0] = size - HEADROOM_WORDS - 200 * LINE_WORDS
    assert_same_examples(learn(graph, events), learned(events)[1])
    assert len(graph.arrays.arena.words) > size


def test_a_hub_stops_taking_memory():
    def events_of_hub(start):
        return random_stream(start, 5000, nodes=30, relations=1, start=start)

    graph, _ = learned(events_of_hub(0) + events_of_hub(10**6), pairs=16)
    used = graph.arrays.arena.free[0]
    learn(graph, events_of_hub(2 * 10**6))
    assert graph.arrays.arena.free[0] == used
