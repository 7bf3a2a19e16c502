"""Which rows of a database stand behind each edge, so that a delete takes only its row's event.

Only hashes are kept, so no id is. They are read by key, and take no memory between commits.
"""

import struct
from typing import NamedTuple

import numpy as np

from streamer.engine.hashing import hash_rows
from streamer.events import EventBatch
from streamer.kernels import Array
from streamer.sources.row_keys import INSERTED, SHOWN, SNAPSHOT, kind_of, row_of
from streamer.store import Store
from streamer.store.overlay import Overlay

# Bounds the work for one change. Past it, the row learned first is forgotten.
MAX_ROWS_PER_EDGE = 256
_STORED = struct.Struct("<qq")


class _Row(NamedTuple):
    key: int  # of the last change that gave it
    time: int  # of its event


def _add(rows: list[_Row], key: int, time: int) -> bool:
    """Returns whether the row is new."""
    if (kind := kind_of(key)) in (SHOWN, SNAPSHOT):
        for place, row in enumerate(rows):
            if row_of(row.key) == row_of(key) and (kind == SHOWN or row.key != key):
                rows[place] = _Row(key, row.time)
                return False
    rows[:] = [*rows[1 - MAX_ROWS_PER_EDGE :], _Row(key, time)]
    return True


def _take(rows: list[_Row], key: int) -> _Row:
    """Or else the last, as a delete may lack the column that tells rows apart."""
    own = [place for place, row in enumerate(rows) if row_of(row.key) == row_of(key)]
    return rows.pop(own[-1] if own else -1)


class LiveRows:
    def __init__(self, store: Store | None) -> None:
        self.table = Overlay("live_rows", store)
        self._is_used = bool(self.table.run())

    def clear(self) -> None:
        self.table.delete([key for run in self.table.scan() for key, _ in run])

    def admit(self, events: EventBatch, among: Array | None) -> tuple[EventBatch, Array | None]:
        """The events with each delete aimed at its row's event, and those of `among` that stay."""
        self._is_used = self._is_used or bool(np.count_nonzero(events.row_key))
        if not self._is_used:
            return events, among
        indices = np.arange(len(events)) if among is None else among
        is_noted = (events.row_key != 0) | (events.is_removal & ~events.is_erasure)
        if not len(noted := indices[is_noted[indices]]):
            return events, among
        some = events[noted]
        names = some.src_type, some.src, some.relation, some.dst_type, some.dst
        hashes = hash_rows(np.zeros(len(some), np.int64), *names)
        edges = [each.to_bytes(8, signed=True) for each in hashes.tolist()]
        stored = dict(zip(edges, self.table.get(edges), strict=True))
        by_edge = {
            edge: list(map(_Row._make, _STORED.iter_unpack(value or b"")))
            for edge, value in stored.items()
        }
        time, counts = events.time.copy(), np.zeros(len(events), np.int64)
        known = []
        for index, edge, key in zip(noted.tolist(), edges, some.row_key.tolist(), strict=True):
            rows = by_edge[edge]
            if not events.is_removal[index]:
                if not _add(rows, key, time[index]):
                    known.append(index)
            elif not events.is_single[index]:
                rows[:] = [row for row in rows if row.time > time[index]]
            elif rows:
                counts[index] = len(rows)
                time[index] = _take(rows, key).time
        values = {
            edge: b"".join(_STORED.pack(*row) for row in rows)
            for edge, rows in by_edge.items()
            if rows
        }
        self.table.put(list(values), list(values.values()))
        self.table.delete([edge for edge, value in stored.items() if value and edge not in values])
        kept = np.setdiff1d(indices, known) if known else among
        return events.replaced(time=time, row_key=counts), kept


def without_known_rows(events: EventBatch) -> EventBatch:
    """For a caller that must know beforehand which events an engine will add."""
    if (kept := LiveRows(None).admit(events, None)[1]) is None:
        return events
    # The engine must not look for known rows a second time among those that are left.
    return events.replaced(row_key=events.row_key - kind_of(events.row_key) + INSERTED)[kept]
