"""The nodes that are not in memory, in three tables that change with each commit.

spilled   number                     the whole node: a MessagePack map of its parts
places    hash of type and id        its key in the roster
roster    type, last seen, number    that hash
"""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import chain, compress, islice

import msgspec
import numpy as np

from streamer.errors import StateError
from streamer.events import MAX_TICKS
from streamer.graph.layout import UNDATED
from streamer.kernels import Array
from streamer.packed import PackedRows, each_as_bytes
from streamer.store import Store
from streamer.store.overlay import Overlay

# Big-endian, and with MAX_TICKS added to the time, so that bytes sort as the numbers do.
ENTRY = np.dtype([("type", ">u2"), ("time", ">u8"), ("number", ">i8")])
HASH_BYTES = 16

Node = dict[str, bytes]

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Node).decode


class TypeTally(msgspec.Struct):
    count: int = 0
    # No node was last seen earlier. A scan starts here, past the deletions of earlier ones.
    oldest: int = MAX_TICKS


def _hashes(ids: Sequence[bytes]) -> list[bytes]:
    return [blake2b(each, digest_size=HASH_BYTES).digest() for each in ids]


def _keys(numbers: Array) -> list[bytes]:
    return each_as_bytes(numbers.astype(ENTRY["number"]))


def _entries(keys: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(keys), ENTRY)


def _bound(node_type: int, time: int) -> bytes:
    return np.array([(node_type, time + MAX_TICKS, 0)], ENTRY).tobytes()


class Spill:
    def __init__(self, store: Store | None) -> None:
        self.tables = tuple(Overlay(name, store) for name in ("spilled", "places", "roster"))
        self._nodes, self._places, self._roster = self.tables
        self.by_type: dict[int, TypeTally] = {}

    def __len__(self) -> int:
        return sum(tally.count for tally in list(self.by_type.values()))

    def count(self, node_type: int) -> int:
        return self.by_type.get(node_type, TypeTally()).count

    def put(self, records: Array, parts: Mapping[str, Sequence[bytes]]) -> None:
        """`records` are the nodes' NODE records. Each part has a value for each, perhaps empty."""
        entries = np.empty(len(records), ENTRY)
        entries["type"], entries["number"] = records["type"], records["number"]
        entries["time"] = records["last_seen"].astype(np.uint64) + np.uint64(MAX_TICKS)
        listed, hashes = each_as_bytes(entries), _hashes(parts["ids"])
        names, rows = list(parts), zip(*parts.values(), strict=True)
        nodes = [_encode(dict(compress(zip(names, row, strict=True), row))) for row in rows]
        self._nodes.put(_keys(records["number"]), nodes)
        self._places.put(hashes, listed)
        self._roster.put(listed, hashes)
        for node_type in np.unique(records["type"]).tolist():
            times = records["last_seen"][records["type"] == node_type]
            tally = self.by_type.setdefault(node_type, TypeTally())
            tally.count += len(times)
            tally.oldest = min(tally.oldest, int(times.min()))

    def numbers_of(self, ids: PackedRows) -> Array:
        """NO_NODE for an id that is not here."""
        return self._numbers(self._places.get(_hashes(ids.values())))

    def read(self, numbers: Array) -> list[Node]:
        """Those that are here."""
        return [_decode(row) for row in self._nodes.get(_keys(numbers)) if row]

    def take(self, ids: PackedRows) -> tuple[Array, list[Node]]:
        """Take distinct ids out. Returns which were here, and those nodes."""
        hashes = _hashes(ids.values())
        listed = self._places.get(hashes)
        numbers = self._numbers(listed)
        is_here = numbers > 0
        if len(nodes := self.read(numbers[is_here])) < is_here.sum():
            raise StateError("the state lacks a node that it lists; restore it from a backup")
        self._delete([key for key in listed if key], list(compress(hashes, is_here)))
        return is_here, nodes

    def expire(self, node_type: int, before: int, most: int) -> int:
        """Delete nodes last seen before a time, at most `most`. Returns how many."""
        times = self._delete_listed(self._listed(node_type, before), most)
        if tally := self.by_type.get(node_type):
            tally.oldest = max(tally.oldest, before if len(times) < most else int(times[-1]))
        return len(times)

    def expire_undated(self, node_type: int, most: int) -> int:
        return len(self._delete_listed(self._listed(node_type, UNDATED + 1, UNDATED), most))

    def members(self, node_type: int) -> Iterator[Array]:
        """Runs of the numbers of a type's nodes, in no order."""
        for run in self._listed(node_type, UNDATED + 1):
            yield _entries([key for key, _ in run])["number"].astype(np.int64)

    def count_seen_since(self, time: int) -> int:
        runs = (run for kind in self.by_type for run in self._listed(kind, UNDATED, time))
        return sum(map(len, runs))

    def scan(self) -> Iterator[tuple[Array, list[Node]]]:
        """Runs of all nodes with their numbers, which ascend."""
        for run in self._nodes.scan():
            numbers = np.frombuffer(b"".join(key for key, _ in run), ENTRY["number"])
            yield numbers.astype(np.int64), [_decode(row) for _, row in run]

    def _listed(
        self, node_type: int, before: int, since: int = -MAX_TICKS
    ) -> Iterator[list[tuple[bytes, bytes]]]:
        since = max(since, self.by_type.get(node_type, TypeTally()).oldest)
        if self.count(node_type) and since < before:
            yield from self._roster.scan(_bound(node_type, since), _bound(node_type, before))

    def _delete_listed(self, runs: Iterator[list[tuple[bytes, bytes]]], most: int) -> Array:
        """Returns when each was last seen."""
        gone = list(islice(chain.from_iterable(runs), most))
        self._delete(listed := [key for key, _ in gone], [digest for _, digest in gone])
        times: Array = _entries(listed)["time"] - np.uint64(MAX_TICKS)
        return times.astype(np.int64)

    def _numbers(self, listed: Sequence[bytes | None]) -> Array:
        absent = bytes(ENTRY.itemsize)
        return _entries([key or absent for key in listed])["number"].astype(np.int64)

    def _delete(self, listed: list[bytes], hashes: list[bytes]) -> None:
        entries = _entries(listed)
        self._nodes.delete(_keys(entries["number"]))
        self._places.delete(hashes)
        self._roster.delete(listed)
        for node_type, count in zip(*np.unique(entries["type"], return_counts=True), strict=True):
            self.by_type[int(node_type)].count -= int(count)
