"""Rows and arrays as bytes: the form in which the graph and the model meet the store."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

ROWS_PER_RUN = 4096
NO_KEYS = np.zeros(0, np.int64)


class PackedRows(NamedTuple):
    """A run of rows of one table. Row i is `data[offsets[i]:offsets[i + 1]]`."""

    keys: NDArray[np.int64]  # [n], ascending and not negative
    offsets: NDArray[np.int64]  # [n + 1], from 0
    data: NDArray[np.uint8]

    @classmethod
    def of(cls, keys: NDArray[np.int64], values: Sequence[bytes]) -> Self:
        """In writable arrays of its own."""
        offsets = np.zeros(len(values) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=offsets[1:])
        return cls(keys, offsets, np.frombuffer(bytearray().join(values), np.uint8))

    @classmethod
    def of_equal_rows(cls, keys: NDArray[np.int64], rows: NDArray[Any]) -> Self:
        width = rows.nbytes // max(len(rows), 1)
        return cls(keys, np.arange(len(rows) + 1) * width, rows.reshape(-1).view(np.uint8))

    def values(self) -> list[bytes]:
        offsets = pa.py_buffer(np.ascontiguousarray(self.offsets, np.int64))
        data = pa.py_buffer(np.ascontiguousarray(self.data))
        rows = pa.Array.from_buffers(pa.large_binary(), len(self.keys), [None, offsets, data])
        # Arrow trusts offsets, and would copy stray memory into the state if they were wrong.
        rows.validate(full=True)
        values: list[bytes] = rows.to_numpy(zero_copy_only=False).tolist()
        return values


# From the slots of nodes, and a key for each, to their rows.
Pack = Callable[[NDArray[Any], NDArray[np.int64]], PackedRows]
# From the name of a table to its rows.
Reader = Callable[[str], Iterable[PackedRows]]


class ChangedRows(NamedTuple):
    """Of a table with a row for each of some nodes."""

    slots: NDArray[Any]  # distinct, in no order
    pack: Pack  # also for rows that have not changed


def each_as_bytes(items: NDArray[Any]) -> list[bytes]:
    listed: list[bytes] = items.view(f"V{items.itemsize}").tolist()
    return listed


def pack_arrays(arrays: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack_arrays(blob: bytes) -> dict[str, NDArray[Any]]:
    return dict(np.load(io.BytesIO(blob), allow_pickle=False))
