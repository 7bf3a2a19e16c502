"""Which records of a delivery are learned: none twice, and none that a later removal undoes."""

from typing import NamedTuple

import numpy as np

from streamer.config.sections import RepeatSettings
from streamer.engine.live_rows import LiveRows
from streamer.engine.overlaps import Overlaps
from streamer.engine.repeats import Repeats
from streamer.engine.tombstones import Tombstones
from streamer.events import NOT_DATED, Delivery, EventBatch, NodeRecords
from streamer.kernels import Array
from streamer.sources.times import TimeBase
from streamer.store import Store


class Admitted(NamedTuple):
    events: EventBatch  # the delivery's, as they are to be learned
    rows: Array | None  # of the events; None stands for all
    duplicates: int = 0  # this and the next count records
    filtered: int = 0


def _narrowed(rows: Array | None, within: Array | None) -> Array | None:
    return rows if within is None else within if rows is None else rows[within]


def _taken(events: EventBatch, rows: Array | None) -> EventBatch:
    return events if rows is None else events[rows]


def _records_lost(events: EventBatch, rows: Array | None, kept: Array | None) -> int:
    if kept is rows:
        return 0
    records = events.starts_record.cumsum()
    before = records if rows is None else records[rows]
    return int(np.count_nonzero(np.setdiff1d(before, records[kept])))


class Admission:
    def __init__(self, settings: RepeatSettings, store: Store | None, times: TimeBase) -> None:
        self.repeats = Repeats(settings.window)
        self.overlaps, self.tombstones = Overlaps(settings.overlap, store), Tombstones(store)
        self.live_rows = LiveRows(store)
        self.tables = *self.overlaps.tables, *self.tombstones.tables, self.live_rows.table
        self._times = times

    def admit(self, delivery: Delivery, among: Array | None) -> Admitted:
        """`among` has the rows of whole records, or is None for all."""
        events = delivery.events
        written_at = delivery.input.written_at * self._times.ticks_per_second
        rows = _narrowed(among, self.repeats.admit(_taken(events, among)))
        rows = _narrowed(rows, self.overlaps.admit(_taken(events, rows), delivery.input))
        fresh = _taken(events, rows)
        duplicates = _records_lost(events, among, rows)
        allowed = _narrowed(rows, self.tombstones.admit(fresh, written_at))
        events, kept = self.live_rows.admit(events, allowed)
        duplicates += _records_lost(events, allowed, kept)
        return Admitted(events, kept, duplicates, _records_lost(events, rows, allowed))

    def admit_nodes(self, delivery: Delivery) -> NodeRecords:
        """Less those from before their node's erasure, as one with no time in a file may be."""
        nodes = delivery.nodes
        assert nodes
        if not self.tombstones.has_erasures:
            return nodes
        erased_at = self.tombstones.erased_at(nodes.batch.type, nodes.batch.id)
        is_kept = [
            time is None
            or (dated == NOT_DATED and not delivery.input.may_be_old)
            or (dated != NOT_DATED and dated >= self._times.microseconds(time))
            for dated, time in zip(nodes.batch.dated.tolist(), erased_at, strict=True)
        ]
        return nodes[np.flatnonzero(is_kept)]
