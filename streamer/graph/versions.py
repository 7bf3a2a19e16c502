"""Nodes as they were before each event of a block that has already been added.

A *write* is what an event does to one of its two nodes, numbered `2 * event + direction`. Before
each, the node's record is copied, and blocks that the write would spoil are left to that copy.
Outside a block there are no versions, and the readers here give the nodes as they are.
"""

from streamer.graph.arena import (
    ENTRY_WORDS,
    HISTORY_WORDS,
    allocate,
    copy_words,
    held,
    latest,
    will_grow,
)
from streamer.graph.layout import MARKS, WRITE_BITS, GraphArrays
from streamer.kernels import Array, Record, inlined, inner

# The blocks that one write may leave behind.
KINDS_LEFT = 3
DIRECTORY, ENTRIES, PAIRS = range(KINDS_LEFT)


@inlined
def slot_in(key: int) -> int:
    return key >> WRITE_BITS


@inlined
def write_in(key: int) -> int:
    return key & ((1 << WRITE_BITS) - 1)


@inner
def _next_write(graph: GraphArrays, slot: int) -> int:
    """The place in `keys` of the node's first write from now on, or their count if it has none."""
    keys = graph.versions.keys
    if not len(keys) or not graph.versions.marks[slot % MARKS]:
        return len(keys)
    event = graph.stream[0].events - graph.versions.first_event
    key, place, span = slot << WRITE_BITS | 2 * event, 0, len(keys)
    while span > 1:  # no branch in it to mispredict
        half = span >> 1
        place += half * (keys[place + half - 1] < key)
        span -= half
    return place if keys[place] >= key and slot_in(keys[place]) == slot else len(keys)


@inner
def node_at(graph: GraphArrays, slot: int) -> Record:
    """The node as the event that is being read finds it. Its pool is only right in `nodes`."""
    place = _next_write(graph, slot)
    return graph.versions.nodes[place] if place < len(graph.versions.keys) else graph.nodes[slot]


@inner
def bucket_at(graph: GraphArrays, slot: int, start: int) -> int:
    """Where the node's bucket of pairs at `start` is as the event that is being read finds it."""
    versions, place = graph.versions, _next_write(graph, slot)
    while place < len(versions.keys) and slot_in(versions.keys[place]) == slot:
        if versions.buckets[place, 0] == start:
            copy: int = versions.buckets[place, 1]
            return copy
        place += 1
    return start


@inner
def copy_block(graph: GraphArrays, index: int, count: int, item_words: int) -> int:
    """The index of a new copy of `count` items."""
    words = graph.arena.words
    start = allocate(words, graph.arena.free, count * item_words)
    copy_words(words, index * item_words, words, start, count * item_words)
    return start // item_words


@inlined
def leave(left: Array, index: int, count: int, item_words: int) -> None:
    """Note a block that only versions use, to be released once they have been read."""
    left[0], left[1] = index * item_words, count * item_words


@inner
def detach_directory(graph: GraphArrays, node: Record, left: Array) -> None:
    count = node.directory.added
    if count:
        leave(left[DIRECTORY], node.directory.start, count, HISTORY_WORDS)
        node.directory.start = copy_block(graph, node.directory.start, count, HISTORY_WORDS)


@inner
def detach_entries(graph: GraphArrays, ring: Record, time: int, left: Array) -> None:
    """An entry that goes last, into an unused place, spoils nothing, and needs no copy."""
    limit = graph.stream[0].history_limit
    count = held(ring, limit)
    is_inserted = count > 0 and graph.arena.entries[latest(ring, 0, limit)].time > time
    if count == limit or is_inserted or (count and will_grow(ring, ENTRY_WORDS, limit)):
        leave(left[ENTRIES], ring.start, count, ENTRY_WORDS)
        ring.start = copy_block(graph, ring.start, count, ENTRY_WORDS)
