"""The id table: the only place where id text stands. It maps a type and an id to a slot."""

import secrets
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamer.draws import scramble
from streamer.examples import BLANK
from streamer.kernels import Array, inlined, kernel, prefetch, with_room
from streamer.packed import PackedRows

SLOT_BITS = 31
SLOT_MASK = (1 << SLOT_BITS) - 1
TYPE_BYTES = 2
IDS_AHEAD = 16
FNV_PRIME = 0x100000001B3


class Texts(NamedTuple):
    """Typed ids. Id i is `data[offsets[i]:offsets[i + 1]]`."""

    types: Array
    offsets: Array
    data: Array


def texts_of(types: Array, ids: pa.Array) -> Texts:
    """A view of a `LargeStringArray`, read-only so that kernels are compiled for one form."""
    _, offsets, data = ids.buffers()
    starts = np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset)
    letters = np.frombuffer(data, np.uint8)
    starts.flags.writeable = letters.flags.writeable = False
    return Texts(types, starts, letters)


@inlined
def _hash(texts: Texts, row: int, salt: int) -> int:
    """32 bits, which both place an id and spare most comparisons of text."""
    bits = salt + texts.types[row]
    for position in range(texts.offsets[row], texts.offsets[row + 1]):
        bits = (bits ^ texts.data[position]) * FNV_PRIME
    return scramble(bits) >> SLOT_BITS


@inlined
def _is_same(known: Texts, slot: int, texts: Texts, row: int) -> bool:
    start, other = known.offsets[slot], texts.offsets[row]
    length = known.offsets[slot + 1] - start
    if known.types[slot] != texts.types[row] or texts.offsets[row + 1] - other != length:
        return False
    position = 0
    while position < length and known.data[start + position] == texts.data[other + position]:
        position += 1
    return bool(position == length)


@inlined
def _find(table: Array, known: Texts, texts: Texts, row: int, salt: int) -> tuple[int, int]:
    """The position of the id, or the empty one where it would go; and its hash."""
    ahead = _hash(texts, min(row + IDS_AHEAD, len(texts.types) - 1), salt)
    prefetch(table, ahead & (len(table) - 1), 0)
    # By now a nearer id's entry has arrived, and tells which record it will be compared with.
    ahead = _hash(texts, min(row + IDS_AHEAD // 2, len(texts.types) - 1), salt)
    likely = table[ahead & (len(table) - 1)] & SLOT_MASK
    prefetch(known.offsets, likely, 0)
    prefetch(known.types, likely, 0)
    code = _hash(texts, row, salt)
    position = code & (len(table) - 1)
    while table[position] and not (
        table[position] >> SLOT_BITS == code
        and _is_same(known, table[position] & SLOT_MASK, texts, row)
    ):
        position = (position + 1) & (len(table) - 1)
    return position, code


@kernel
def _look_up(table: Array, known: Texts, salt: int, texts: Texts, slots: Array) -> None:
    for row in range(len(slots)):
        slots[row] = table[_find(table, known, texts, row, salt)[0]] & SLOT_MASK


@kernel
def _intern(
    table: Array, known: Texts, salt: int, used: int, columns: tuple[Texts, ...], slots: Array
) -> int:
    """Row by row across the columns, so that slots don't depend on how rows were grouped."""
    for row in range(slots.shape[1]):
        for column, texts in enumerate(columns):
            position, code = _find(table, known, texts, row, salt)
            if not table[position]:
                table[position] = code << SLOT_BITS | used
                known.types[used] = texts.types[row]
                end = known.offsets[used]
                for letter in texts.data[texts.offsets[row] : texts.offsets[row + 1]]:
                    known.data[end] = letter
                    end += 1
                used += 1
                known.offsets[used] = end
            slots[column, row] = table[position] & SLOT_MASK
    return used


@kernel
def _rehash(old: Array, table: Array) -> None:
    for item in old:
        if item:
            position = (item >> SLOT_BITS) & (len(table) - 1)
            while table[position]:
                position = (position + 1) & (len(table) - 1)
            table[position] = item


class IdTable:
    def __init__(self) -> None:
        self.used = BLANK + 1  # slots given so far
        self._table = np.zeros(1024, np.int64)
        self._known = Texts(np.zeros(1, np.int32), np.zeros(2, np.int64), np.zeros(1, np.uint8))
        # No result depends on the salt; it keeps chosen ids from piling up in one place.
        self._salt = secrets.randbits(62)

    @property
    def types(self) -> Array:
        """Each slot's type."""
        return self._known.types[: self.used]

    def look_up(self, texts: Texts) -> Array:
        """Each id's slot, BLANK for one never seen."""
        slots = np.empty(len(texts.types), np.int32)
        _look_up(self._table, self._known, self._salt, texts, slots)
        return slots

    def intern(self, *columns: Texts) -> Array:
        """The slots [columns, rows] of ids, of which new ones get the next free slots."""
        slots = np.empty((len(columns), len(columns[0].types)), np.int32)
        letters = sum(int(texts.offsets[-1] - texts.offsets[0]) for texts in columns)
        self._reserve(self.used + slots.size, int(self._known.offsets[self.used]) + letters)
        self.used = _intern(self._table, self._known, self._salt, self.used, columns, slots)
        return slots

    def text(self, slots: Array) -> pa.Array:
        known = self._known
        buffers = pa.py_buffer(known.offsets), pa.py_buffer(known.data)
        return pa.LargeStringArray.from_buffers(self.used, *buffers).take(slots)

    def pack(self, slots: Array, numbers: Array) -> PackedRows:
        """A row is the type, then the id's UTF-8."""
        _, offsets, letters = texts_of(slots, self.text(slots))
        types = self._known.types[slots].astype(f"<u{TYPE_BYTES}").view(np.uint8)
        data = np.insert(letters[: offsets[-1]], offsets[:-1].repeat(TYPE_BYTES), types)
        return PackedRows(numbers, offsets + TYPE_BYTES * np.arange(len(offsets)), data)

    def restore(self, runs: Iterable[PackedRows]) -> Iterator[tuple[Array, Array]]:
        """Intern packed ids, and yield their slots and numbers."""
        for run in runs:
            type_bytes = run.offsets[:-1, None] + np.arange(TYPE_BYTES)
            types = run.data[type_bytes].view(f"<u{TYPE_BYTES}")[:, 0].astype(np.int32)
            offsets = run.offsets - TYPE_BYTES * np.arange(len(run.offsets))
            buffers = pa.py_buffer(offsets), pa.py_buffer(np.delete(run.data, type_bytes))
            ids = pa.LargeStringArray.from_buffers(len(types), *buffers)
            yield self.intern(texts_of(types, ids))[0], run.keys

    def _reserve(self, slots: int, letters: int) -> None:
        types, offsets, data = self._known
        self._known = Texts(
            with_room(types, slots), with_room(offsets, slots + 1), with_room(data, letters)
        )
        if 2 * slots > len(self._table):
            old, self._table = self._table, np.zeros(1 << (2 * slots).bit_length(), np.int64)
            _rehash(old, self._table)
