"""Blocks of 2^k words in the arena, and rings that grow within them.

While threads share the arena, each has a longer view of `free`. It ends with lists of the thread's
own, and starts with the common ones, from which blocks are then only taken.
"""

from streamer.graph.board import atomic_add, atomic_read, atomic_replace
from streamer.graph.layout import ENTRY, HISTORY, INSTANCE, MAX_TARGETS, PAIR, Arena
from streamer.kernels import CACHE_LINE_BYTES, Array, Record, inlined, inner, kernel, prefetch

WORD_BYTES = 8
LINE_WORDS = CACHE_LINE_BYTES // WORD_BYTES
ENTRY_WORDS = ENTRY.itemsize // WORD_BYTES
HISTORY_WORDS = HISTORY.itemsize // WORD_BYTES
PAIR_WORDS = PAIR.itemsize // WORD_BYTES
INSTANCE_WORDS = INSTANCE.itemsize // WORD_BYTES
SIZE_CLASSES = 32
IN_USE = 1  # no block has this class, so its place in `Arena.free` counts words
# More than one event can allocate: a relation's targets, and a few blocks of its two nodes.
# It also covers the blocks of one node for each thread.
HEADROOM_WORDS = MAX_TARGETS + 2**18
# A thread takes words that were never used at least this many at a time.
SLAB_WORDS = 1024


@inner
def is_short(arena: Arena) -> bool:
    short: bool = atomic_read(arena.free, 0) + HEADROOM_WORDS > len(arena.words)
    return short


@inlined
def _size_class(size: int) -> int:
    exponent = 0
    while 1 << exponent < max(size, LINE_WORDS):
        exponent += 1
    return exponent


@inlined
def _restock(words: Array, free: Array, own: int, exponent: int) -> None:
    """Fill a thread's empty list: with a common free block if there is one, or else with a slab."""
    start = atomic_read(free, exponent)
    while start:
        if atomic_replace(free, exponent, start, words[start]):
            free[own + exponent], words[start] = start, 0
            return
        start = atomic_read(free, exponent)
    size = 1 << exponent
    first = atomic_add(free, 0, max(size, SLAB_WORDS))
    for start in range(first + max(SLAB_WORDS - size, 0), first - 1, -size):
        words[start], free[own + exponent] = free[own + exponent], start


@kernel
def allocate(words: Array, free: Array, size: int) -> int:
    """The first word of a block of at least `size` words. It starts a cache line, and is dirty."""
    exponent, own = _size_class(size), len(free) - SIZE_CLASSES
    free[own + IN_USE] += 1 << exponent
    if own and not free[own + exponent]:
        _restock(words, free, own, exponent)
    start: int = free[own + exponent]
    if start:
        free[own + exponent] = words[start]
        prefetch(words, words[start], 0)
    else:
        start = free[0]
        free[0] += 1 << exponent
    return start


@kernel
def release(words: Array, free: Array, start: int, size: int) -> None:
    exponent, own = _size_class(size), len(free) - SIZE_CLASSES
    words[start] = free[own + exponent]
    free[own + exponent] = start
    free[own + IN_USE] -= 1 << exponent


@inlined
def copy_words(source: Array, start: int, destination: Array, to: int, count: int) -> None:
    for word in range(count):
        destination[to + word] = source[start + word]


@kernel
def _grow(words: Array, free: Array, ring: Record, item_words: int) -> None:
    used = ring.added * item_words
    start = allocate(words, free, 2 * used)
    if used:
        copy_words(words, ring.start * item_words, words, start, used)
        release(words, free, ring.start * item_words, used)
    ring.start = start // item_words


@inlined
def will_grow(ring: Record, item_words: int, limit: int) -> bool:
    """Whether one more item moves the ring to a larger block."""
    added = ring.added
    is_full = added & (added - 1) == 0 and (added == 0 or added * item_words >= LINE_WORDS)
    grows: bool = is_full and added < limit
    return grows


@inlined
def push(words: Array, free: Array, ring: Record, item_words: int, limit: int) -> int:
    """Make room for one more item, and return its index. `limit` is a power of two."""
    added = ring.added
    if will_grow(ring, item_words, limit):
        _grow(words, free, ring, item_words)
    ring.added += 1
    index: int = ring.start + (added & (limit - 1))
    return index


@inlined
def held(ring: Record, limit: int) -> int:
    count: int = min(ring.added, limit)
    return count


@inlined
def shrink(
    words: Array, free: Array, ring: Record, item_words: int, limit: int, count: int
) -> None:
    """Give the ring a block for `count` items, which the caller then writes in order."""
    old, new = held(ring, limit) * item_words, count * item_words
    fits_less = _size_class(new) < _size_class(old) and free[0] + old <= len(words)
    if fits_less or not count:
        release(words, free, ring.start * item_words, old)
    if fits_less and count:
        ring.start = allocate(words, free, new) // item_words
    ring.added = count


@inlined
def latest(ring: Record, back: int, limit: int) -> int:
    """The index of the item added `back` items before the newest."""
    index: int = ring.start + ((ring.added - 1 - back) & (limit - 1))
    return index
