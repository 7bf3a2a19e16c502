"""Stretches of one array, laid end to end, and back."""

import numpy as np

from streamer.kernels import Array, kernel
from streamer.packed import PackedRows


@kernel
def _copy(source: Array, starts: Array, destination: Array, places: Array, lengths: Array) -> None:
    for span, length in enumerate(lengths):
        old, new = source[starts[span] :], destination[places[span] :]
        for position in range(length):
            new[position] = old[position]


def gather_spans(data: Array, starts: Array, lengths: Array, keys: Array) -> PackedRows:
    """`starts` and `lengths` count bytes."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    joined = np.empty(offsets[-1], np.uint8)
    _copy(data.view(np.uint8), starts.astype(np.int64), joined, offsets, np.diff(offsets))
    return PackedRows(keys, offsets, joined)


def scatter_spans(rows: PackedRows, data: Array, starts: Array) -> None:
    _copy(
        rows.data, rows.offsets, data.view(np.uint8), starts.astype(np.int64), np.diff(rows.offsets)
    )


def joined(*parts: PackedRows) -> PackedRows:
    """Each row of the first part, followed by that row of the others."""
    offsets = np.sum([part.offsets for part in parts], 0)
    data, starts = np.empty(offsets[-1], np.uint8), offsets[:-1]
    for part in parts:
        scatter_spans(part, data, starts)
        starts = starts + np.diff(part.offsets)
    return PackedRows(parts[0].keys, offsets, data)
