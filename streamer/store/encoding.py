"""Rows as RocksDB keys and values, converted a run at a time with no Python loop over rows.

blob   "b" name
count  "c"                   the number of commits so far, in decimal
row    "r" table NUL key     the key is a big-endian int64, so bytes sort as numbers do
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamer.packed import PackedRows

KEY_BYTES = 8
COMMITS_KEY = b"c"


def blob_key(name: str) -> bytes:
    return b"b" + name.encode()


def table_prefix(table: str) -> bytes:
    if "\0" in table:
        raise ValueError(f"table name {table!r} holds a NUL character")
    return b"r" + table.encode() + b"\0"


def _key_layout(prefix: bytes) -> np.dtype[np.void]:
    return np.dtype([("prefix", f"V{len(prefix)}"), ("key", f">i{KEY_BYTES}")])


def encode(prefix: bytes, run: PackedRows) -> tuple[list[bytes], list[bytes]]:
    """The keys and the values of a run."""
    count = len(run.keys)
    if len(run.offsets) != count + 1 or (run.keys < 0).any():
        raise ValueError("a run needs keys that are not negative, and one more offset than keys")
    keys = np.empty(count, _key_layout(prefix))
    keys["prefix"] = np.void(prefix)
    keys["key"] = run.keys
    offsets = pa.py_buffer(np.ascontiguousarray(run.offsets, np.int64))
    data = pa.py_buffer(np.ascontiguousarray(run.data))
    values = pa.Array.from_buffers(pa.large_binary(), count, [None, offsets, data])
    # Arrow trusts offsets, and would copy stray memory into the state if they were wrong.
    values.validate(full=True)
    return keys.view(f"V{keys.itemsize}").tolist(), values.to_numpy(zero_copy_only=False).tolist()


def decode(prefix: bytes, keys: Sequence[bytes], values: Sequence[bytes]) -> PackedRows:
    """The run with these keys and values, in writable arrays of its own."""
    offsets = np.zeros(len(values) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=offsets[1:])
    return PackedRows(
        keys=np.frombuffer(b"".join(keys), _key_layout(prefix))["key"].astype(np.int64),
        offsets=offsets,
        data=np.frombuffer(bytearray().join(values), np.uint8),
    )
