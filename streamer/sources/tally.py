"""The judgement on a whole input: could enough of it be read?"""

import re
from collections import Counter
from collections.abc import Sequence

from streamer.errors import InputError
from streamer.events import Reject

# Reasons that differ only in a value or a count have one cause.
_PARTICULARS = re.compile(r'".*"|\(.*\)|\d+', re.DOTALL)


class Tally:
    """Counts an input's events and rejects, and keeps one example of each cause."""

    def __init__(self, source: str) -> None:
        self.records = 0
        self._source = source
        self._causes: Counter[str] = Counter()
        self._examples: dict[str, Reject] = {}

    def add(self, events: int, rejects: Sequence[Reject]) -> None:
        self.records += events + len(rejects)
        for reject in rejects:
            cause = _PARTICULARS.sub("", reject.reason)
            self._causes[cause] += 1
            self._examples.setdefault(cause, reject)

    def check(self) -> None:
        """Raises InputError if there was no record, or more than half were rejected."""
        if self.records == 0:
            raise InputError(f"{self._source}: there are no records; it is empty or only a header")
        rejected = self._causes.total()
        if 2 * rejected > self.records:
            [(cause, count)] = self._causes.most_common(1)
            example = self._examples[cause]
            raise InputError(
                f"{self._source}: {rejected:,} of {self.records:,} records were rejected, "
                f"{count:,} of them like {example.place}: {example.reason}. "
                f"That record is: {example.record}"
            )
