"""What becomes of each record, the same for every source: events, a node, a reject or nothing."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.events import MAX_TICKS, Delivery, EventBatch, NodeRecords, Reject, place_name
from streamer.sources.cells import TEXT, Flaws, flawed
from streamer.sources.changes import map_records, with_flattened_rows
from streamer.sources.fields import Fields, label, reasons
from streamer.sources.mapping import NAMES
from streamer.sources.nodes import NO_NODES, FoundNodes, find_nodes
from streamer.sources.records import Records
from streamer.sources.rulebook import Rulebook
from streamer.sources.scopes import Scope
from streamer.sources.showing import shown
from streamer.sources.stamps import MISSING, read_stamps, with_dates
from streamer.sources.times import TimeBase
from streamer.sources.values import repeated

NO_TIME = MAX_TICKS


@dataclass(frozen=True)
class Outcome:
    """A record is learned whole or rejected whole, so a corrected copy repeats no edge."""

    records: Records
    events: EventBatch
    rows: NDArray[np.int64]  # each event's record
    rejects: dict[int, Reject]  # by row, in order
    time: NDArray[np.int64]  # of each record, filtered ones too; or NO_TIME
    skipped: NDArray[np.int64]  # each record's edges that lacked an id
    edges_by_rule: list[int]
    book: Rulebook
    nodes: FoundNodes = NO_NODES

    @property
    def learned(self) -> int:
        return self.events.records + len(self.nodes.rows)

    @property
    def filtered(self) -> int:
        return len(self.records) - self.learned - len(self.rejects)

    def delivery(self) -> Delivery:
        nodes = None
        if len(rows := self.nodes.rows):
            nodes = NodeRecords(self.records.origin, self.nodes.batch, self.rows.searchsorted(rows))
        return Delivery(
            self.records.origin,
            self.events,
            list(self.rejects.values()),
            filtered=self.filtered,
            skipped_edges=int(self.skipped.sum()) if np.count_nonzero(self.skipped) else 0,
            nodes=nodes,
        )


def to_events(
    records: Records, times: TimeBase, book: Rulebook, default_time: int | None = None
) -> Outcome:
    """Events come in the order of their records, and within one in the order of the rules.

    A record's erasures come after its edges, which could otherwise bring the node back.
    `times` is a draft or a settled base. Without `default_time`, a record needs a timestamp.
    """
    count = len(records)
    if count == 0:
        nothing = np.empty(0, np.int64)
        by_rule = [0] * len(book.rules)
        return Outcome(records, no_events(), nothing, {}, nothing, nothing, by_rule, book)
    records = with_flattened_rows(records, book)
    fields = Fields(Scope(records.columns, count), book, records.separator)
    edges, faults, skipped, edges_by_rule = map_records(records, fields, book)
    faults |= records.undecoded
    is_learned = np.zeros(count, np.bool_)
    is_learned[edges.place] = True
    if faults:  # Until `reject`, so that none is taken for a node record.
        is_learned[list(faults)] = True
    nodes = find_nodes(records, fields, is_learned, book, times)

    def reject(flaws: Flaws) -> None:
        """A flaw in a record that gives no edge does not matter."""
        if flaws:
            faults.update({row: why for row, why in flaws.items() if is_learned[row]} | faults)
        if faults:
            is_learned[list(faults)] = False

    event_ids, flaws = _event_ids(records, fields, book)
    reject(flaws)
    time, flaws = _times(records, fields, book, times, is_learned, default_time)
    reject(flaws)
    if len(nodes.claimed):
        faults |= nodes.reasons
        # With no time, they cannot hold back the events behind them in a merge.
        time[nodes.claimed], skipped[nodes.claimed] = NO_TIME, 0

    rows, starts_record = edges.place, edges.starts_record  # right if each record has one edge
    if faults or book.is_mapped or records.changes or np.count_nonzero(edges.is_erasure):
        order = np.argsort(rows, kind="stable")
        edges = edges[order[is_learned[rows[order]]]]
        skipped[list(faults)] = 0
        rows, starts_record = edges.place, np.diff(edges.place, prepend=-1) != 0
    events = edges.replaced(
        time=time[rows],
        place=records.place[rows],
        starts_record=starts_record,
        event_id=edges.event_id
        if event_ids is None
        else event_ids.take(pa.array(rows, mask=~starts_record)),
    )
    rejects = {
        row: Reject(
            place_name(records.origin, records.place, row),
            faults[row],
            shown(records.original(row)),
        )
        for row in sorted(faults)
    }
    return Outcome(records, events, rows, rejects, time, skipped, edges_by_rule, book, nodes)


def no_events() -> EventBatch:
    numbers, flags = np.empty(0, np.int64), np.empty(0, np.bool_)
    return EventBatch(
        time=numbers,
        weight=np.empty(0, np.float32),
        place=numbers,
        is_removal=flags,
        is_single=flags,
        is_erasure=flags,
        starts_record=flags,
        row_key=numbers,
        **dict.fromkeys((*NAMES, "event_id"), repeated(None, 0)),
    )


def _event_ids(records: Records, fields: Fields, book: Rulebook) -> tuple["pa.Array | None", Flaws]:
    ids, flaws = fields.event_ids(book.event_id)
    if changes := records.changes:
        keys = [None] * len(records) if ids is None else ids.to_pylist()
        ids = pa.array([changes.identity(row, key) for row, key in enumerate(keys)], TEXT)
    return ids, flaws


def _times(
    records: Records,
    fields: Fields,
    book: Rulebook,
    times: TimeBase,
    voters: NDArray[np.bool_],
    default: int | None,
) -> tuple[NDArray[np.int64], Flaws]:
    cells = fields.cells(book.timestamp)
    if cells is None and default is not None and not records.changes and records.arrival is None:
        return np.full(len(records), default), {}
    cells = pa.nulls(len(records), pa.int64()) if cells is None else cells
    stamps, unreadable = read_stamps(cells, book.time_format)
    is_missing = stamps.form == MISSING
    if unreadable:
        is_missing[list(unreadable)] = False
    if changes := records.changes:
        # A row's own time tells when it was made, and not when it was changed or deleted.
        dated = (is_missing | changes.removes) & (changes.milliseconds >= 0)
        stamps, is_missing = with_dates(stamps, dated, changes.milliseconds), is_missing & ~dated
        unreadable = {row: flaw for row, flaw in unreadable.items() if not dated[row]}
    if records.arrival is not None and (dated := is_missing & (records.arrival >= 0)).any():
        stamps, is_missing = with_dates(stamps, dated, records.arrival), is_missing & ~dated
    ticks, outside = times.ticks(stamps, voters)
    if changes and (is_known := changes.milliseconds >= 0).any():
        # A row's time may be local, or finer than the log's, and so sort it after its own delete.
        changed = with_dates(stamps, is_known, changes.milliseconds)
        ticks = np.minimum(ticks, times.ticks(changed, np.zeros_like(voters))[0])
    future = times.too_far_ahead(ticks, book.max_ahead)
    flaws = reasons(book.timestamp, cells, future | outside | unreadable)
    if default is not None:
        ticks[is_missing] = default
    elif np.count_nonzero(is_missing):
        flaws |= flawed(is_missing, f"{label(book.timestamp)} is missing or empty")
    if flaws:
        ticks[list(flaws)] = NO_TIME
    return ticks, flaws
