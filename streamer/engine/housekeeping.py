"""Between two batches: forget the nodes whose time is up, and spill those past the limit.

What happens depends only on the state and the settings, so it repeats after a kill.
"""

import logging
import time
from collections import Counter

import numpy as np

from streamer.config import LEAST_MAX_NODES, MOST_MAX_NODES, Settings
from streamer.engine.budget import DEVICE_SHARE, bytes_for_nodes
from streamer.engine.expiry import Expiry
from streamer.engine.node_records import NodeRecords
from streamer.engine.residence import Residence
from streamer.events import MAX_TICKS
from streamer.graph.graph import Graph
from streamer.graph.layout import UNDATED
from streamer.graph.targets import TargetLists
from streamer.kernels import Array
from streamer.models.model import Model
from streamer.sources.times import TimeBase

log = logging.getLogger(__name__)

# Choosing takes a pass over all nodes, so each spill makes room for this share of the limit.
SPILL_SHARE = 1 / 32
# A lowered limit or a new time to live is met in steps, which bounds the pause and the commit.
MOST_AT_ONCE = 65536
STAND_IN_SHARE, MOST_STAND_INS = 1 / 8, 16384
FEATURE_BYTES = 4
EXPIRY_LOG_SECONDS = 60.0
# Spreads consecutive numbers evenly over 64 bits.
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
# Spilled nodes wait in memory for their commit. This share of the nodes' memory brings it on.
WAITING_SHARE, MOST_WAITING_BYTES = 1 / 4, 2**28


def _lowest(values: Array, count: int) -> tuple[Array, Array]:
    """The places of the `count` lowest values, and of the rest."""
    places = np.argpartition(values, count)
    return places[:count], places[count:]


class Housekeeping:
    def __init__(
        self,
        settings: Settings,
        graph: Graph,
        model: Model,
        residence: Residence,
        records: NodeRecords,
        times: TimeBase,
    ) -> None:
        self._graph, self._residence, self._times = graph, residence, times
        self._lives, self._max_nodes = settings.seconds_to_live, settings.memory.max_nodes
        self._bytes = bytes_for_nodes()
        row_bytes = sum(table.bytes_per_row for table in model.tables.values())
        on_device = model.device_capacity_bytes()
        self._host_row_bytes = 0 if on_device else row_bytes
        self._most = int(on_device * DEVICE_SHARE / row_bytes) or MOST_MAX_NODES
        self._records, self._has_warned = records, False
        self.limit = self._limit()  # on nodes in memory, as of the last check
        self.lists, self.expiry = TargetLists(graph), Expiry()
        self._unlogged, self._next_log = Counter[str](), 0.0

    def is_full(self) -> bool:
        self.limit = self._limit()
        return self._graph.resident > self.limit

    @property
    def wants_commit(self) -> bool:
        waiting = sum(table.changed_bytes for table in self._residence.spill.tables)
        return waiting > min(self._bytes * WAITING_SHARE, MOST_WAITING_BYTES)

    def list_returning(self) -> None:
        if len(self._graph.returning):
            self.lists.add(self._graph.list_returning())

    def tidy(self) -> None:
        """No batch may be open."""
        graph = self._graph
        self._expire()
        if is_full := self.is_full():
            self._spill(max(self.limit, graph.resident - MOST_AT_ONCE))
        if is_full or graph.stream["vacated"] > graph.resident * SPILL_SHARE:
            self.lists.rebuild(len(self._residence))
            graph.tidy_arena()

    def _limit(self) -> int:
        """Nodes grow, so `auto` follows the mean size of those in memory."""
        if isinstance(self._max_nodes, int):
            return self._max_nodes
        # As if every node of a type had features: the true count waits in the trainer's queue.
        widths, _ = self._records.sizes(self._graph.schema.types)
        counts = {kind: np.count_nonzero(self._graph.ids.types == kind) for kind in widths}
        features = sum(FEATURE_BYTES * width * int(counts[kind]) for kind, width in widths.items())
        each = (self._graph.bytes_in_use() + features) / max(self._graph.resident, 1)
        fitting = int(self._bytes / max(each + self._host_row_bytes, 1))
        return max(min(fitting, self._most), LEAST_MAX_NODES)

    def _spill(self, limit: int) -> None:
        """The nodes idle longest go, but for an even sample of all idle ones: the stand-ins."""
        graph, slots = self._graph, self._graph.ids.occupied()
        kept = limit - int(limit * SPILL_SHARE)
        stand_ins = min(int(kept * STAND_IN_SHARE), MOST_STAND_INS)
        named_at = graph.arrays.nodes["named_at"][slots]
        idle, active = _lowest(named_at, len(slots) - kept + stand_ins)
        graph.stream["idle_before"] = named_at[active].min()
        lots = graph.numbers[slots[idle]].astype(np.uint64) * GOLDEN_RATIO
        self._residence.evict(slots[idle[_lowest(lots, stand_ins)[1]]])

    def _expire(self) -> None:
        expiry, types = self.expiry, self._graph.schema.types
        if not (reading := self._graph.watermark.read()) or not reading.is_confirmed:
            return
        if not self._has_warned and (unknown := sorted(self._lives.keys() - types.keys())):
            self._has_warned = True
            log.warning("ttl has no effect yet for %s; the types so far are %s", unknown, [*types])
        # Forgetting cannot be undone, so an advance counts only after its trial.
        now = reading.trusted_mark
        expiry.first = now if expiry.first is None else expiry.first
        for name in sorted(self._lives.keys() & types.keys(), key=types.__getitem__):
            life = min(round(self._lives[name] * self._times.ticks_per_second), MAX_TICKS)
            if (cutoff := expiry.cutoff(types[name], life, now)) is not None:
                self._unlogged[name] += self._sweep(types[name], cutoff)
        if time.monotonic() >= self._next_log:
            self.log_expired()

    def log_expired(self) -> None:
        for name, count in (+self._unlogged).items():
            log.info("Forgot %d nodes of type %r, whose ttl had run out", count, name)
            self._next_log = time.monotonic() + EXPIRY_LOG_SECONDS
        self._unlogged.clear()

    def _sweep(self, node_type: int, cutoff: int) -> int:
        """Returns how many nodes it forgot."""
        graph, residence = self._graph, self._residence
        slots = 1 + np.flatnonzero(graph.ids.types[1:] == node_type).astype(np.int32)
        last_seen = graph.arrays.nodes["last_seen"][slots]
        # A node that only a record has named, before any event, counts from the first clock.
        has_undated = self.expiry.first is not None and self.expiry.first < cutoff
        is_expired = (last_seen < max(cutoff, -MAX_TICKS)) | (has_undated & (last_seen == UNDATED))
        if is_expired.any():
            residence.forget(slots[is_expired])
        spilled = residence.spill.expire(node_type, cutoff, MOST_AT_ONCE)
        if has_undated:
            spilled += residence.spill.expire_undated(node_type, MOST_AT_ONCE)
        residence.forgotten += spilled
        if spilled < MOST_AT_ONCE:
            self.expiry.swept[node_type] = cutoff
        count = spilled + int(is_expired.sum())
        self.expiry.expired += count
        return count
