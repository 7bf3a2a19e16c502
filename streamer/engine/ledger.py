"""The accounts of a state: what became of every record, and how far each source was read."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine.scrubbing import scrubbed
from streamer.events import Delivery, EventBatch, NodeRecords, Reject, place_name
from streamer.sources.showing import shown, without_values

if TYPE_CHECKING:
    from streamer.engine.admission import Admitted

MOST_REJECTS_KEPT = 1000
NOT_KEPT = "(not kept, as it may name an erased node; `streamer check` shows it)"
COUNTS = (
    "records",
    "learned",
    "filtered",
    "duplicates",
    "rejected",
    "events",
    "removals",
    "erasures",
    "skipped_edges",
    "node_records",
)


class Ledger(msgspec.Struct):
    # Records.
    learned: int = 0
    filtered: int = 0
    duplicates: int = 0
    rejected: int = 0
    node_records: int = 0  # among the learned
    # Edges.
    events: int = 0
    removals: int = 0
    skipped_edges: int = 0
    # Nodes that records or commands asked to erase.
    erasures: int = 0
    missed_erasures: int = 0  # those among them that named no node
    last_miss: str = ""  # its place
    # The Unix time of the oldest erasure whose bytes may still be in the store's files.
    unpurged_since: float | None = None
    rejects: list[Reject] = []  # the latest, oldest first
    positions: dict[str, Any] = {}

    @property
    def records(self) -> int:
        return sum(self.outcomes().values())

    def outcomes(self) -> dict[str, int]:
        return {
            "learned": self.learned,
            "filtered": self.filtered,
            "duplicate": self.duplicates,
            "rejected": self.rejected,
        }

    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in COUNTS}

    def erasure_status(self) -> dict[str, Any]:
        since = self.unpurged_since
        return {
            "missed_erasures": self.missed_erasures,
            "last_miss": self.last_miss or None,
            "unpurged_since": since and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(since)),
        }

    def last_reject(self) -> str:
        """For a log, so it quotes no value."""
        return f"{self.rejects[-1].place}: {without_values(self.rejects[-1].reason)}"

    def misses_since(self, earlier_count: int) -> str:
        """For a log, so it names no id."""
        count = self.missed_erasures - earlier_count
        return f"{count:,} of the erasures found no node; the last is {self.last_miss}"

    def book(
        self, delivery: Delivery, admitted: "Admitted", refused: NDArray[np.int64], reason: str
    ) -> None:
        """A record of which the engine `refused` an event is one reject, for `reason`."""
        events = delivery.events
        rows = slice(None) if admitted.rows is None else admitted.rows
        records = events.records - admitted.duplicates - admitted.filtered
        removals, refusals = events.is_removal[rows], []
        added, removed = len(removals), int(np.count_nonzero(removals))
        if len(refused):
            _, firsts = np.unique(events.starts_record.cumsum()[refused], return_index=True)
            refusals = [_refusal(delivery, row, reason) for row in refused[firsts].tolist()]
        filtered = delivery.filtered + admitted.filtered
        self.enter(records - len(refusals), [*delivery.rejects, *refusals], filtered)
        self.duplicates += admitted.duplicates
        self.events += added - removed
        if removed:
            self.removals += removed - int(np.count_nonzero(events.is_erasure[rows]))
        self.skipped_edges += delivery.skipped_edges
        self.positions |= delivery.positions

    def book_erasures(
        self, delivery: Delivery, fresh: NDArray[np.int64] | None, found: NDArray[np.int64]
    ) -> None:
        """After `book`. `found` has the rows of the erasures that found their node."""
        rows = np.flatnonzero(delivery.events.is_erasure)
        rows = rows if fresh is None else np.intersect1d(rows, fresh)
        self.erasures += len(rows)
        if len(missed := np.setdiff1d(rows, found)):
            self.missed_erasures += len(missed)
            self.last_miss = place_name(delivery.origin, delivery.events.place, missed[-1])
        self._scrub(delivery.events)

    def book_retraction(self, events: int) -> None:
        """Of one record, which counts as filtered from now on."""
        if events:
            self.events -= events
            self.enter(-1, [], 1)

    def book_nodes(
        self, nodes: NodeRecords, refused: Sequence[tuple[int, str]], *, were_deferred: bool = False
    ) -> None:
        """`refused` has the rows that the engine did not take, each with its reason."""
        batch = nodes.batch
        refusals = [
            Reject(
                place_name(nodes.origin, batch.place, row), why, _brief(row, batch.type, batch.id)
            )
            for row, why in sorted(dict(refused).items())
        ]
        learned = (0 if were_deferred else len(batch)) - len(refusals)
        self.enter(learned, refusals)
        self.node_records += learned

    def drop_text(self, count: int) -> None:
        """Of the latest `count` rejects."""
        start = max(len(self.rejects) - count, 0)
        self.rejects[start:] = [
            Reject(each.place, without_values(each.reason), NOT_KEPT)
            for each in self.rejects[start:]
        ]

    def enter(self, learned: int, rejects: Sequence[Reject], filtered: int = 0) -> None:
        self.learned += learned
        self.filtered += filtered
        if rejects:
            self.rejects = [*self.rejects, *rejects][-MOST_REJECTS_KEPT:]
            self.rejected += len(rejects)

    def _scrub(self, events: EventBatch) -> None:
        """Also for an erasure that is a repeat, since the rejects before it may have come again."""
        ids = set(events.src.filter(events.is_erasure).to_pylist())
        last, *self.rejects = scrubbed([Reject(self.last_miss, "", ""), *self.rejects], ids)
        self.last_miss = last.place


def _refusal(delivery: Delivery, row: int, reason: str) -> Reject:
    events = delivery.events
    columns = events.src_type, events.src, events.relation, events.dst_type, events.dst
    return Reject(place_name(delivery.origin, events.place, row), reason, _brief(row, *columns))


def _brief(row: int, *columns: Any) -> str:
    return ",".join(shown(column[row].as_py(), 100) for column in columns)
