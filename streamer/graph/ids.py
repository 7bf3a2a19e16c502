"""The id table: the only place where id text stands. It maps a type and an id to a slot."""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamer.draws import scramble
from streamer.examples import BLANK
from streamer.graph.board import claim, finish
from streamer.graph.crew import ALONE, Crew
from streamer.graph.spans import gather_spans
from streamer.kernels import Array, Record, inlined, inner, kernel, prefetch, with_room
from streamer.packed import PackedRows

SLOT_BITS = 31
SLOT_MASK = (1 << SLOT_BITS) - 1
TYPE_BYTES = 2
IDS_AHEAD = 8
ROWS_PER_CLAIM = 256
FNV_PRIME = 0x100000001B3
VACANT = -1  # the type of a slot that has been given up

ID = np.dtype([("start", "i8"), ("length", "i4"), ("type", "i4")], align=True)


class Texts(NamedTuple):
    """Typed ids. Id i is `data[offsets[i]:offsets[i + 1]]`."""

    types: Array
    offsets: Array
    data: Array


class Known(NamedTuple):
    table: Array  # a hash and a slot in each word; open addressing, at most half full
    ids: Array  # ID, by slot
    letters: Array
    salt: int


def texts_of(types: Array, ids: pa.Array) -> Texts:
    """A view of a `LargeStringArray`, read-only so that kernels are compiled for one form."""
    _, offsets, data = ids.buffers()
    starts = np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset)
    letters = np.frombuffer(data, np.uint8)
    starts.setflags(write=False)
    letters.setflags(write=False)
    return Texts(types, starts, letters)


def _strings(offsets: Array, letters: Array) -> pa.Array:
    buffers = pa.py_buffer(offsets), pa.py_buffer(letters)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)


def packed_ids(types: Array, ids: pa.Array, keys: Array) -> PackedRows:
    """A row is the type, then the id's UTF-8."""
    _, offsets, letters = texts_of(types, ids)
    offsets, letters = offsets - offsets[0], letters[offsets[0] : offsets[-1]]
    codes = types.astype(f"<u{TYPE_BYTES}").view(np.uint8)
    data = np.insert(letters, offsets[:-1].repeat(TYPE_BYTES), codes)
    return PackedRows(keys, offsets + TYPE_BYTES * np.arange(len(offsets)), data)


def unpacked_ids(run: PackedRows) -> tuple[Array, pa.Array]:
    type_bytes = run.offsets[:-1, None] + np.arange(TYPE_BYTES)
    types = run.data[type_bytes].view(f"<u{TYPE_BYTES}")[:, 0].astype(np.int32)
    offsets = run.offsets - TYPE_BYTES * np.arange(len(run.offsets))
    return types, _strings(offsets, np.delete(run.data, type_bytes))


@inlined
def _hash_of(letters: Array, start: int, stop: int, bits: int) -> int:
    """32 bits, which both place an id and spare most comparisons of text."""
    for position in range(start, stop):
        bits = (bits ^ letters[position]) * FNV_PRIME
    return scramble(bits) >> SLOT_BITS


@inlined
def _hash(texts: Texts, row: int, salt: int) -> int:
    return _hash_of(texts.data, texts.offsets[row], texts.offsets[row + 1], salt + texts.types[row])


@inlined
def _is_same(letters: Array, known: Record, texts: Texts, row: int) -> bool:
    start, other, length = known.start, texts.offsets[row], known.length
    if known.type != texts.types[row] or texts.offsets[row + 1] - other != length:
        return False
    position = 0
    while position < length and letters[start + position] == texts.data[other + position]:
        position += 1
    return bool(position == length)


@inner
def _prefetch_ahead(known: Known, codes: Array, at: int) -> None:
    """A later id's entry; by now a nearer one's has arrived and leads to its record, and so on."""
    table, last, mask = known.table, len(codes) - 1, len(known.table) - 1
    prefetch(table, codes[min(at + 3 * IDS_AHEAD, last)] & mask, 0)
    prefetch(known.ids, table[codes[min(at + 2 * IDS_AHEAD, last)] & mask] & SLOT_MASK, 0)
    likely = table[codes[min(at + IDS_AHEAD, last)] & mask] & SLOT_MASK
    prefetch(known.letters, known.ids[likely].start, 0)


