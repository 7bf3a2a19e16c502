"""63-bit hashes of rows of text, which stand for ids and records where their text must not.

Stored hashes outlive a release, so a change here is a new format.
"""

import numpy as np
import pyarrow as pa

from streamer.draws import scramble
from streamer.graph.ids import FNV_PRIME, texts_of
from streamer.kernels import Array, kernel


@kernel
def _mix(offsets: Array, letters: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        bits = scramble(hashes[row])
        for position in range(offsets[row], offsets[row + 1]):
            bits = (bits ^ letters[position]) * FNV_PRIME
        hashes[row] = scramble(bits)


def hash_rows(seeds: Array, *columns: pa.Array) -> Array:
    """Of each row's seed and its text in each `LargeStringArray`. A null counts as empty."""
    hashes = seeds.astype(np.int64)
    for column in columns:
        filled = column.fill_null("") if column.null_count else column
        _mix(*texts_of(hashes, filled)[1:], hashes)
    return hashes
