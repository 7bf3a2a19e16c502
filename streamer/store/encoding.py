"""Rows as RocksDB keys and values, converted a run at a time with no Python loop over rows.

blob   "b" name
count  "c"                   the number of commits so far, in decimal
keyed  "k" table NUL key     the key is any bytes
row    "r" table NUL key     the key is a big-endian int64, so bytes sort as numbers do
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.packed import PackedRows, each_as_bytes

KEY_BYTES = 8
COMMITS_KEY = b"c"


def blob_key(name: str) -> bytes:
    return b"b" + name.encode()


def table_prefix(table: str) -> bytes:
    if "\0" in table:
        raise ValueError(f"table name {table!r} holds a NUL character")
    return b"r" + table.encode() + b"\0"


def keyed_prefix(table: str) -> bytes:
    return b"k" + table_prefix(table)[1:]


def _key_layout(prefix: bytes) -> np.dtype[np.void]:
    return np.dtype([("prefix", f"V{len(prefix)}"), ("key", f">i{KEY_BYTES}")])


def encode_keys(prefix: bytes, numbers: NDArray[np.int64]) -> list[bytes]:
    keys = np.empty(len(numbers), _key_layout(prefix))
    keys["prefix"] = np.void(prefix)
    keys["key"] = numbers
    return each_as_bytes(keys)


def encode(prefix: bytes, run: PackedRows) -> tuple[list[bytes], list[bytes]]:
    """The keys and the values of a run."""
    if len(run.offsets) != len(run.keys) + 1 or (run.keys < 0).any():
        raise ValueError("a run needs keys that are not negative, and one more offset than keys")
    return encode_keys(prefix, run.keys), run.values()


def decode(prefix: bytes, keys: Sequence[bytes], values: Sequence[bytes]) -> PackedRows:
    """The run with these keys and values, in writable arrays of its own."""
    numbers = np.frombuffer(b"".join(keys), _key_layout(prefix))["key"].astype(np.int64)
    return PackedRows.of(numbers, values)