@inner
def _find(known: Known, texts: Texts, row: int, code: int) -> int:
    """The position of the id with this hash, or the empty one where it would go."""
    table = known.table
    position = code & (len(table) - 1)
    while table[position] and not (
        table[position] >> SLOT_BITS == code
        and _is_same(known.letters, known.ids[table[position] & SLOT_MASK], texts, row)
    ):
        position = (position + 1) & (len(table) - 1)
    return position


@kernel
def _look_up(
    known: Known, columns: tuple[Texts, ...], codes: Array, slots: Array, board: Array
) -> None:
    while True:
        start, stop = claim(board, ROWS_PER_CLAIM, slots.shape[1])
        if start == stop:
            return
        for column in range(len(slots)):
            texts = columns[column]
            for row in range(start, stop):
                codes[row] = _hash(texts, row, known.salt)
            for row in range(start, stop):
                _prefetch_ahead(known, codes[:stop], row)
                slots[column, row] = known.table[_find(known, texts, row, codes[row])] & SLOT_MASK
        finish(board, stop - start)


@kernel
def _intern(
    known: Known, end: int, spare: Array, columns: tuple[Texts, Texts], codes: Array, slots: Array
) -> tuple[int, int]:
    """Fill the `slots` that are not BLANK. Returns the spare ones taken, and the letters' end.

    Row by row across the columns, so that slots don't depend on how rows were grouped.
    """
    count = at = taken = 0
    for row in range(slots.shape[1]):
        for column in range(len(slots)):
            if slots[column, row] != BLANK:
                codes[count], count = _hash(columns[column], row, known.salt), count + 1
    for row in range(slots.shape[1]):
        for column in range(len(slots)):
            if slots[column, row] == BLANK:
                continue
            _prefetch_ahead(known, codes[:count], at)
            texts, code, at = columns[column], codes[at], at + 1
            position = _find(known, texts, row, code)
            if not known.table[position]:
                known.table[position] = code << SLOT_BITS | spare[taken]
                record, taken = known.ids[spare[taken]], taken + 1
                record.start, record.type = end, texts.types[row]
                for letter in texts.data[texts.offsets[row] : texts.offsets[row + 1]]:
                    known.letters[end] = letter
                    end += 1
                record.length = end - record.start
            slots[column, row] = known.table[position] & SLOT_MASK
    return taken, end


@kernel
def _remove(known: Known, slots: Array) -> None:
    """Later entries move up into each gap, so that no search stops short of them."""
    table, mask = known.table, len(known.table) - 1
    for slot in slots:
        record = known.ids[slot]
        stop, bits = record.start + record.length, known.salt + record.type
        gap = _hash_of(known.letters, record.start, stop, bits) & mask
        while table[gap] & SLOT_MASK != slot:
            gap = (gap + 1) & mask
        position = (gap + 1) & mask
        while table[position]:
            if (position - (table[position] >> SLOT_BITS)) & mask >= (position - gap) & mask:
                table[gap], gap = table[position], position
            position = (position + 1) & mask
        table[gap], record.length, record.type = 0, 0, VACANT


@kernel
def _rehash(old: Array, table: Array) -> None:
    for item in old:
        if item:
            position = (item >> SLOT_BITS) & (len(table) - 1)
            while table[position]:
                position = (position + 1) & (len(table) - 1)
            table[position] = item


