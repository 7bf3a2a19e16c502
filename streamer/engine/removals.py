"""A delivery's removals and erasures, and where they stand among the events that it adds."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamer.engine.residence import Residence
from streamer.events import EventBatch
from streamer.graph.graph import Graph
from streamer.graph.ids import texts_of
from streamer.kernels import Array

# Removals bring spilled nodes back but fill no batch, so the limit on nodes is checked this often.
REMOVALS_PER_CHECK = 1024

# Removals, each with the rank of the event that it follows within a slice.
Within = tuple[EventBatch, Array]


class Removals:
    """Added events are counted by rank. The graph stage takes removals along, but no erasure."""

    def __init__(self, events: EventBatch, rows: Array, added: Array, earlier: int) -> None:
        """`earlier` counts the stream's removals so far."""
        self.events, self._rows, self._added = events, rows, added
        self._follows = np.searchsorted(added, rows) - 1
        self._is_checked = (earlier + 1 + np.arange(len(rows))) % REMOVALS_PER_CHECK == 0
        self._breaks = np.unique(self._follows[events.is_erasure[rows] | self._is_checked])

    def next_break(self, start: int) -> int:
        """The rank after the first event from `start` that an erasure or a check follows."""
        place = self._breaks.searchsorted(start)
        return int(self._breaks[place]) + 1 if place < len(self._breaks) else len(self._added)

    def within(self, start: int, stop: int) -> Within | None:
        """Those between these added events."""
        part = self._part(start, stop - 1)
        rows = self._rows[part]
        return (self.events[rows], self._follows[part] - start) if len(rows) else None

    def with_added(self, start: int, stop: int) -> EventBatch:
        """Those added events and the removals between them, in order."""
        return self.events[
            np.union1d(self._added[start:stop], self._rows[self._part(start, stop - 1)])
        ]

    def after(self, rank: int) -> Iterator[tuple[Array, bool]]:
        """The rows after one added event, in runs of one kind, and whether a check follows each."""
        part = self._part(rank, rank + 1)
        if len(rows := self._rows[part]):
            is_checked = self._is_checked[part]
            turns = 1 + np.flatnonzero(np.diff(self.events.is_erasure[rows]) | is_checked[:-1])
            for start, stop in pairwise([0, *turns, len(rows)]):
                yield rows[start:stop], bool(is_checked[stop - 1])

    def _part(self, start: int, stop: int) -> slice:
        return slice(*self._follows.searchsorted((start, stop)))


def bring_in(graph: Graph, residence: Residence, events: EventBatch) -> None:
    """Slots for the events' nodes, in order. A removal brings nodes back, but creates none."""
    src_type, _, dst_type = graph.names_of(events)
    ends = (src_type, events.src), (dst_type, events.dst)
    rows, wanted = np.flatnonzero(events.is_removal), np.ones((2, len(events)), np.bool_)
    wanted[:, rows] = [residence.is_spilled(types[rows], ids.take(rows)) for types, ids in ends]
    graph.intern(*(texts_of(*end) for end in ends), wanted=wanted)


def erased_nodes(graph: Graph, erasures: EventBatch) -> tuple[Array, Array, pa.Array]:
    """Of each distinct node: the first row that names it, its type and its id."""
    types, first_rows = graph.names_of(erasures)[0], dict[tuple[int, str], int]()
    for row, node in enumerate(zip(types.tolist(), erasures.src.to_pylist(), strict=True)):
        first_rows.setdefault(node, row)
    rows = np.array(list(first_rows.values()))
    return rows, types[rows], erasures.src.take(rows)
