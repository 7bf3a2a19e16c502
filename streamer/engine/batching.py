"""The open batch: examples that wait for a step, and the rule for where a batch ends.

The rule looks only at event numbers and times, so neither chunks nor commits move a boundary.
"""

from collections.abc import Mapping

import numpy as np

from streamer.examples import SLOT_FIELDS, Examples, blank_examples, rows_of
from streamer.kernels import Array

# A batch is this share of the events before it, within bounds.
EVENTS_PER_BATCH_EVENT = 150
SMALLEST, LARGEST = 32, 4096
# Past its count a batch runs on to the next timestamp, because events that share one would
# otherwise predict each other through the weights. This is where it stops waiting.
CAP = 16384


class OpenBatch:
    def __init__(self, candidates: int, events_before: int) -> None:
        self._candidates = candidates
        self._count = min(max(events_before // EVENTS_PER_BATCH_EVENT, SMALLEST), LARGEST)
        self._examples = blank_examples(self._count + self._count // 8, candidates)
        self._last_time = 0
        self.size = 0

    @property
    def examples(self) -> Examples[Array]:
        return rows_of(self._examples, 0, self.size)

    def room_for(self, times: Array) -> int:
        """How many of the next events, at these times, belong to this batch."""
        times = times[: CAP - self.size]
        short = max(self._count - self.size, 0)
        if short >= len(times):
            return len(times)
        last = times[short - 1] if short else self._last_time
        if times[short] != last:
            return short
        changes = np.flatnonzero(times[short:] != last)
        return short + int(changes[0]) if len(changes) else len(times)

    def extend(self, count: int, last_time: int) -> Examples[Array]:
        """Blank rows for `count` more events."""
        start, stop = self.size, self.size + count
        if stop > len(self._examples.source):
            grown = blank_examples(min(2 * stop, CAP), self._candidates)
            for old, new in zip(self.examples, grown, strict=True):
                new[:start] = old
            self._examples = grown
        self.size, self._last_time = stop, last_time
        return rows_of(self._examples, start, stop)

    def arrays(self, numbers: Array) -> dict[str, Array]:
        """For a commit, with nodes named by number: slots do not outlast the process."""
        blocks = self.examples._asdict()
        blocks |= {name: numbers[blocks[name]] for name in SLOT_FIELDS}
        return blocks | {"last_time": np.array(self._last_time)}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """The reverse of `arrays`, once the numbers in them have been turned into slots."""
        rows = self.extend(len(arrays["source"]), int(arrays["last_time"]))
        for name, block in rows._asdict().items():
            block[...] = arrays[name]
