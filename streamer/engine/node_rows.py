"""Every node as a row of a table. All exports get their nodes from the one walk here."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.engine.gate import Gate
from streamer.engine.learner import Learner
from streamer.engine.spill import Node
from streamer.examples import BLANK
from streamer.graph.layout import Events
from streamer.graph.schema import Relation
from streamer.queries.arrays import parts_of
from streamer.sources.times import TimeBase

Array = NDArray[Any]

NODES_PER_BATCH = 16384


def _vector_column(vectors: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


class NodeRows:
    """Used under the engine's lock. Rows come in ascending order of the nodes' permanent numbers.

    Each method gives at least one batch, which may be empty, so that the columns are known.
    """

    def __init__(self, learner: Learner, times: TimeBase, gate: Gate) -> None:
        self._learner, self._times, self._gate = learner, times, gate

    def embeddings(
        self, types: Collection[str] | None = None, min_events: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """`type`, `id`, `vector`, `events`, `last_seen` and `number`.

        Once a record has had a label, there are also `predicted_label` and `confidence`.
        """

        def rows(slots: Array) -> pa.RecordBatch:
            nodes = self._learner.graph.arrays.nodes
            vectors = self._learner.trainer.run(self._learner.model.vectors, _or_blank(slots))
            events = nodes["events"][slots]
            last_seen = self._times.column(nodes["last_seen"][slots] * (events > 0))
            return self._named(
                slots,
                vector=_vector_column(vectors[: len(slots)]),
                events=events,
                last_seen=last_seen if events.all() else pc.if_else(events > 0, last_seen, None),
                **self._predictions(slots, vectors),
                number=nodes["number"][slots],
            )

        return self._walk(types, min_events, rows)

    def queries(self, relation: Relation, time: int, min_events: int) -> Iterator[pa.RecordBatch]:
        """`type`, `id` and `vector` of each possible source, as if it acted at `time`."""
        graph, model = self._learner.graph, self._learner.model

        def rows(slots: Array) -> pa.RecordBatch:
            sources = _or_blank(slots)
            events = Events(
                time=np.full(len(sources), time, np.int64),
                source=sources,
                relation=np.full(len(sources), graph.schema.relations[relation], np.int32),
                target=np.full_like(sources, BLANK),
                weight=np.ones(len(sources), np.float32),
            )
            examples = graph.read_slots(events, np.zeros((len(sources), 0), np.int32))
            vectors = self._learner.trainer.run(model.queries, examples)
            return self._named(slots, vector=_vector_column(vectors[: len(slots)]))

        return self._walk([relation.src_type], min_events, rows)

    def targets(self, relation: Relation, min_events: int) -> Iterator[pa.RecordBatch]:
        """The other side of `queries`: their inner products are the model's vector terms."""

        def rows(slots: Array) -> pa.RecordBatch:
            vectors = self._learner.model.target_vectors(_or_blank(slots))
            return self._named(slots, vector=_vector_column(vectors[: len(slots)]))

        return self._walk([relation.dst_type], min_events, rows)

    def count_seen_since(self, time: int) -> int:
        graph = self._learner.graph
        with self._gate.held():
            nodes = graph.arrays.nodes[: graph.ids.used]
            resident = np.count_nonzero((nodes["last_seen"] >= time) & (nodes["events"] > 0))
        return int(resident) + self._learner.residence.spill.count_seen_since(time)

    def next_time(self) -> int:
        return self._learner.graph.next_time()

    def recent_times(self) -> Array:
        """Of the latest events, in no order."""
        stream = self._learner.graph.stream
        return np.array(stream["recent_times"][: stream["events"]])

    def _predictions(self, slots: Array, vectors: Array) -> dict[str, pa.Array]:
        """Null for the nodes of a type with no labels."""
        learner, encoding = self._learner, self._learner.model.encoding
        if not (encoding and encoding.classifiers):
            return {}
        labels, confidence = np.full(len(slots), None), np.full(len(slots), np.nan, np.float32)
        for name, facts in learner.records.types.items():
            node_type = learner.graph.schema.types[name]
            rows = np.flatnonzero(learner.graph.ids.types[slots] == node_type)
            if facts.labels and len(rows):
                best, confidence[rows] = learner.trainer.run(
                    encoding.classify, node_type, vectors[rows]
                )
                labels[rows] = np.array(list(facts.labels), object)[best]
        return {
            "predicted_label": pa.array(labels, pa.string()),
            "confidence": pa.array(confidence, from_pandas=True),
        }

    def _walk(
        self,
        types: Collection[str] | None,
        min_events: int,
        rows: Callable[[Array], pa.RecordBatch],
    ) -> Iterator[pa.RecordBatch]:
        learner, graph = self._learner, self._learner.graph
        is_wanted = np.array([types is None or name in types for name in graph.schema.types], bool)

        def batches() -> Iterator[pa.RecordBatch]:
            learner.settle()
            for resident, spilled in self._parts():
                with learner.residence.hosting():
                    slots = np.concatenate([resident, learner.residence.host(spilled)])
                    slots = slots[np.argsort(graph.numbers[slots], kind="stable")]
                    is_active = graph.arrays.nodes["events"][slots] >= min_events
                    batch = rows(slots[is_wanted[graph.ids.types[slots]] & is_active])
                yield batch

        return self._gate.stepping(batches())

    def _parts(self) -> Iterator[tuple[Array, list[Node]]]:
        """Slots and spilled nodes, each part with higher numbers than the last. At least one."""
        graph = self._learner.graph
        slots = graph.ids.occupied()
        slots = slots[np.argsort(graph.numbers[slots], kind="stable")]
        numbers, done = graph.numbers[slots], 0
        for spilled_numbers, spilled in self._learner.residence.spill.scan():
            while (stop := int(numbers.searchsorted(spilled_numbers[-1]))) - done > NODES_PER_BATCH:
                done += NODES_PER_BATCH
                count = spilled_numbers.searchsorted(numbers[done - 1])
                yield slots[done - NODES_PER_BATCH : done], spilled[:count]
                spilled_numbers, spilled = spilled_numbers[count:], spilled[count:]
            yield slots[done:stop], spilled
            done = stop
        for part in parts_of(slots[done:], NODES_PER_BATCH):
            yield part, []

    def _named(self, slots: Array, **columns: Any) -> pa.RecordBatch:
        graph = self._learner.graph
        types = pa.array(list(graph.schema.types), pa.string()).take(graph.ids.types[slots])
        ids = graph.ids.text(slots).cast(pa.string())
        return pa.record_batch({"type": types, "id": ids, **columns})


def _or_blank(slots: Array) -> Array:
    """The model cannot tell the width of no rows."""
    return slots if len(slots) else np.full(1, BLANK, np.int32)
