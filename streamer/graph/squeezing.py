"""Words without their zeros. Over half of the 32-bit halves in the graph's records are zero.

Each group of up to 32 halves becomes a mask of those that are not zero, followed by them.
"""

import numpy as np

from streamer.kernels import Array, inlined

HALF = np.dtype(np.uint32)
GROUP = 32


@inlined
def squeeze(halves: Array, start: int, words: int, out: Array, at: int) -> int:
    """Write the words from `start` to `out[at:]`. Returns their end; past `out` if it is short."""
    first, stop = 2 * start, 2 * (start + words)
    if at + 2 * words + 2 * words // GROUP + 1 > len(out):
        return len(out) + 1
    for group in range(first, stop, GROUP):
        mask, end = 0, at + 1
        # No branch, which would be mispredicted; and unsigned indices, which need no wrapping.
        for bit in range(min(GROUP, stop - group)):
            half = out[np.uint64(end)] = halves[np.uint64(group + bit)]
            mask |= (half != 0) << bit
            end += half != 0
        out[at], at = mask, end
    return at


@inlined
def expand(squeezed: Array, at: int, halves: Array, start: int, words: int) -> int:
    """The reverse of `squeeze`. Returns where it stopped reading."""
    stop = 2 * (start + words)
    for group in range(2 * start, stop, GROUP):
        mask = int(squeezed[at])
        for bit in range(min(GROUP, stop - group)):
            is_there = mask >> bit & 1
            at += is_there
            halves[np.uint64(group + bit)] = squeezed[np.uint64(at)] * is_there
        at += 1
    return at
