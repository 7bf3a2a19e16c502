"""A table that is read by key, and that shows its changes before they are committed."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence

from streamer.packed import ROWS_PER_RUN
from streamer.store.store import Store

# What a dict and two `bytes` objects cost, besides their content.
ENTRY_BYTES = 160

Rows = list[tuple[bytes, bytes]]


class Overlay:
    """With no store, the changes are the whole table."""

    def __init__(self, name: str, store: Store | None) -> None:
        self.name, self._store = name, store
        self.changes: dict[bytes, bytes | None] = {}  # None is a deletion
        self.changed_bytes = 0
        # Handed to a commit, which another thread may still be writing.
        self._handed_over: Mapping[bytes, bytes | None] = {}
        self._ordered: list[bytes] = []  # the keys of both, kept from one run of a scan to the next

    def put(self, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        self.changes.update(zip(keys, values, strict=True))
        self.changed_bytes += ENTRY_BYTES * len(keys) + sum(map(len, values))
        self._ordered = []

    def delete(self, keys: Sequence[bytes]) -> None:
        if keys:
            self._ordered = []
        if self._store:
            self.changes.update(dict.fromkeys(keys))
            self.changed_bytes += ENTRY_BYTES * len(keys)
        else:
            for key in keys:
                self.changes.pop(key, None)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        newer, older = self.changes, self._handed_over
        found = {key: older[key] for key in older.keys() & keys}
        found |= {key: newer[key] for key in newer.keys() & keys}
        if self._store and (rest := sorted(set(keys) - found.keys())):
            found.update(zip(rest, self._store.get(self.name, rest), strict=True))
        return list(map(found.get, keys))

    def run(self, start: bytes = b"", stop: bytes | None = None) -> Rows:
        """The first rows from `start` and before `stop`, in order. Empty if there are none."""
        newer, older = self.changes, self._handed_over
        changed = self._ordered = self._ordered or sorted([*older, *newer])
        end = len(changed) if stop is None else bisect_left(changed, stop)
        while True:
            keys, values = self._store.run(self.name, start, stop) if self._store else ([], [])
            first = bisect_left(changed, start)
            own = changed[first : min(first + ROWS_PER_RUN, end)]
            # Past the end of a full run, its source may have rows that are not read yet.
            last = min(
                (part[-1] for part in (keys, own) if len(part) == ROWS_PER_RUN), default=None
            )
            rows: dict[bytes, bytes | None] = dict(zip(keys, values, strict=True))
            rows |= {key: newer[key] if key in newer else older[key] for key in own}
            ordered = sorted(rows) if own else keys
            ordered = ordered if last is None else ordered[: bisect_right(ordered, last)]
            run = [(key, value) for key in ordered if (value := rows[key]) is not None]
            if run or last is None:
                return run
            start = last + b"\0"

    def scan(self, start: bytes = b"", stop: bytes | None = None) -> Iterator[Rows]:
        """Each run is read when it is asked for, so the table may change in between."""
        while run := self.run(start, stop):
            yield run
            start = run[-1][0] + b"\0"

    def hand_over(self) -> None:
        """A commit has `changes`. They stay in sight until `settle`."""
        self._handed_over, self.changes, self.changed_bytes = self.changes, {}, 0
        self._ordered = []

    def settle(self) -> None:
        """That commit is in the store."""
        self._handed_over, self._ordered = {}, []
