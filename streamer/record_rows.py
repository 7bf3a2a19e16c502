"""A row for each of the few nodes that have one, at four bytes for each that has none."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from streamer.kernels import Array, with_room
from streamer.packed import PackedRows, runs_by_key

NO_ROW = 0


class RecordRows:
    """Rows count from 1 in order of arrival, and keep that order through a restore."""

    def __init__(self, width: int, dtype: DTypeLike) -> None:
        self.count = 0
        self.values = np.zeros((1, width), dtype)
        self.slots = np.zeros(1, np.int32)  # by row
        self._changed = np.zeros(1, np.bool_)  # by row
        self._rows = np.zeros(1, np.int32)  # by slot
        self._stored = np.dtype([("row", "i8"), ("values", dtype, (width,))])

    def rows_of(self, slots: Array) -> Array:
        return np.where(slots < len(self._rows), self._rows.take(slots, mode="clip"), NO_ROW)

    def put(self, slots: Array, values: Array) -> None:
        """Of a slot's several mentions, the last one holds."""
        distinct, first = np.unique(slots, return_index=True)
        new = slots[np.sort(first[self.rows_of(distinct) == NO_ROW])]
        self._place(new, self.count + 1 + np.arange(len(new)))
        last = len(slots) - 1 - np.unique(slots[::-1], return_index=True)[1]
        rows = self._rows[distinct]
        self.values[rows], self._changed[rows] = values[last], True

    def changed_rows(self, numbers: Array) -> Iterator[PackedRows]:
        for slots in runs_by_key(self.slots[self._changed].astype(np.int64), numbers):
            stored = np.empty(len(slots), self._stored)
            stored["row"] = self._rows[slots]
            stored["values"] = self.values[stored["row"]]
            offsets = np.arange(len(slots) + 1) * stored.itemsize
            yield PackedRows(numbers[slots], offsets, stored.view(np.uint8))

    def mark_stored(self) -> None:
        self._changed[:] = False

    def restore(self, slots: Array, run: PackedRows, *, is_stored: bool) -> None:
        stored = run.data.view(self._stored)
        self._place(slots, stored["row"])
        self.values[stored["row"]] = stored["values"]

    def _place(self, slots: Array, rows: Array) -> None:
        self.count = int(rows.max(initial=self.count))
        self.values, self.slots, self._changed = (
            with_room(each, self.count + 1) for each in (self.values, self.slots, self._changed)
        )
        self._rows = with_room(self._rows, int(slots.max(initial=0)) + 1)
        self._rows[slots], self.slots[rows] = rows, slots
