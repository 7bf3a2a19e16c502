"""What a state's ticks mean: settled by its first input, then used in both directions."""

import logging
import time
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.config import seconds
from streamer.errors import InputError
from streamer.events import MAX_TICKS
from streamer.sources.cells import Flaws, flawed
from streamer.sources.stamps import (
    DATE,
    EPOCH,
    MICROSECOND,
    NANOSECONDS_PER,
    NUMBER,
    Stamps,
    compact_date_format,
)

logger = logging.getLogger(__name__)

UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# The magnitudes from which a number counts as milliseconds, microseconds and nanoseconds.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17])
# A stream settles once this many more of its timestamps are of one kind than of all others.
DECISIVE_LEAD = 8
# Ticks lie strictly between these. Microseconds cover the years 1 to 9999, which every date
# library can show, and which today's milliseconds, taken for seconds, fall outside.
_TICK_RANGES = {
    "us": (-62_135_596_800 * 10**6 - 1, 253_402_300_800 * 10**6),
    "ns": (-MAX_TICKS, MAX_TICKS),
}
_DATE_VOTE = len(UNIT_NAMES)


class TimeBase:
    """Turns timestamps into int64 ticks and back.

    An input is read through a `draft()`, which the state adopts only if the input proves readable.
    Until the unit is settled, each number is read in the unit that its own size suggests. So an odd
    first one decides nothing, and nothing has to wait.
    """

    def __init__(self, unit: str = "auto", stored: Mapping[str, Any] | None = None) -> None:
        stored = stored or {}
        # The unit of numbers. It stays open in a state that has met only dates.
        self._unit: str | None = stored.get("unit") or (None if unit == "auto" else unit)
        self._tick: str = stored.get("tick") or ("ns" if self._unit == "ns" else "us")
        # Whether times are given back as dates; None until settled.
        self._dates: bool | None = stored.get("dates")
        # What was read while something was open: numbers by the unit that they suggest, then dates.
        self._votes: list[int] = list(stored.get("votes") or [0] * (_DATE_VOTE + 1))
        self._is_of_whole_input = False

    @property
    def unit(self) -> str:
        """The unit of numbers or, while that is open, the likeliest."""
        running = np.cumsum(self._votes[:_DATE_VOTE])
        return self._unit or list(UNIT_NAMES)[int(np.searchsorted(running, running[-1] / 2))]

    @property
    def has_dates(self) -> bool:
        return (
            2 * self._votes[_DATE_VOTE] > sum(self._votes) if self._dates is None else self._dates
        )

    @property
    def is_settled(self) -> bool:
        return self._dates is not None and (self._dates or self._unit is not None)

    @property
    def ticks_per_second(self) -> int:
        return NANOSECONDS_PER["s"] // NANOSECONDS_PER[self._tick]

    def now(self) -> int:
        """The machine's clock, in ticks."""
        return time.time_ns() // NANOSECONDS_PER[self._tick]

    def to_json(self) -> dict[str, Any]:
        return {"unit": self._unit, "tick": self._tick, "dates": self._dates, "votes": self._votes}

    def draft(self) -> "TimeBase":
        """A copy that may settle on what it reads, leaving this one as it is."""
        is_final = self._unit is not None and self._dates is not None
        return self if is_final else TimeBase(stored=self.to_json())

    def read_whole[Result](self, scan: Callable[["TimeBase"], Result]) -> tuple[Result, "TimeBase"]:
        """Has `scan` read an input with a draft that the median of all its timestamps settles.

        The first block is taken to be typical. If it was not, `scan` is called again.
        """
        first, second = TimeBase(stored=self.to_json()), TimeBase(stored=self.to_json())
        first._is_of_whole_input = self.draft() is not self
        result = scan(first)
        second._settle_by_median(first._votes)
        return result if second.to_json() == first.to_json() else scan(second), second

    def adopt(self, draft: "TimeBase") -> None:
        if draft._dates and self._dates is None:
            logger.info("Timestamps are dates; those without an offset are read as UTC")
        if draft._unit is not None and self._unit is None:
            logger.info(
                "Timestamps that are numbers are read as %s; if they are not, "
                "set time.unit in a new state",
                UNIT_NAMES[draft._unit],
            )
        self.become(draft)

    def become(self, other: "TimeBase") -> None:
        self._unit, self._tick, self._dates = other._unit, other._tick, other._dates
        self._votes = other._votes

    def ticks(self, stamps: Stamps, voters: NDArray[np.bool_]) -> tuple[NDArray[np.int64], Flaws]:
        """The ticks of the numbers and dates in `stamps`, and the rows that are out of range.

        Only the `voters` help to settle what is open.
        """
        if self._dates and not (self._is_of_whole_input or np.count_nonzero(stamps.form != DATE)):
            ticks, outside = self._scaled(stamps, "us")  # no date can settle the unit of numbers
            if not np.count_nonzero(outside):
                return ticks, {}
        suggested, open_rows = np.empty(0, np.int64), 0
        if self._unit is None or self._dates is None or self._is_of_whole_input:
            sizes = np.abs(stamps.whole.astype(np.float64))
            suggested = np.searchsorted(_UNIT_STARTS, sizes, side="right")
            # Zero is the same in every unit, and what is too large for all of them suggests none.
            is_zero = (sizes == 0) & (stamps.fraction is None or stamps.fraction == 0)
            is_telling = (stamps.form == NUMBER) & ~is_zero & (sizes < MAX_TICKS)
            is_date = stamps.form == DATE
            rows = np.flatnonzero(voters & (is_telling | is_date))
            if self._unit is None and not any(self._votes[:_DATE_VOTE]):
                _refuse_compact_dates(stamps.whole[voters & is_telling])
            open_rows = self._vote(rows, np.where(is_date, _DATE_VOTE, suggested))
        unit = self._unit or self.unit
        ticks, outside = self._scaled(stamps, unit)
        others = [("us", stamps.form == DATE)] if np.count_nonzero(stamps.form) else []
        if open_rows:
            is_open = (stamps.form == NUMBER) & (np.arange(len(ticks)) < open_rows)
            others += [(own, is_open & (suggested == n)) for n, own in enumerate(UNIT_NAMES)]
        for own_unit, is_own in others:
            if is_own.any():
                own_ticks, own_outside = self._scaled(stamps, own_unit)
                ticks = np.where(is_own, own_ticks, ticks)
                outside = np.where(is_own, own_outside, outside)
        flaw = (
            f"is out of range in this state, whose numbers are {UNIT_NAMES[unit]}; "
            "correct it, or set time.unit in a new state"
        )
        return ticks, flawed(outside, flaw)

    def too_far_ahead(self, ticks: NDArray[np.int64], max_ahead: str) -> Flaws:
        if max_ahead == "unlimited":
            return {}
        limit = min(self.now() + int(seconds(max_ahead) * self.ticks_per_second), MAX_TICKS)
        return flawed(
            ticks > limit,
            f"is more than {max_ahead} after this machine's clock; correct it, or set "
            "time.format, time.unit or time.max_ahead",
        )

    def microseconds[Ticks: (int, NDArray[np.int64])](self, ticks: Ticks) -> Ticks:
        return ticks // (NANOSECONDS_PER["us"] // NANOSECONDS_PER[self._tick])

    def column(self, ticks: NDArray[np.int64]) -> pa.Array:
        """Ticks in the input's own terms: whole numbers of its unit, or UTC timestamps."""
        counts = self._counts(ticks)
        return pa.array(counts, pa.timestamp("us", "UTC") if self.has_dates else pa.int64())

    def values(self, ticks: NDArray[np.int64]) -> list[Any]:
        """Ticks in the input's own terms for JSON, with the fractions that `column` drops."""
        if self.has_dates:
            dates = np.datetime_as_string(self._counts(ticks).astype("M8[us]"), timezone="UTC")
            return list(dates.tolist())
        per_unit = NANOSECONDS_PER[self.unit] // NANOSECONDS_PER[self._tick]
        if per_unit > 1 and (ticks % per_unit).any():
            return [tick / per_unit for tick in ticks.tolist()]
        return list(self._counts(ticks).tolist())

    def show(self, tick: int) -> float | str:
        """One tick in the input's own terms, for a message or for JSON."""
        if self.has_dates:
            return self.date(tick)
        exact = Fraction(int(tick) * NANOSECONDS_PER[self._tick], NANOSECONDS_PER[self.unit])
        return int(exact) if exact.denominator == 1 else float(exact)

    def date(self, tick: int) -> str:
        low, high = _TICK_RANGES["us"]
        microseconds = int(tick) * NANOSECONDS_PER[self._tick] // NANOSECONDS_PER["us"]
        moment = EPOCH + min(max(microseconds, low + 1), high - 1) * MICROSECOND
        return moment.isoformat().replace("+00:00", "Z")

    def unix_seconds(self, tick: int) -> float:
        return tick * NANOSECONDS_PER[self._tick] / NANOSECONDS_PER["s"]

    def _counts(self, ticks: NDArray[np.int64]) -> NDArray[np.int64]:
        unit, tick = (
            NANOSECONDS_PER["us" if self.has_dates else self.unit],
            NANOSECONDS_PER[self._tick],
        )
        return ticks // (unit // tick) if unit >= tick else ticks * (tick // unit)

    def _vote(self, rows: NDArray[np.int64], votes: NDArray[np.int64]) -> int:
        """Counts the `votes` in `rows`. Returns how many rows precede the settling of the unit."""
        if self._is_of_whole_input:
            counts = self._votes + np.bincount(votes[rows], minlength=len(self._votes))
            self._settle_by_median(counts.tolist())
            rows = rows[:0]
        if self._dates is not None:
            rows = rows[votes[rows] != _DATE_VOTE]
        open_rows = len(votes) if self._unit is None else 0
        # One by one, so that it does not matter where the stream was cut into pieces.
        for row in rows:
            if self._unit is not None and self._dates is not None:
                break
            if votes[row] == _DATE_VOTE and self._dates is not None:
                continue
            self._count([n + (vote == votes[row].item()) for vote, n in enumerate(self._votes)])
            *by_unit, dates = self._votes
            if self._unit is None and 2 * max(by_unit) - sum(by_unit) >= DECISIVE_LEAD:
                self._unit, open_rows = self.unit, int(row)
            if self._dates is None and abs(dates - sum(by_unit)) >= DECISIVE_LEAD:
                self._dates = self.has_dates
        return open_rows

    def _count(self, votes: list[int]) -> None:
        """The first votes choose the tick, since it cannot change once an event has one."""
        is_first, self._votes = not any(self._votes), votes
        if is_first and self.unit == "ns" and not self.has_dates:
            self._tick = "ns"

    def _settle_by_median(self, votes: list[int]) -> None:
        self._count(votes)
        if any(votes[:_DATE_VOTE]):
            self._unit = self.unit
        if any(votes):
            self._dates = self.has_dates

    def _scaled(self, stamps: Stamps, unit: str) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        scale = NANOSECONDS_PER[unit] // NANOSECONDS_PER[self._tick]
        whole = stamps.whole
        if scale == 0:  # Nanoseconds, in a state whose first times settled it on microseconds.
            return whole // 1000, (whole <= -MAX_TICKS) | (whole >= MAX_TICKS)
        low, high = _TICK_RANGES[self._tick]
        ticks = whole * scale
        if stamps.fraction is not None and scale > 1:
            ticks += np.rint(stamps.fraction * scale).astype(np.int64)
        return ticks, (whole <= low // scale) | (whole >= high // scale)


def _refuse_compact_dates(numbers: NDArray[np.int64]) -> None:
    """As numbers, they would keep their order but not their distances."""
    if format := compact_date_format(numbers):
        raise InputError(
            f'the timestamps may be dates or numbers; set time.format = "{format}" if they are '
            "dates, or else time.unit"
        )
