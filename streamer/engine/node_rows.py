"""Every node as a row of a table. All exports get their nodes from the one walk here."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.engine.gate import Gate
from streamer.engine.learner import Learner
from streamer.engine.walks import SpilledWalk, Walk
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
    """Used under the engine's lock. Every row ends in its node's permanent `number`."""

    def __init__(self, learner: Learner, times: TimeBase, gate: Gate) -> None:
        self._learner, self._times, self._gate = learner, times, gate

    def embeddings(self, types: Collection[str] | None = None, min_events: int = 0) -> Walk:
        """`type`, `id`, `vector`, `events`, and `last_seen`.

        Once a record has had a label, there are also `predicted_label` and `confidence`.
        """
        self._learner.settle()
        has_labels = bool(self._learner.model.encoding and self._learner.model.encoding.classifiers)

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
                **(self._predictions(slots, vectors) if has_labels else {}),
            )

        return self._walk(types, min_events, rows)

    def queries(self, relation: Relation, time: int, min_events: int) -> Walk:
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

    def targets(self, relation: Relation, min_events: int) -> Walk:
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

    def _predictions(self, slots: Array, vectors: Array) -> dict[str, pa.Array]:
        """Null for the nodes of a type with no labels."""
        learner, encoding = self._learner, self._learner.model.encoding
        assert encoding
        labels, confidence = np.full(len(slots), None), np.full(len(slots), np.nan, np.float32)
        for name, facts in learner.records.types.items():
            node_type = learner.graph.schema.types[name]
            rows = np.flatnonzero(learner.graph.ids.types[slots] == node_type)
            if node_type in encoding.classifiers and len(rows):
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
    ) -> Walk:
        learner, graph = self._learner, self._learner.graph
        wanted = [
            kind for name, kind in graph.schema.types.items() if types is None or name in types
        ]

        def batch(slots: Array) -> pa.RecordBatch:
            is_active = graph.arrays.nodes["events"][slots] >= min_events
            return rows(slots[np.isin(graph.ids.types[slots], wanted) & is_active])

        learner.settle()
        with self._gate.held():
            slots = graph.ids.occupied()
            slots = slots[np.argsort(graph.numbers[slots], kind="stable")]
            spilled = None
            if len(learner.residence):
                spilled = SpilledWalk(graph, learner.residence, graph.numbers[slots], batch)
        resident = self._gate.stepping(map(batch, parts_of(slots, NODES_PER_BATCH)))
        return Walk(resident, spilled.batches(self._gate) if spilled else None)

    def _named(self, slots: Array, **columns: Any) -> pa.RecordBatch:
        graph = self._learner.graph
        types = pa.array(list(graph.schema.types), pa.string()).take(graph.ids.types[slots])
        ids = graph.ids.text(slots).cast(pa.string())
        return pa.record_batch(
            {"type": types, "id": ids, **columns, "number": graph.numbers[slots]}
        )


def _or_blank(slots: Array) -> Array:
    """The model cannot tell the width of no rows."""
    return slots if len(slots) else np.full(1, BLANK, np.int32)
