"""Node records that are dated after the stream's clock, and wait for it."""

import heapq
from collections import defaultdict

import msgspec
import numpy as np
import pyarrow as pa

from streamer.engine.tombstones import node_hashes
from streamer.events import MAX_TICKS, NodeBatch, NodeRecords
from streamer.kernels import Array
from streamer.packed import each_as_bytes
from streamer.store import Store
from streamer.store.overlay import Overlay

# Big-endian, and with MAX_TICKS added to the time, so that bytes sort as the numbers do.
KEY = np.dtype([("dated", ">u8"), ("rank", ">i8"), ("node", ">i8")])
_TIME, _NODE = slice(0, 8), slice(16, 24)
_FEATURES = pa.large_list(pa.float32())


class _Record(msgspec.Struct, array_like=True):
    type: str
    id: str
    features: bytes | None
    label: str | None
    origin: str
    place: int


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Record).decode


class Deferred:
    """The records are in the store, and only their keys in memory."""

    def __init__(self, store: Store | None) -> None:
        self.table = Overlay("deferred", store)
        self._heap = [key for run in self.table.scan() for key, _ in run]
        self._by_node: dict[bytes, set[bytes]] = defaultdict(set)
        for key in self._heap:
            self._by_node[key[_NODE]].add(key)
        self._count = len(self._heap)  # the heap also keeps the keys of erased records
        self._rank = int(np.frombuffer(b"".join(self._heap), KEY)["rank"].max(initial=0))

    def __len__(self) -> int:
        return self._count

    def add(self, nodes: NodeRecords) -> None:
        batch, keys = nodes.batch, np.empty(len(nodes), KEY)
        keys["dated"], keys["node"] = batch.dated + MAX_TICKS, node_hashes(batch.type, batch.id)
        keys["rank"] = self._rank + 1 + np.arange(len(nodes))
        self._rank, self._count = self._rank + len(nodes), self._count + len(nodes)
        features = [
            each.values.to_numpy().tobytes() if each.is_valid else None for each in batch.features
        ]
        origins = [nodes.origin] * len(nodes) if isinstance(nodes.origin, str) else nodes.origin
        names = batch.type.to_pylist(), batch.id.to_pylist()
        records = map(
            _Record, *names, features, batch.label.to_pylist(), origins, batch.place.tolist()
        )
        self.table.put(listed := each_as_bytes(keys), list(map(_encode, records)))
        for key in listed:
            heapq.heappush(self._heap, key)
            self._by_node[key[_NODE]].add(key)

    def take(self, until: int, most: int) -> NodeRecords | None:
        """The earliest that are dated up to this time, in microseconds."""
        keys: list[bytes] = []
        bound = (until + MAX_TICKS).to_bytes(8)
        while self._heap and self._heap[0][_TIME] <= bound and len(keys) < most:
            key = heapq.heappop(self._heap)
            if key in (own := self._by_node.get(key[_NODE], set())):
                keys.append(key)
                own.remove(key)
                if not own:
                    del self._by_node[key[_NODE]]
        if not keys:
            return None
        records = [_decode(value or b"") for value in self.table.get(keys)]
        self._delete(keys)
        dated = np.frombuffer(b"".join(keys), KEY)["dated"].astype(np.int64) - MAX_TICKS
        return _as_columns(records, dated)

    def erase(self, types: pa.Array, ids: pa.Array) -> Array:
        """Returns which of these nodes had a record."""
        nodes = each_as_bytes(node_hashes(types, ids).astype(KEY["node"]))
        found = [self._by_node.pop(node, set()) for node in nodes]
        self._delete([key for keys in found for key in keys])
        return np.array(list(map(bool, found)))

    def _delete(self, keys: list[bytes]) -> None:
        self.table.delete(keys)
        self._count -= len(keys)


def _as_columns(records: list[_Record], dated: Array) -> NodeRecords:
    types, ids, features, labels, origins, places = zip(
        *map(msgspec.structs.astuple, records), strict=True
    )
    vectors = [None if each is None else np.frombuffer(each, np.float32) for each in features]
    batch = NodeBatch(
        type=pa.array(types, pa.large_string()),
        id=pa.array(ids, pa.large_string()),
        features=pa.array(vectors, _FEATURES),
        label=pa.array(labels, pa.large_string()),
        dated=dated,
        place=np.array(places),
    )
    return NodeRecords(np.array(origins, object), batch, np.zeros_like(dated))
