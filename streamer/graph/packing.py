"""Nodes as rows for the store, and back. Blocks get new places in the arena on the way in.

A node's row is its record, its directory, each history's entries, then its pool. Each bucket of its
pairs is a row of its own, so that an event does not make a commit rewrite a thousand of them.
"""

from streamer.graph.arena import (
    ENTRY_WORDS,
    HISTORY_WORDS,
    INSTANCE_WORDS,
    PAIR_WORDS,
    WORD_BYTES,
    allocate,
    copy_words,
    held,
)
from streamer.graph.layout import MAX_CHANNELS, NODE, Arena, GraphArrays, slot_of
from streamer.graph.pairs import (
    BUCKET_SIZE,
    BUCKETS_PER_MASK,
    allocate_pairs,
    bucket_count,
    bucket_span,
)
from streamer.kernels import Array, Record, inlined, kernel, prefetch

NODE_WORDS = NODE.itemsize // WORD_BYTES
# A bucket's key is its node's number, then this many bits for the bucket.
BUCKET_BITS = 9
NODES_AHEAD = 4


@inlined
def _put_ring(words: Array, ring: Record, item_words: int, limit: int, out: Array, at: int) -> int:
    count = held(ring, limit) * item_words
    if at + count <= len(out):
        copy_words(words, ring.start * item_words, out, at, count)
    return at + count


@inlined
def _take_ring(arena: Arena, ring: Record, item_words: int, limit: int, row: Array, at: int) -> int:
    count = held(ring, limit) * item_words
    if count:
        start = allocate(arena.words, arena.free, count)
        copy_words(row, at, arena.words, start, count)
        ring.start = start // item_words
    return at + count


@kernel
def pack_nodes(
    graph: GraphArrays, node_words: Array, slots: Array, offsets: Array, out: Array
) -> int:
    """Write rows into `out`, with offsets in words. Returns how many fitted."""
    arena, limit = graph.arena, graph.stream[0].history_limit
    for row, slot in enumerate(slots):
        ahead = graph.nodes[slots[min(row + NODES_AHEAD, len(slots) - 1)]]
        prefetch(arena.histories, ahead.directory.start, 0)
        prefetch(arena.instances, ahead.pool.start, 0)
        node, at = graph.nodes[slot], offsets[row] + NODE_WORDS
        at = _put_ring(arena.words, node.directory, HISTORY_WORDS, MAX_CHANNELS, out, at)
        for index in range(node.directory.start, node.directory.start + node.directory.added):
            at = _put_ring(arena.words, arena.histories[index].ring, ENTRY_WORDS, limit, out, at)
        at = _put_ring(arena.words, node.pool, INSTANCE_WORDS, graph.reading[0].pool_limit, out, at)
        if at > len(out):
            return row
        copy_words(node_words, slot * NODE_WORDS, out, offsets[row], NODE_WORDS)
        offsets[row + 1] = at
    return len(slots)


@kernel
def unpack_nodes(graph: GraphArrays, node_words: Array, slots: Array, rows: Array) -> None:
    """Restore nodes into an arena with room for them and their pairs."""
    arena, limit, at = graph.arena, graph.stream[0].history_limit, 0
    for slot in slots:
        copy_words(rows, at, node_words, slot * NODE_WORDS, NODE_WORDS)
        node = graph.nodes[slot]
        node.changed_buckets = 0
        at = _take_ring(arena, node.directory, HISTORY_WORDS, MAX_CHANNELS, rows, at + NODE_WORDS)
        for index in range(node.directory.start, node.directory.start + node.directory.added):
            at = _take_ring(arena, arena.histories[index].ring, ENTRY_WORDS, limit, rows, at)
        at = _take_ring(arena, node.pool, INSTANCE_WORDS, graph.reading[0].pool_limit, rows, at)
        if node.pairs_capacity:
            allocate_pairs(arena.words, arena.free, node, node.pairs_capacity)


@kernel
def pack_pairs(
    graph: GraphArrays, slots: Array, keys: Array, offsets: Array, out: Array
) -> tuple[int, int]:
    """Write the changed buckets of as many nodes as surely fit. Returns the nodes and the rows."""
    arena, row = graph.arena, 0
    for done, slot in enumerate(slots):
        ahead = graph.nodes[slots[min(done + NODES_AHEAD, len(slots) - 1)]]
        prefetch(arena.pairs, ahead.pairs_start, 0)
        node = graph.nodes[slot]
        too_many = row + bucket_count(node) > len(keys)
        if too_many or offsets[row] + node.pairs_capacity * PAIR_WORDS > len(out):
            return done, row
        for bucket in range(bucket_count(node)):
            if node.changed_buckets >> (bucket % BUCKETS_PER_MASK) & 1:
                start, stop = bucket_span(arena.pairs, node, bucket)
                count = (stop - start) * PAIR_WORDS
                copy_words(arena.words, start * PAIR_WORDS, out, offsets[row], count)
                keys[row] = node.number << BUCKET_BITS | bucket
                offsets[row + 1] = offsets[row] + count
                row += 1
    return len(slots), row


@kernel
def unpack_pairs(graph: GraphArrays, keys: Array, offsets: Array, rows: Array) -> None:
    for row, key in enumerate(keys):
        node = graph.nodes[slot_of(graph.slot_index, key >> BUCKET_BITS)]
        start = node.pairs_start + (key & ((1 << BUCKET_BITS) - 1)) * BUCKET_SIZE
        count = offsets[row + 1] - offsets[row]
        copy_words(rows, offsets[row], graph.arena.words, start * PAIR_WORDS, count)
