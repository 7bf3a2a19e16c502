"""Every node as a row of a table. All exports get their nodes from the one walk here."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.engine.learner import Learner
from streamer.examples import BLANK
from streamer.graph.layout import Events
from streamer.graph.schema import Relation
from streamer.sources.times import TimeBase

Array = NDArray[Any]

NODES_PER_BATCH = 16384


def _vector_column(vectors: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


class NodeRows:
    """Used under the engine's lock. Rows come in ascending order of the nodes' permanent numbers.

    Each method gives at least one batch, which may be empty, so that the columns are known.
    """

    def __init__(self, learner: Learner, times: TimeBase) -> None:
        self._learner, self._times = learner, times

    def embeddings(
        self, types: Collection[str] | None = None, min_events: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """`type`, `id`, `vector`, `events`, `last_seen` and `number`.

        Once a record has had a label, there are also `predicted_label` and `confidence`.
        """
        for slots in self._walk(types, min_events):
            nodes = self._learner.graph.arrays.nodes
            vectors = self._learner.trainer.run(self._learner.model.vectors, _or_blank(slots))
            events, last_seen = (
                nodes["events"][slots],
                self._times.column(nodes["last_seen"][slots]),
            )
            yield self._named(
                slots,
                vector=_vector_column(vectors[: len(slots)]),
                events=events,
                last_seen=last_seen if events.all() else pc.if_else(events > 0, last_seen, None),
                **self._predictions(slots, vectors),
                number=nodes["number"][slots],
            )

    def queries(self, relation: Relation, time: int, min_events: int) -> Iterator[pa.RecordBatch]:
        """`type`, `id` and `vector` of each possible source, as if it acted at `time`."""
        graph, model = self._learner.graph, self._learner.model
        for slots in self._walk([relation.src_type], min_events):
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
            yield self._named(slots, vector=_vector_column(vectors[: len(slots)]))

    def targets(self, relation: Relation, min_events: int) -> Iterator[pa.RecordBatch]:
        """The other side of `queries`: their inner products are the model's vector terms."""
        for slots in self._walk([relation.dst_type], min_events):
            vectors = self._learner.model.target_vectors(_or_blank(slots))
            yield self._named(slots, vector=_vector_column(vectors[: len(slots)]))

    def count_seen_since(self, time: int) -> int:
        last_seen = self._learner.graph.arrays.nodes["last_seen"]
        return sum(int((last_seen[slots] >= time).sum()) for slots in self._walk(None, 1))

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

    def _walk(self, types: Collection[str] | None, min_events: int) -> Iterator[Array]:
        self._learner.settle()
        graph = self._learner.graph
        is_wanted = np.array([types is None or name in types for name in graph.schema.types], bool)
        for start in range(0, graph.ids.used, NODES_PER_BATCH):
            stop = min(start + NODES_PER_BATCH, graph.ids.used)
            slots = np.arange(max(start, BLANK + 1), stop, dtype=np.int32)
            is_active = graph.arrays.nodes["events"][slots] >= min_events
            yield slots[is_wanted[graph.ids.types[slots]] & is_active]

    def _named(self, slots: Array, **columns: Any) -> pa.RecordBatch:
        graph = self._learner.graph
        types = pa.array(list(graph.schema.types), pa.string()).take(graph.ids.types[slots])
        ids = graph.ids.text(slots).cast(pa.string())
        return pa.record_batch({"type": types, "id": ids, **columns})


def _or_blank(slots: Array) -> Array:
    """The model cannot tell the width of no rows."""
    return slots if len(slots) else np.full(1, BLANK, np.int32)