class IdTable:
    """A new id takes the lowest vacant slot, so slots follow from the stream alone."""

    def __init__(self) -> None:
        self.used = BLANK + 1  # one more than the highest slot ever given
        self.letter_count = 0
        self._vacant = np.zeros(0, np.int32)  # ascending
        self._letters_end = 0
        # No result depends on the salt; it keeps chosen ids from piling up in one place.
        self._known = Known(
            np.zeros(1024, np.int64), np.zeros(1, ID), np.zeros(1, np.uint8), secrets.randbits(62)
        )

    @property
    def types(self) -> Array:
        """Each slot's type, or VACANT."""
        return self._known.ids["type"][: self.used]

    def occupied(self) -> Array:
        return 1 + np.flatnonzero(self.types[1:] != VACANT).astype(np.int32)

    def look_up(self, texts: Texts) -> Array:
        """Each id's slot, BLANK for one that is not here."""
        slots: Array = self.look_up_all(texts)[0]
        return slots

    def look_up_all(self, *columns: Texts, crew: Crew = ALONE) -> Array:
        """`look_up` for one or two columns of ids, as [columns, rows]."""
        rows = len(columns[0].types)
        codes, slots = np.empty(rows, np.int64), np.empty((len(columns), rows), np.int32)
        crew.split(_look_up, rows, self._known, columns, codes, slots)
        return slots

    def intern(self, *columns: Texts, wanted: Array | None = None) -> tuple[Array, Array]:
        """The slots [columns, rows] of one or two columns of ids, and the slots newly given.

        Ids that are not `wanted` are passed over, and get BLANK.
        """
        shape = len(columns), len(columns[0].types)
        slots = np.ones(shape, np.int32) if wanted is None else wanted.astype(np.int32)
        spare = np.arange(self.used, self.used + slots.size - len(self._vacant), dtype=np.int32)
        if len(self._vacant):
            spare = np.concatenate([self._vacant[: slots.size], spare])
        added = spare[: self._add(columns, spare, slots)]
        self.used += max(len(added) - len(self._vacant), 0)
        self._vacant = self._vacant[len(added) :]
        return slots, added

    def remove(self, slots: Array, used: int | None = None) -> None:
        """Vacate distinct slots. Those from `used` on count as never given."""
        self.letter_count -= int(self._known.ids["length"][slots].sum())
        _remove(self._known, slots)
        self.used = used or self.used
        freed = np.sort(slots[slots < self.used])
        self._vacant = np.insert(self._vacant, self._vacant.searchsorted(freed), freed)
        if self._letters_end > 2 * self.letter_count + self.used:
            ids = self._known.ids[: self.used]
            kept = gather_spans(self._known.letters, ids["start"], ids["length"], ids["start"])
            ids["start"], self._letters_end = kept.offsets[:-1], len(kept.data)
            self._known.letters[: len(kept.data)] = kept.data

    def text(self, slots: Array) -> pa.Array:
        ids = self._known.ids.take(slots)
        _, offsets, letters = gather_spans(self._known.letters, ids["start"], ids["length"], slots)
        return _strings(offsets, letters)

    def pack(self, slots: Array, keys: Array) -> PackedRows:
        return packed_ids(self.types[slots], self.text(slots), keys)

    def restore(self, used: int, runs: Iterable[tuple[Array, Texts]]) -> None:
        """Into an empty table: runs of distinct ids, each with the slots that they had."""
        self.used = used
        self._reserve(0, 0)
        self.types[1:] = VACANT
        for slots, texts in runs:
            self._add((texts,), slots, np.ones((1, len(slots)), np.int32))
        self._vacant = np.flatnonzero(self.types == VACANT).astype(np.int32)

    def _add(self, columns: tuple[Texts, ...], spare: Array, slots: Array) -> int:
        letters = sum(int(texts.offsets[-1] - texts.offsets[0]) for texts in columns)
        self._reserve(slots.size, letters)
        # Always two columns, so that the kernel is compiled once.
        both, codes = (columns[0], columns[-1]), np.empty(slots.size, np.int64)
        taken, end = _intern(self._known, self._letters_end, spare, both, codes, slots)
        self.letter_count += end - self._letters_end
        self._letters_end = end
        return taken

    def _reserve(self, more_slots: int, more_letters: int) -> None:
        (table, ids, letters, salt), slots = self._known, self.used + more_slots
        if 2 * slots > len(table):
            old, table = table, np.zeros(1 << (2 * slots).bit_length(), np.int64)
            _rehash(old, table)
        letters = with_room(letters, self._letters_end + more_letters)
        self._known = Known(table, with_room(ids, slots), letters, salt)
