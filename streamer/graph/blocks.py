"""All of a node's blocks at once: given back when it leaves, or moved to a tidy arena."""

from streamer.graph.arena import (
    ENTRY_WORDS,
    HISTORY_WORDS,
    INSTANCE_WORDS,
    PAIR_WORDS,
    allocate,
    copy_words,
    held,
    release,
)
from streamer.graph.layout import MAX_CHANNELS, MAX_TARGETS, Arena, GraphArrays
from streamer.kernels import Array, Record, inlined, kernel


@inlined
def _move(old: Arena, new: Arena, start: int, items: int, item_words: int) -> int:
    """Returns the block's new start. To an arena of no words, it is only given back."""
    if not items:
        return 0
    moved, size = 0, items * item_words
    if len(new.words):
        moved = allocate(new.words, new.free, size)
        copy_words(old.words, start * item_words, new.words, moved, size)
    release(old.words, old.free, start * item_words, size)
    return moved // item_words


@inlined
def _move_ring(old: Arena, new: Arena, ring: Record, item_words: int, limit: int) -> None:
    ring.start = _move(old, new, ring.start, held(ring, limit), item_words)


@kernel
def move_blocks(graph: GraphArrays, slots: Array, relations: Array, new: Arena) -> None:
    """Those of these nodes, and the target lists of these RELATION records."""
    old = graph.arena
    for slot in slots:
        node = graph.nodes[slot]
        for history in old.histories[node.directory.start :][: node.directory.added]:
            _move_ring(old, new, history.ring, ENTRY_WORDS, graph.stream[0].history_limit)
        _move_ring(old, new, node.directory, HISTORY_WORDS, MAX_CHANNELS)
        _move_ring(old, new, node.pool, INSTANCE_WORDS, graph.reading[0].pool_limit)
        node.pairs_start = _move(old, new, node.pairs_start, node.pairs_capacity, PAIR_WORDS)
    for relation in relations:
        _move_ring(old, new, relation.targets, 1, MAX_TARGETS)
        _move_ring(old, new, relation.stand_ins, 1, MAX_TARGETS)
