"""The accounts of a state: what became of every record, and how far each source was read."""

from collections.abc import Sequence
from typing import Any

import msgspec

from streamer.events import Reject

MOST_REJECTS_KEPT = 1000


class Ledger(msgspec.Struct):
    records: int = 0
    events: int = 0
    filtered: int = 0
    rejected: int = 0
    rejects: list[Reject] = []  # the latest, oldest first
    positions: dict[str, Any] = {}

    def outcomes(self) -> dict[str, int]:
        return {"learned": self.events, "filtered": self.filtered, "rejected": self.rejected}

    def enter(self, events: int, rejects: Sequence[Reject], filtered: int = 0) -> None:
        self.records += events + filtered + len(rejects)
        self.filtered += filtered
        self.events += events
        if rejects:
            self.rejects = [*self.rejects, *rejects][-MOST_REJECTS_KEPT:]
            self.rejected += len(rejects)
