"""A row for each of the few nodes that have one, at four bytes for each that has none."""

import numpy as np
from numpy.typing import DTypeLike

from streamer.kernels import Array, with_room
from streamer.packed import ChangedRows, PackedRows

NO_ROW = 0


class RecordRows:
    """Rows count from 1, with no gap. No result may depend on their order."""

    def __init__(self, width: int, dtype: DTypeLike) -> None:
        self.count = 0
        self.values = np.zeros((1, width), dtype)
        self._slots = np.zeros(1, np.int32)  # by row
        self._changed = np.zeros(1, np.bool_)  # by row
        self._rows = np.zeros(1, np.int32)  # by slot

    def rows_of(self, slots: Array) -> Array:
        return np.where(slots < len(self._rows), self._rows.take(slots, mode="clip"), NO_ROW)

    def has_rows(self, slots: Array) -> Array:
        has_rows: Array = self.rows_of(slots) != NO_ROW
        return has_rows

    def slots(self) -> Array:
        """Those that have a row, ascending."""
        return np.flatnonzero(self._rows != NO_ROW).astype(np.int32)

    def put(self, slots: Array, values: Array) -> None:
        """Of a slot's several mentions, the last one holds."""
        distinct, from_end = np.unique(slots[::-1], return_index=True)
        self._add(distinct[~self.has_rows(distinct)])
        rows = self._rows[distinct]
        self.values[rows], self._changed[rows] = values[len(slots) - 1 - from_end], True

    def packed(self, slots: Array, keys: Array) -> PackedRows:
        """A slot with no row gets an empty one."""
        rows = self.rows_of(slots)
        offsets = np.concatenate([[0], (rows != NO_ROW).cumsum()]) * self.values.strides[0]
        return PackedRows(keys, offsets, self.values[rows[rows != NO_ROW]].ravel().view(np.uint8))

    def changed_rows(self) -> ChangedRows:
        return ChangedRows(self._slots[self._changed], self.packed)

    def mark_stored(self) -> None:
        self._changed[:] = False

    def restore(self, slots: Array, run: PackedRows, *, is_stored: bool) -> None:
        self.put(slots, run.data.view(self.values.dtype).reshape(len(slots), -1))
        self._changed[self._rows[slots]] = not is_stored

    def wipe(self, slots: Array) -> None:
        """The last rows move into the gaps."""
        slots = slots[self.has_rows(slots)]
        rows, count = self._rows[slots], self.count - len(slots)
        gaps = rows[rows <= count]
        moved = np.setdiff1d(np.arange(count + 1, self.count + 1), rows)
        for column in self.values, self._slots, self._changed:
            column[gaps] = column[moved]
        self._changed[count + 1 : self.count + 1], self.count = False, count
        self._rows[slots], self._rows[self._slots[gaps]] = NO_ROW, gaps

    def _add(self, slots: Array) -> None:
        rows = self.count + 1 + np.arange(len(slots))
        self.count += len(slots)
        self.values, self._slots, self._changed = (
            with_room(each, self.count + 1) for each in (self.values, self._slots, self._changed)
        )
        self._rows = with_room(self._rows, int(slots.max(initial=0)) + 1)
        self._rows[slots], self._slots[rows] = rows, slots
