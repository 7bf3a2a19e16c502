"""Where periods of event time end in a stream.

The open period is the one that holds the watermark's clock. It ends just before the first event
that is dated at or past its end, so it never holds one. If the watermark doubts that event, the
snapshot is *pending*: it is published once the watermark follows, and given up if the period goes
on instead.
"""

from typing import Literal

import msgspec
import numpy as np

from streamer.graph.watermark import Reading
from streamer.kernels import Array

UNITS: dict[str, Literal["h", "D", "M", "Y"]] = {"hour": "h", "day": "D", "month": "M", "year": "Y"}
# A period that an event of the next one has ended may get this many more, and stay ended.
STRAGGLERS = 32
# After this many in one period, an event as far ahead as the last one ends no period.
MAX_FALSE_ENDS = 3
# While events may bring the watermark back, it is read again after this many.
EVENTS_BETWEEN_READINGS = 16


class Pending(msgspec.Struct):
    end: int
    reached: int  # the time of the event that opened the period after it
    stragglers: int  # that it may still get


class Calendar(msgspec.Struct):
    period: str
    tick: str  # "us" or "ns"
    pending: list[Pending] = []  # in order of time
    returns: int = 0  # of the watermark
    returned_to: int = 0  # the end of the period that it last came back to
    false_ends: int = 0
    falsely_ended: int = 0  # the end of that period
    false_distance: int = 0

    def is_outdated(self, end: int, returns: int) -> bool:
        """Whether a period's snapshot, taken after so many returns, was ended by wrong dates."""
        return returns < self.returns and end > self.returned_to

    def follow(self, reading: Reading) -> None:
        if reading.returns > self.returns:
            self.returns, self.returned_to = reading.returns, self.end_after(reading.clock)

    def give_up(self, time: int, reading: Reading) -> list[int]:
        """Before an event. Returns the ends of the pending periods that it shows to be false."""
        ends: list[int] = []
        if not self._goes_back(np.array([time]), reading)[0]:
            return ends
        while self.pending and time < (last := self.pending[-1]).end:
            if last.stragglers and self.end_after(time) == last.end:
                last.stragglers -= 1
                return ends
            ends.append(self.pending.pop().end)
        if self.pending:
            self.pending[-1].reached = time
        else:
            self.false_ends = 1 + self.false_ends * (self.falsely_ended == ends[-1])
            self.falsely_ended, self.false_distance = ends[-1], last.reached - reading.clock
        return ends

    def end_before(self, time: int, reading: Reading) -> int | None:
        """The end of the period that an event closes, if any. It is pending until `confirm`."""
        if self.false_ends >= MAX_FALSE_ENDS and reading.clock >= self.falsely_ended:
            end, self.false_ends = self.falsely_ended, 0  # the doubted events were right after all
        elif self._ending(np.array([time]), self._open_end(reading), reading)[0]:
            end = self._open_end(reading)
            self.false_ends *= time > reading.horizon
        else:
            return None
        self.pending.append(Pending(end, time, STRAGGLERS * (time < self.end_after(end))))
        return end

    def confirm(self, reading: Reading, *, is_last: bool = False) -> list[int]:
        """The ends of the pending periods that are now final.

        With no more events to come, so is one that the very next period has ended.
        """
        ends = []
        while self.pending:
            first = self.pending[0]
            is_passed = first.end <= reading.clock or first.reached <= reading.horizon
            if not (is_passed or (is_last and first.reached < self.end_after(first.end))):
                break
            ends.append(self.pending.pop(0).end)
        return ends

    def run_length(self, times: Array, reading: Reading | None, *, has_ended: bool) -> int:
        """How many events need no look, after the first, which may just have ended a period."""
        if reading is None:
            return 1
        end = self._open_end(reading)
        end = max(end, self.end_after(int(times[0]))) if has_ended else end
        stops = self._ending(times, end, reading) | self._goes_back(times, reading)
        stops[0] = False
        if len(returning := np.flatnonzero(_is_in_gap(times, reading))):
            stops[returning[0] + EVENTS_BETWEEN_READINGS :] = True
        return int(stops.argmax()) or len(times)

    def name_of(self, end: int) -> str:
        """In ISO 8601, so names sort by time."""
        unit = "h" if self.period == "hour" else "D"
        return str(np.array(end, f"M8[{self.tick}]").astype(f"M8[{unit}]"))

    def end_after(self, time: int, periods: int = 1) -> int:
        period = np.array(time, f"M8[{self.tick}]").astype(f"M8[{UNITS[self.period]}]")
        later = period + np.timedelta64(periods, UNITS[self.period])
        return int(later.astype(f"M8[{self.tick}]").astype(np.int64))

    def _open_end(self, reading: Reading) -> int:
        return self.end_after(self.pending[-1].reached if self.pending else reading.clock)

    def _ending(self, times: Array, end: int, reading: Reading) -> Array:
        is_past: Array = times >= end
        if self.false_ends >= MAX_FALSE_ENDS:
            reached = np.maximum.accumulate(np.where(is_past, reading.clock, times))
            is_past &= times - reached < max(self.false_distance // 2, 1)
        return is_past

    def _goes_back(self, times: Array, reading: Reading) -> Array:
        """Which lie before the period that the last pending one opened, but are no backfill."""
        if not self.pending:
            return np.zeros(len(times), np.bool_)
        start = self.end_after(self.pending[-1].reached, 0)
        is_current = times >= self.end_after(reading.clock, 0)
        goes_back: Array = (is_current | _is_in_gap(times, reading)) & (times < start)
        return goes_back


def _is_in_gap(times: Array, reading: Reading) -> Array:
    is_in_gap: Array = np.any([(times >= low) & (times < high) for low, high in reading.gaps], 0)
    return is_in_gap
