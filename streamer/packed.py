"""Rows and arrays as bytes: the form in which the graph and the model meet the store."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ROWS_PER_RUN = 4096


class PackedRows(NamedTuple):
    """A run of rows of one table. Row i is `data[offsets[i]:offsets[i + 1]]`."""

    keys: NDArray[np.int64]  # [n], ascending and not negative
    offsets: NDArray[np.int64]  # [n + 1], from 0
    data: NDArray[np.uint8]


def runs_by_key(slots: NDArray[np.int64], keys: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """`slots` in ascending order of `keys[slot]`, in runs short enough to stay in cache."""
    ordered = slots[np.argsort(keys[slots], kind="stable")]
    for start in range(0, len(ordered), ROWS_PER_RUN):
        yield ordered[start : start + ROWS_PER_RUN]


def pack_arrays(arrays: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack_arrays(blob: bytes) -> dict[str, NDArray[Any]]:
    return dict(np.load(io.BytesIO(blob), allow_pickle=False))
