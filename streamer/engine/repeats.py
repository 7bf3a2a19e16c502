"""The latest event ids, by which a record that comes again is learned only once."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamer.events import EventBatch
from streamer.packed import ROWS_PER_RUN, PackedRows

IDS_PER_PAGE = 256


class Repeats:
    """A ring of the 64-bit hashes of the last `window` ids learned, and a set to look them up in.

    The window is a count, so no clock decides what is a repeat. The ring is stored in pages, and a
    commit holds only those that were written to.
    """

    def __init__(self, window: int) -> None:
        self.count = 0  # of all the ids ever remembered
        self._window = window
        self._ring = array("Q")
        self._known: set[int] = set()
        self._stored_count = 0
        self._is_in_repeat = False  # for a caller that cuts batches within a record

    def admit(self, events: EventBatch) -> NDArray[np.int64] | None:
        """Remembers the new records. Returns the rows of their events, or None if all are new."""
        if not self._is_in_repeat and (
            not self._window or events.event_id.null_count == len(events)
        ):
            return None
        starts = np.flatnonzero(events.starts_record)
        ring, known, window = self._ring, self._known, self._window
        is_repeat = [self._is_in_repeat]
        # The sign keeps an edge's removal apart from its addition under the same id.
        ids = events.event_id.take(starts).to_pylist()
        signs = np.where(events.is_removal[starts], "-", "+").tolist()
        # An erasure repeats only one of the same node at the same time: a request may name many.
        if len(rows := np.flatnonzero(events.is_erasure)):
            erasures = events[rows]
            records = starts.searchsorted(rows, "right") - 1
            columns = records, erasures.time, erasures.src_type, erasures.src
            for record, *erasure in zip(*(each.tolist() for each in columns), strict=True):
                if record >= 0:
                    signs[record] += f"\0{erasure}"
        for event_id, sign in zip(ids, signs, strict=True):
            digest = None if event_id is None else xxh3_64_intdigest((sign + event_id).encode())
            is_repeat.append(digest in known)
            if digest is None or is_repeat[-1]:
                continue
            if self.count < window:
                ring.append(digest)
            else:
                known.remove(ring[self.count % window])
                ring[self.count % window] = digest
            known.add(digest)
            self.count += 1
        self._is_in_repeat = is_repeat[-1]
        is_fresh = ~np.array(is_repeat)[events.starts_record.cumsum()]
        return None if is_fresh.all() else np.flatnonzero(is_fresh)

    def clear(self) -> None:
        self._ring, self._known = array("Q"), set()
        self.count = self._stored_count = 0

    def without_repeats(self, events: EventBatch) -> EventBatch:
        return events if (rows := self.admit(events)) is None else events[rows]

    def changed_rows(self) -> Iterator[PackedRows]:
        written = np.arange(max(self._stored_count, self.count - self._window), self.count)
        pages = np.unique(written % max(self._window, 1) // IDS_PER_PAGE)
        for start in range(0, len(pages), ROWS_PER_RUN):
            keys = pages[start : start + ROWS_PER_RUN]
            rows = [self._ring[at : at + IDS_PER_PAGE].tobytes() for at in keys * IDS_PER_PAGE]
            offsets = np.cumsum([0, *map(len, rows)])
            yield PackedRows(keys, offsets, np.frombuffer(b"".join(rows), np.uint8))

    def mark_stored(self) -> None:
        self._stored_count = self.count

    def restore(self, count: int, runs: Iterable[PackedRows]) -> None:
        for run in runs:
            self._ring.frombytes(run.data.tobytes())
        self._known = set(self._ring)
        self.count = self._stored_count = count
