"""Where periods of event time end in a stream. That follows from the events' times alone.

A period ends just before the first event that is dated at or past its end, so it never holds one.
That event may bear a wrong date. So the period that it opens is on trial, and is given up if the
bulk of the following events stays more than a period behind.
"""

from collections.abc import Iterator
from statistics import median_low

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.events import MAX_TICKS

UNITS = {"hour": "h", "day": "D", "month": "M", "year": "Y"}
TRIAL_EVENTS = 32


class Calendar(msgspec.Struct):
    period: str
    tick: str  # "us" or "ns"
    # The latest time that the bulk of events has reached. It never goes back, or older events
    # would end periods that the state has long outgrown.
    reached: int = -MAX_TICKS
    end: int | None = None  # of the open period
    recent: list[int] = []
    trial_left: int = 0

    def resume_after(self, recent: NDArray[np.int64]) -> None:
        """Go on from events that were learned without this calendar, of which these came last."""
        if len(recent):
            self.recent = sorted(recent.tolist())[-TRIAL_EVENTS:]
            self._open(max(self.recent[-1], self.reached))

    def cuts(self, times: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
        """Takes the next events. Yields each row before which a period ends, with that end."""
        start = 0
        while start < len(times):
            if self.end is None:
                self._open(int(times[0]))
            assert self.end is not None
            ahead = times[start : start + self.trial_left if self.trial_left else None]
            is_past = ahead >= self.end
            count = int(is_past.argmax()) if is_past.any() else len(ahead)
            self.recent = [*self.recent, *ahead[:count][-TRIAL_EVENTS:].tolist()][-TRIAL_EVENTS:]
            start += count
            if count < len(ahead):
                yield start, self.end
                self._open(int(times[start]))
            elif self.trial_left:
                self.trial_left -= count
                if not self.trial_left:
                    self._judge(self.end)

    def name_of(self, end: int) -> str:
        """In ISO 8601, so names sort by time."""
        unit = "h" if self.period == "hour" else "D"
        return str(np.array(end, f"M8[{self.tick}]").astype(f"M8[{unit}]"))

    def _open(self, time: int) -> None:
        self._follow_bulk()
        self.end, self.trial_left = self._end_after(time), TRIAL_EVENTS

    def _judge(self, end: int) -> None:
        self._follow_bulk()
        bulks_end = self._end_after(self.reached)
        if end > self._end_after(bulks_end):
            self.end = bulks_end

    def _follow_bulk(self) -> None:
        if len(self.recent) == TRIAL_EVENTS:
            self.reached = max(self.reached, median_low(self.recent))

    def _end_after(self, time: int) -> int:
        period = np.array(time, f"M8[{self.tick}]").astype(f"M8[{UNITS[self.period]}]")
        return int((period + 1).astype(f"M8[{self.tick}]").astype(np.int64))
