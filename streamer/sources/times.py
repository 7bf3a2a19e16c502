"""What a state's ticks mean: settled by its first input, then used in both directions."""

import logging
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.events import MAX_TICKS
from streamer.sources.cells import Flaws, flawed
from streamer.sources.stamps import DATE, EPOCH, MICROSECOND, NANOSECONDS_PER, NUMBER, Stamps

logger = logging.getLogger(__name__)

UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# The magnitudes from which a number counts as milliseconds, microseconds and nanoseconds.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17])
# Ticks lie strictly between these. Microseconds cover the years 1 to 9999, which every date
# library can show, and which today's milliseconds, taken for seconds, fall outside.
_TICK_RANGES = {
    "us": (-62_135_596_800 * 10**6 - 1, 253_402_300_800 * 10**6),
    "ns": (-MAX_TICKS, MAX_TICKS),
}


class TimeBase:
    """Turns timestamps into int64 ticks and back.

    An input is read through a `draft()`, which the state adopts only if the input proves readable.
    """

    def __init__(self, unit: str = "auto", stored: Mapping[str, Any] | None = None) -> None:
        stored = stored or {}
        # The unit of numbers. It stays open in a state that has met only dates.
        self._unit: str | None = stored.get("unit") or (None if unit == "auto" else unit)
        self._tick: str = stored.get("tick") or ("ns" if self._unit == "ns" else "us")
        # Whether times are given back as dates; None until settled.
        self._dates: bool | None = stored.get("dates")
        # What a draft has read: numbers by the unit that they suggest, then dates.
        self._votes: NDArray[np.int64] | None = None

    def to_json(self) -> dict[str, Any]:
        return {"unit": self._unit, "tick": self._tick, "dates": self._dates}

    def draft(self) -> "TimeBase":
        """A copy that settles on the first timestamps that it reads, leaving this one as it is."""
        if self._unit is not None and self._dates is not None:
            return self
        draft = TimeBase(stored=self.to_json())
        draft._votes = np.zeros(len(UNIT_NAMES) + 1, np.int64)
        return draft

    def redraft(self, draft: "TimeBase") -> "TimeBase":
        """A draft settled by all that `draft` has read, not only by its first timestamps."""
        second = self.draft()
        if draft._votes is not None:
            second._settle(draft._votes)
        return second

    def adopt(self, draft: "TimeBase") -> None:
        if draft._dates and self._dates is None:
            logger.info("Timestamps are dates; those without an offset are read as UTC")
        if draft._unit is not None and self._unit is None:
            logger.info(
                "Timestamps that are numbers are read as %s; if they are not, "
                "set time.unit in a new state",
                UNIT_NAMES[draft._unit],
            )
        self._unit, self._tick, self._dates = draft._unit, draft._tick, draft._dates

    def ticks(self, stamps: Stamps) -> tuple[NDArray[np.int64], Flaws]:
        """The ticks of the numbers and dates in `stamps`, and the rows that are out of range."""
        if self._votes is not None:
            magnitudes = np.abs(stamps.whole[stamps.form == NUMBER].astype(np.float64))
            units = np.searchsorted(_UNIT_STARTS, magnitudes, side="right")
            self._votes[:-1] += np.bincount(units, minlength=len(UNIT_NAMES))
            self._votes[-1] += np.count_nonzero(stamps.form == DATE)
            self._settle(self._votes)
        unit = self._unit or "s"
        ticks, outside = self._scaled(stamps, unit)
        if np.count_nonzero(stamps.form):
            date_ticks, date_outside = self._scaled(stamps, "us")
            ticks = np.where(stamps.form == DATE, date_ticks, ticks)
            outside = np.where(stamps.form == DATE, date_outside, outside)
        flaw = (
            f"is out of range in this state, whose numbers are {UNIT_NAMES[unit]}; "
            "correct it, or set time.unit in a new state"
        )
        return ticks, flawed(outside, flaw)

    def column(self, ticks: NDArray[np.int64]) -> pa.Array:
        """Ticks in the input's own terms: whole numbers of its unit, or UTC timestamps."""
        counts = self._counts(ticks)
        return pa.array(counts, pa.timestamp("us", "UTC") if self._dates else pa.int64())

    def show(self, tick: int) -> float | str:
        """One tick in the input's own terms, for a message or for JSON."""
        count = int(self._counts(np.array([tick], np.int64))[0])
        if self._dates:
            low, high = _TICK_RANGES["us"]
            moment = EPOCH + min(max(count, low + 1), high - 1) * MICROSECOND
            return moment.isoformat().replace("+00:00", "Z")
        exact = Fraction(tick * NANOSECONDS_PER[self._tick], NANOSECONDS_PER[self._unit or "s"])
        return count if exact == count else float(exact)

    def unix_seconds(self, tick: int) -> float:
        return tick * NANOSECONDS_PER[self._tick] / NANOSECONDS_PER["s"]

    def _counts(self, ticks: NDArray[np.int64]) -> NDArray[np.int64]:
        unit = "us" if self._dates else self._unit or "s"
        return ticks // (NANOSECONDS_PER[unit] // NANOSECONDS_PER[self._tick])

    def _settle(self, votes: NDArray[np.int64]) -> None:
        running = votes[:-1].cumsum()
        numbers, dates = int(running[-1]), int(votes[-1])
        if self._unit is None and numbers:
            self._unit = list(UNIT_NAMES)[int(np.searchsorted(running, numbers / 2))]
        if self._dates is None and numbers + dates:
            self._dates = dates > numbers
            if self._unit == "ns" and not self._dates:
                self._tick = "ns"

    def _scaled(self, stamps: Stamps, unit: str) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        scale = NANOSECONDS_PER[unit] // NANOSECONDS_PER[self._tick]
        whole = stamps.whole
        if scale == 0:  # Nanoseconds, in a state that dates have settled on microseconds.
            return whole // 1000, (whole <= -MAX_TICKS) | (whole >= MAX_TICKS)
        low, high = _TICK_RANGES[self._tick]
        ticks = whole * scale
        if stamps.fraction is not None and scale > 1:
            ticks += np.rint(stamps.fraction * scale).astype(np.int64)
        return ticks, (whole <= low // scale) | (whole >= high // scale)
