"""A delivery's removals and erasures, and where they stand among the events that it adds."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamer.events import EventBatch
from streamer.kernels import Array


class Removals:
    """Added events are counted by rank. The graph stage takes removals along, but no erasure."""

    def __init__(self, events: EventBatch, rows: Array, added: Array) -> None:
        self.events, self._rows, self._added = events, rows, added
        self._follows = np.searchsorted(added, rows) - 1
        self._breaks = np.unique(self._follows[events.is_erasure[rows]])

    def next_break(self, start: int) -> int:
        """The rank after the first event from `start` that an erasure follows."""
        place = self._breaks.searchsorted(start)
        return int(self._breaks[place]) + 1 if place < len(self._breaks) else len(self._added)

    def within(self, start: int, stop: int) -> tuple[EventBatch, Array] | None:
        """Those between these added events, each with the rank from `start` that it follows."""
        part = self._part(start, stop - 1)
        rows = self._rows[part]
        return (self.events[rows], self._follows[part] - start) if len(rows) else None

    def with_added(self, start: int, stop: int) -> EventBatch:
        """Those added events and the removals between them, in order."""
        return self.events[
            np.union1d(self._added[start:stop], self._rows[self._part(start, stop - 1)])
        ]

    def after(self, rank: int) -> Iterator[Array]:
        """The rows that follow one added event, in runs of only removals or only erasures."""
        if len(rows := self._rows[self._part(rank, rank + 1)]):
            turns = 1 + np.flatnonzero(np.diff(self.events.is_erasure[rows]))
            yield from (rows[start:stop] for start, stop in pairwise([0, *turns, len(rows)]))

    def _part(self, start: int, stop: int) -> slice:
        return slice(*self._follows.searchsorted((start, stop)))
