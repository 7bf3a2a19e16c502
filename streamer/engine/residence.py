"""Moves whole nodes, with their rows in every table, between memory and the spill."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from weakref import WeakSet

import numpy as np
import pyarrow as pa

from streamer.engine.paging import Paging
from streamer.engine.spill import Node, Spill
from streamer.engine.trainer import Trainer
from streamer.examples import BLANK
from streamer.graph import saving
from streamer.graph.graph import Graph
from streamer.graph.ids import VACANT, packed_ids, texts_of, unpacked_ids
from streamer.graph.layout import NO_NODE
from streamer.graph.schema import UNKNOWN
from streamer.kernels import Array
from streamer.models.model import Model
from streamer.models.rows import RowTable
from streamer.packed import ROWS_PER_RUN, PackedRows
from streamer.record_rows import RecordRows
from streamer.store import Store

Tables = Mapping[str, RowTable | RecordRows]


def _part(nodes: Sequence[Node], name: str, slots: Array) -> PackedRows:
    return PackedRows.of(slots, [node.get(name, b"") for node in nodes])


def _fill(tables: Tables, slots: Array, nodes: Sequence[Node], *, is_stored: bool) -> None:
    for name, table in tables.items():
        rows = [row for row, node in enumerate(nodes) if name in node]
        if rows:
            run = _part([nodes[row] for row in rows], name, slots[rows])
            table.restore(slots[rows], run, is_stored=is_stored)


class Returns:
    """The numbers of the nodes that have come back since this was made, while it is kept."""

    def __init__(self) -> None:
        self.numbers = np.zeros(0, np.int64)


class Residence:
    """Used while the gate is held. It is the graph's `Elsewhere`."""

    def __init__(
        self, graph: Graph, model: Model, records: Tables, trainer: Trainer, store: Store | None
    ) -> None:
        self._graph, self._model, self._records, self._trainer = graph, model, records, trainer
        self.spill = Spill(store)
        self.forgotten = 0  # nodes, in this process
        self.paging = Paging(graph)
        self.deleted_buckets: list[Array] = []  # of the nodes that have left since the last commit
        self._returning: deque[tuple[Array, list[Node]]] = deque()
        self._watchers: WeakSet[Returns] = WeakSet()
        graph.elsewhere = self

    def __len__(self) -> int:
        return len(self.spill)

    def tables(self) -> Tables:
        """All that have rows by slot, by their names in the store."""
        return {**self._model.node_tables(), **self._records}

    def counts(self) -> list[int]:
        """Of all nodes, by type. No guest may be in."""
        ids, types = self._graph.ids, len(self._graph.schema.types)
        resident = np.bincount(ids.types[1:] - VACANT, minlength=types + 1)[1:].tolist()
        return [count + self.spill.count(node_type) for node_type, count in enumerate(resident)]

    def spilled(self, node_type: int) -> int:
        return self.spill.count(node_type)

    def spilled_members(self, node_type: int) -> Iterator[Array]:
        return self.spill.members(node_type)

    @property
    def has_arrivals(self) -> bool:
        return bool(self._graph.newcomers or self._returning)

    def receive_arrivals(self) -> None:
        """On the trainer's thread, give rows to the nodes that have come into memory.

        No step names such a node before it has come, so this may run ahead of the queue.
        """
        waiting = self._graph.newcomers
        if new := [waiting.popleft() for _ in range(len(waiting))]:
            self._model.admit(*map(np.concatenate, zip(*new, strict=True)))
        while self._returning:
            self._fill_model(*self._returning.popleft(), is_stored=False)

    def bring_back(self, slots: Array) -> Array:
        is_back, nodes = self.spill.take(self._graph.ids.pack(slots, slots))
        if nodes:
            self._fill_graph(slots[is_back], nodes, is_stored=False)
            self._returning.append((slots[is_back], nodes))
            for each in self._watchers:
                each.numbers = np.concatenate([each.numbers, self._graph.numbers[slots[is_back]]])
        return is_back

    def watch_returns(self) -> Returns:
        self._watchers.add(returns := Returns())
        return returns

    def is_spilled(self, types: Array, ids: pa.Array) -> Array:
        return self._spilled_numbers(types, ids).astype(np.bool_)

    def invite(self, types: Array, ids: pa.Array) -> None:
        numbers = self._spilled_numbers(types, ids)
        self.invite_numbers(np.unique(numbers[numbers != NO_NODE]))

    def invite_numbers(self, numbers: Array) -> None:
        self.host(self.spill.read(numbers))

    def host(self, nodes: Sequence[Node]) -> Array:
        """Copy spilled nodes in as guests, within `hosting`. Returns their slots."""
        if not nodes:
            return np.zeros(0, np.int32)
        ids = unpacked_ids(_part(nodes, "ids", np.empty(len(nodes), np.int64)))
        slots = self._graph.add_guests(texts_of(*ids))
        self._fill_graph(slots, nodes, is_stored=True)
        self._trainer.run(partial(self._fill_model, is_stored=True), slots, nodes)
        return slots

    @contextmanager
    def hosting(self) -> Iterator[None]:
        """The guests that come within this block leave at its end."""
        kept = len(self._graph.guests)
        try:
            yield
        finally:
            if len(guests := self._graph.guests[kept:]):
                self._trainer.run(self._wipe, guests)
                self._graph.dismiss_guests(kept)

    def evict(self, slots: Array) -> None:
        """Spill these nodes, which no open batch may name."""
        self._trainer.run(self.receive_arrivals)
        slots = slots[np.argsort(self._graph.numbers[slots])]
        for run in np.split(slots, range(ROWS_PER_RUN, len(slots), ROWS_PER_RUN)):
            parts = saving.pack_whole(self._graph, run) | self._trainer.run(self._pack_rows, run)
            self.spill.put(saving.records_of(self._graph, run), parts)
        self._vacate(slots)

    def forget(self, slots: Array) -> None:
        """Delete these nodes of the memory, which no open batch may name."""
        self._trainer.run(self.receive_arrivals)
        self._vacate(slots)
        self.forgotten += len(slots)

    def forget_spilled(self, types: Array, ids: pa.Array) -> Array:
        """Delete those of these distinct ids that are spilled. Returns which they were."""
        was_here: Array = types != UNKNOWN
        known = np.flatnonzero(was_here)
        was_here[known], _ = self.spill.take(packed_ids(types[known], ids.take(known), known))
        self.forgotten += int(was_here.sum())
        return was_here

    def _spilled_numbers(self, types: Array, ids: pa.Array) -> Array:
        numbers, known = np.zeros(len(types), np.int64), np.flatnonzero(types != UNKNOWN)
        numbers[known] = self.spill.numbers_of(packed_ids(types[known], ids.take(known), known))
        return numbers

    def _fill_graph(self, slots: Array, nodes: Sequence[Node], *, is_stored: bool) -> None:
        saving.unpack_nodes(self._graph, slots, _part(nodes, "nodes", slots))
        _fill(self._records, slots, nodes, is_stored=is_stored)

    def _fill_model(self, slots: Array, nodes: Sequence[Node], *, is_stored: bool) -> None:
        self._model.reserve(int(slots.max(initial=BLANK)) + 1)
        _fill(self._model.node_tables(), slots, nodes, is_stored=is_stored)

    def _pack_rows(self, slots: Array) -> dict[str, list[bytes]]:
        return {name: table.packed(slots, slots).values() for name, table in self.tables().items()}

    def _vacate(self, slots: Array) -> None:
        if len(stored := slots[self.paging.leave(slots)]):
            self.deleted_buckets.append(saving.stored_buckets(self._graph, stored))
        self._trainer.run(self._wipe, slots)
        self._graph.vacate(slots)

    def _wipe(self, slots: Array) -> None:
        self._model.reserve(self._graph.ids.used)
        for table in self.tables().values():
            table.wipe(slots)
