"""The accounts of a state: what became of every record, and how far each source was read."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.events import Delivery, NodeRecords, Reject, place_name

MOST_REJECTS_KEPT = 1000
COUNTS = (
    "records",
    "learned",
    "filtered",
    "duplicates",
    "rejected",
    "events",
    "removals",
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

    def book(
        self,
        delivery: Delivery,
        fresh: NDArray[np.int64] | None,
        refused: NDArray[np.int64],
        reason: str,
    ) -> None:
        """`fresh` has the rows of the events that were no repeats; None stands for all.

        A record of which the engine `refused` an event is one reject, for `reason`.
        """
        events = delivery.events
        rows = slice(None) if fresh is None else fresh
        records = int(np.count_nonzero(events.starts_record[rows]))
        removals, refusals = events.is_removal[rows], []
        added, removed = len(removals), int(np.count_nonzero(removals))
        if len(refused):
            added -= len(refused)
            removed -= int(np.count_nonzero(events.is_removal[refused]))
            _, firsts = np.unique(events.starts_record.cumsum()[refused], return_index=True)
            refusals = [_refusal(delivery, row, reason) for row in refused[firsts].tolist()]
        self.enter(records - len(refusals), [*delivery.rejects, *refusals], delivery.filtered)
        self.duplicates += events.records - records
        self.events += added - removed
        self.removals += removed
        self.skipped_edges += delivery.skipped_edges
        self.positions |= delivery.positions

    def book_nodes(self, nodes: NodeRecords, refused: Sequence[tuple[int, str]]) -> None:
        """`refused` has the rows that the engine did not take, each with its reason."""
        batch = nodes.batch
        refusals = [
            Reject(
                place_name(nodes.origin, batch.place, row), why, _brief(row, batch.type, batch.id)
            )
            for row, why in sorted(dict(refused).items())
        ]
        self.enter(len(batch) - len(refusals), refusals)
        self.node_records += len(batch) - len(refusals)

    def enter(self, learned: int, rejects: Sequence[Reject], filtered: int = 0) -> None:
        self.learned += learned
        self.filtered += filtered
        if rejects:
            self.rejects = [*self.rejects, *rejects][-MOST_REJECTS_KEPT:]
            self.rejected += len(rejects)


def _refusal(delivery: Delivery, row: int, reason: str) -> Reject:
    events = delivery.events
    columns = events.src_type, events.src, events.relation, events.dst_type, events.dst
    return Reject(place_name(delivery.origin, events.place, row), reason, _brief(row, *columns))


def _brief(row: int, *columns: Any) -> str:
    return ",".join(column[row].as_py()[:100] for column in columns)
