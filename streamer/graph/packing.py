"""Nodes as rows for the store, and back. Blocks get new places in the arena on the way in.

A node's row is its record, its directory, each history's entries, its pool, then its pairs, each
squeezed. In a commit, pairs of several buckets have a row for each bucket instead, so that an event
does not make a commit rewrite a thousand of them.
"""

from streamer.graph.arena import (
    ENTRY_WORDS,
    HISTORY_WORDS,
    INSTANCE_WORDS,
    LINE_WORDS,
    PAIR_WORDS,
    WORD_BYTES,
    allocate,
    held,
    is_short,
)
from streamer.graph.layout import MAX_CHANNELS, NODE, Arena, GraphArrays, slot_of
from streamer.graph.pairs import BUCKET_SIZE, allocate_pairs
from streamer.graph.squeezing import expand, squeeze
from streamer.kernels import Array, Record, inlined, kernel, prefetch

NODE_WORDS = NODE.itemsize // WORD_BYTES
BUCKET_WORDS = BUCKET_SIZE * PAIR_WORDS
# A bucket's key is its node's number, then this many bits for the bucket.
BUCKET_BITS = 9
NODES_AHEAD, MOST_LINES_AHEAD = 4, 8

# The nodes and the arena, as the halves of their words.
Halves = tuple[Array, Array]


@inlined
def _put_ring(blocks: Array, ring: Record, item_words: int, limit: int, out: Array, at: int) -> int:
    return squeeze(blocks, ring.start * item_words, held(ring, limit) * item_words, out, at)


@inlined
def _take_ring(
    arena: Arena, blocks: Array, ring: Record, item_words: int, limit: int, rows: Array, at: int
) -> int:
    count = held(ring, limit) * item_words
    if count:
        ring.start = allocate(arena.words, arena.free, count) // item_words
    return expand(rows, at, blocks, ring.start * item_words, count)


@inlined
def _prefetch_blocks(arena: Arena, further: Record, nearer: Record) -> None:
    """The nearer node's directory has arrived by now, and leads to its entries."""
    for line in range((further.directory.added + 1) // 2):
        prefetch(arena.histories, further.directory.start, line)
    for line in range(min(further.pairs_capacity, MOST_LINES_AHEAD)):
        prefetch(arena.pairs, further.pairs_start, line)
    for line in range(min(further.pool.added, MOST_LINES_AHEAD)):
        prefetch(arena.instances, further.pool.start, line)
    for index in range(nearer.directory.start, nearer.directory.start + nearer.directory.added):
        prefetch(arena.entries, arena.histories[index].ring.start, 0)


@kernel
def pack_nodes(
    graph: GraphArrays, halves: Halves, slots: Array, most_pairs: int, offsets: Array, out: Array
) -> int:
    """Write rows into `out`, with offsets in halves. Returns how many fitted."""
    (records, blocks), arena, last = halves, graph.arena, len(slots) - 1
    limit, pool_limit = graph.stream[0].history_limit, graph.reading[0].pool_limit
    for row, slot in enumerate(slots):
        for line in range(NODE_WORDS // LINE_WORDS):
            prefetch(graph.nodes, slots[min(row + 3 * NODES_AHEAD, last)], line)
        further = graph.nodes[slots[min(row + 2 * NODES_AHEAD, last)]]
        _prefetch_blocks(arena, further, graph.nodes[slots[min(row + NODES_AHEAD, last)]])
        node = graph.nodes[slot]
        at = squeeze(records, slot * NODE_WORDS, NODE_WORDS, out, offsets[row])
        at = _put_ring(blocks, node.directory, HISTORY_WORDS, MAX_CHANNELS, out, at)
        for index in range(node.directory.start, node.directory.start + node.directory.added):
            at = _put_ring(blocks, arena.histories[index].ring, ENTRY_WORDS, limit, out, at)
        at = _put_ring(blocks, node.pool, INSTANCE_WORDS, pool_limit, out, at)
        if node.pairs_capacity <= most_pairs:
            words = node.pairs_capacity * PAIR_WORDS
            at = squeeze(blocks, node.pairs_start * PAIR_WORDS, words, out, at)
        if at > len(out):
            return row
        offsets[row + 1] = at
    return len(slots)


@kernel
def unpack_nodes(
    graph: GraphArrays, halves: Halves, slots: Array, offsets: Array, rows: Array
) -> int:
    """Restore nodes until the arena runs short. Returns how many."""
    (records, blocks), arena = halves, graph.arena
    limit, pool_limit = graph.stream[0].history_limit, graph.reading[0].pool_limit
    for row, slot in enumerate(slots):
        if is_short(arena):
            return row
        at = expand(rows, offsets[row], records, slot * NODE_WORDS, NODE_WORDS)
        node = graph.nodes[slot]
        node.changed_buckets = 0
        at = _take_ring(arena, blocks, node.directory, HISTORY_WORDS, MAX_CHANNELS, rows, at)
        for index in range(node.directory.start, node.directory.start + node.directory.added):
            ring = arena.histories[index].ring
            at = _take_ring(arena, blocks, ring, ENTRY_WORDS, limit, rows, at)
        at = _take_ring(arena, blocks, node.pool, INSTANCE_WORDS, pool_limit, rows, at)
        if node.pairs_capacity:
            allocate_pairs(arena.words, arena.free, node, node.pairs_capacity)
        if at < offsets[row + 1]:
            words = node.pairs_capacity * PAIR_WORDS
            expand(rows, at, blocks, node.pairs_start * PAIR_WORDS, words)
    return len(slots)


@inlined
def _bucket_start(node: Record, key: int) -> int:
    start: int = node.pairs_start * PAIR_WORDS + (key & ((1 << BUCKET_BITS) - 1)) * BUCKET_WORDS
    return start


@kernel
def pack_buckets(
    nodes: Array, blocks: Array, slots: Array, keys: Array, offsets: Array, out: Array
) -> None:
    """`out` must have room for them all."""
    for row, key in enumerate(keys):
        start = _bucket_start(nodes[slots[row]], key)
        offsets[row + 1] = squeeze(blocks, start, BUCKET_WORDS, out, offsets[row])


@kernel
def unpack_buckets(
    graph: GraphArrays, blocks: Array, keys: Array, offsets: Array, rows: Array
) -> None:
    for row, key in enumerate(keys):
        node = graph.nodes[slot_of(graph.slot_index, key >> BUCKET_BITS)]
        expand(rows, offsets[row], blocks, _bucket_start(node, key), BUCKET_WORDS)
