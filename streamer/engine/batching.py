"""The open batch: examples that wait for a step, and the rule for where a batch ends.

The rule looks only at event numbers and times, so neither chunks nor commits move a boundary.
"""

from collections.abc import Mapping

import numpy as np

from streamer.examples import (
    BLANK,
    DEFAULT_READING,
    FEATURE_FIELDS,
    SLOT_FIELDS,
    Examples,
    Reading,
    blank_examples,
    rows_of,
)
from streamer.kernels import Array

# A batch is this share of the events before it, within bounds.
EVENTS_PER_BATCH_EVENT = 150
SMALLEST, LARGEST = 32, 8192
# Every event trains its vectors. The few shared weights take one step a batch, and about this many
# events give as good a gradient as all would.
EVENTS_FOR_WEIGHTS = 600
# Past its count a batch runs on to the next timestamp, because events that share one would
# otherwise predict each other through the weights. This is where it stops waiting.
CAP = 16384
# Partitions interleave timestamps, so "the next" is one unlike any of this many last events'.
OPEN_TIMES = 64


class OpenBatch:
    def __init__(
        self, candidates: int, events_before: int, reading: Reading = DEFAULT_READING
    ) -> None:
        self._candidates, self._reading = candidates, reading
        self._count = min(max(events_before // EVENTS_PER_BATCH_EVENT, SMALLEST), LARGEST)
        self._examples = blank_examples(self._count + self._count // 8, candidates, reading, True)
        self._open_times = np.zeros(0, np.int64)
        self.features_one_in = max(round(self._count / EVENTS_FOR_WEIGHTS), 1)
        self.size = 0
        self.is_hurried = False

    @property
    def examples(self) -> Examples[Array]:
        return rows_of(self._examples, 0, self.size)

    def hurry(self) -> None:
        """End at the next change of timestamp, however few the events."""
        self._count, self.is_hurried = min(self._count, max(self.size, 1)), True

    def room_for(self, times: Array) -> int:
        """How many of the next events, at these times, belong to this batch."""
        times = times[: CAP - self.size]
        short = max(self._count - self.size, 0)
        if short >= len(times):
            return len(times)
        open_times = self._open_times_after(times)
        if times[short] not in open_times:
            return short
        others = np.flatnonzero(~np.isin(times[short:], open_times))
        return short + int(others[0]) if len(others) else len(times)

    def extend(self, times: Array) -> Examples[Array]:
        """Blank rows for more events, at these times."""
        self._open_times = self._open_times_after(times)
        return self._more_rows(len(times))

    def _open_times_after(self, times: Array) -> Array:
        """The times of the last events within the count."""
        counted = times[: max(self._count - self.size, 0)]
        return np.concatenate([self._open_times, counted[-OPEN_TIMES:]])[-OPEN_TIMES:]

    def _more_rows(self, count: int) -> Examples[Array]:
        start, stop = self.size, self.size + count
        if stop > len(self._examples.source):
            grown = blank_examples(min(2 * stop, CAP), self._candidates, self._reading, True)
            for old, new in zip(self.examples, grown, strict=True):
                new[:start] = old
            self._examples = grown
        self.size = stop
        return rows_of(self._examples, start, stop)

    def mask(self, slots: Array) -> None:
        """Blank these nodes, whose slots are about to be vacated."""
        for name in SLOT_FIELDS:
            block = getattr(self.examples, name)
            block[np.isin(block, slots)] = BLANK

    def arrays(self) -> dict[str, Array]:
        blocks = self.examples._asdict()
        blocks |= {name: blocks[name][~blocks["vectors_only"]] for name in FEATURE_FIELDS}
        return blocks | {"open_times": self._open_times}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self._open_times = arrays["open_times"]
        rows = self._more_rows(len(arrays["source"]))
        for name, block in rows._asdict().items():
            block[~arrays["vectors_only"] if name in FEATURE_FIELDS else ...] = arrays[name]
