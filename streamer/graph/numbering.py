"""The index from permanent numbers to slots. A node that it lacks is masked everywhere."""

import numpy as np

from streamer.examples import BLANK
from streamer.graph.layout import SLOT_BY_NUMBER, index_position, slot_of
from streamer.kernels import Array, kernel


@kernel
def _enter(index: Array, numbers: Array, slots: Array) -> None:
    for row, number in enumerate(numbers):
        entry = index[index_position(index, number)]
        entry.number, entry.slot = number, slots[row]


@kernel
def _find(index: Array, numbers: Array, slots: Array) -> None:
    for row, number in enumerate(numbers):
        slots[row] = slot_of(index, number)


class SlotIndex:
    def __init__(self) -> None:
        self.entries = np.zeros(1, SLOT_BY_NUMBER)  # until a slot differs from its number
        self._taken = 0  # at most; an entry whose node has left stays until the next rebuild

    def enter(self, numbers: Array, slots: Array) -> None:
        """With BLANK for a slot, the node leaves. `entries` may become a new array."""
        if len(self.entries) == 1:
            last = int(self.entries["number"][0])
            following = np.arange(last + 1, last + 1 + len(numbers))
            if not np.count_nonzero((numbers != following) | (slots != following)):
                self.entries["number"] = last + len(numbers)
                return
            self.entries = np.zeros(2, SLOT_BY_NUMBER)
            self.enter(np.arange(1, last + 1), np.arange(1, last + 1))
        if 2 * (self._taken + len(numbers)) > len(self.entries):
            kept = self.entries[self.entries["slot"] != BLANK]
            size = 1 << (3 * (len(kept) + len(numbers))).bit_length()
            self.entries, self._taken = np.zeros(size, SLOT_BY_NUMBER), 0
            self.enter(kept["number"], kept["slot"])
        _enter(self.entries, numbers.astype(np.int64), slots.astype(np.int32))
        self._taken += len(numbers)

    def slots_of(self, numbers: Array) -> Array:
        slots = np.empty(numbers.shape, np.int32)
        _find(self.entries, numbers.ravel(), slots.ravel())
        return slots
