"""When nodes were erased and edges removed, so that an earlier event cannot bring them back.

Only hashes are kept, so no id is.
"""

import math

import numpy as np
import pyarrow as pa

from streamer.engine.hashing import hash_rows
from streamer.events import MAX_TICKS, EventBatch
from streamer.kernels import Array
from streamer.store import Store
from streamer.store.overlay import Overlay

# Past this many removals, the older half is forgotten. Erasures never are.
MAX_REMOVALS = 2**18


def node_hashes(types: pa.Array, ids: pa.Array) -> Array:
    return hash_rows(np.zeros(len(ids), np.int64), types, ids)


def _bytes(number: int) -> bytes:
    return number.to_bytes(8, signed=True)


class _Times:
    """The latest time given for each hash."""

    def __init__(self, name: str, store: Store | None) -> None:
        self.table = Overlay(name, store)
        self.times = {
            int.from_bytes(key, signed=True): int.from_bytes(value, signed=True)
            for run in self.table.scan()
            for key, value in run
        }
        self.latest = max(self.times.values(), default=-MAX_TICKS)

    def note(self, digest: int, time: int) -> None:
        self.times[digest] = time = max(time, self.times.get(digest, time))
        self.latest = max(self.latest, time)
        self.table.put([_bytes(digest)], [_bytes(time)])

    def forget_older_half(self) -> None:
        by_time = sorted((time, digest) for digest, time in self.times.items())
        older = [digest for _, digest in by_time[: len(by_time) // 2]]
        self.table.delete(list(map(_bytes, older)))
        for digest in older:
            del self.times[digest]


class Tombstones:
    def __init__(self, store: Store | None) -> None:
        self._nodes, self._edges = _Times("erased", store), _Times("removed", store)
        # By the machine's clock, the erasures that were asked for by a command or a call.
        self._asked = _Times("erased_on", store)
        self.tables = self._nodes.table, self._edges.table, self._asked.table

    @property
    def has_erasures(self) -> bool:
        return bool(self._nodes.times)

    def note_asked(self, erasures: EventBatch, now: int) -> None:
        for digest in node_hashes(erasures.src_type, erasures.src).tolist():
            self._asked.note(digest, now)

    def admit(self, events: EventBatch, written_at: float = math.inf) -> Array | None:
        """Notes removals and erasures. Returns the rows that none precedes, or None for all.

        `written_at` is when their input was there already, in ticks.
        """
        nodes, edges = self._nodes, self._edges
        asked = self._asked.times if written_at <= self._asked.latest else {}
        latest: int | Array = max(
            nodes.latest, edges.latest, self._asked.latest if asked else -MAX_TICKS
        )
        is_noted = events.is_removal
        if np.count_nonzero(is_noted):
            is_noted = is_noted & ~events.is_single
            latest = np.maximum.accumulate(np.where(is_noted, events.time, latest).clip(min=latest))
        elif latest == -MAX_TICKS:
            return None
        is_doubted = (events.time < latest) & ~events.is_removal
        if not len(rows := np.flatnonzero(is_noted | is_doubted)):
            return None
        some = events[rows]
        sources = node_hashes(some.src_type, some.src)
        pairs = hash_rows(sources, some.relation, some.dst_type, some.dst)
        columns = rows, some.time, some.is_removal, some.is_erasure, sources, pairs
        is_kept = np.ones(len(events), np.bool_)
        for row, time, is_removal, is_erasure, source, pair, target in zip(
            *(each.tolist() for each in (*columns, node_hashes(some.dst_type, some.dst))),
            strict=True,
        ):
            if is_erasure:
                nodes.note(source, time)
            elif is_removal:
                edges.note(pair, time)
                if len(edges.times) > MAX_REMOVALS:
                    edges.forget_older_half()
            else:
                erased = max(nodes.times.get(source, time), nodes.times.get(target, time))
                if asked and written_at <= (on := max(asked.get(source, 0), asked.get(target, 0))):
                    erased = max(erased, on or erased)
                is_kept[row] = max(erased, edges.times.get(pair, time)) <= time
        return None if is_kept.all() else np.flatnonzero(is_kept)

    def erased_at(self, types: pa.Array, ids: pa.Array) -> list[int | None]:
        return list(map(self._nodes.times.get, node_hashes(types, ids).tolist()))
