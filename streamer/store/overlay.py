"""A table that is read by key, and that shows its changes before they are committed."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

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

    def put(self, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        self.changes.update(zip(keys, values, strict=True))
        self.changed_bytes += ENTRY_BYTES * len(keys) + sum(map(len, values))

    def delete(self, keys: Sequence[bytes]) -> None:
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

    def scan(self, start: bytes = b"", stop: bytes | None = None) -> Iterator[Rows]:
        """The rows from `start` and before `stop`, in order, in runs. Change nothing meanwhile."""
        layers = chain(self._handed_over.items(), self.changes.items())
        changes = {k: value for k, value in layers if start <= k and (stop is None or k < stop)}
        changed, done = sorted(changes), 0
        stored: Iterable[tuple[list[bytes], list[bytes]]] = ()
        if self._store:
            stored = self._store.scan(self.name, start, stop)
        for keys, values in stored:
            first = bisect_left(changed, keys[0], done)
            yield from _runs(changes, changed[done:first])
            done = bisect_right(changed, keys[-1], first)
            rows = dict(zip(keys, values, strict=True)) | {
                k: changes[k] for k in changed[first:done]
            }
            yield from _runs(rows, sorted(rows) if done > first else keys)
        yield from _runs(changes, changed[done:])

    def hand_over(self) -> None:
        """A commit has `changes`. They stay in sight until `settle`."""
        self._handed_over, self.changes, self.changed_bytes = self.changes, {}, 0

    def settle(self) -> None:
        """That commit is in the store."""
        self._handed_over = {}


def _runs(rows: Mapping[bytes, bytes | None], keys: Sequence[bytes]) -> Iterator[Rows]:
    for start in range(0, len(keys), ROWS_PER_RUN):
        part = keys[start : start + ROWS_PER_RUN]
        if run := [(key, value) for key in part if (value := rows[key]) is not None]:
            yield run
