"""What node records have told: each type's feature length and labels, and who has which label."""

from collections.abc import Mapping

import msgspec
import numpy as np
import pyarrow as pa

from streamer.draws import LESSON
from streamer.events import NOT_DATED, NodeBatch
from streamer.kernels import Array
from streamer.record_rows import NO_ROW, RecordRows

MOST_TYPES, MOST_FEATURES, MOST_LABELS = 256, 16384, 1024
# Nodes with a new record wait for the next batch of events, or until they are this many.
MOST_WAITING = 1024


class TypeFacts(msgspec.Struct):
    width: int = 0  # of the features; 0 until a record has some
    labels: dict[str, int] = {}


class _Stored(msgspec.Struct, array_like=True):
    types: dict[str, TypeFacts]
    waiting: list[int]
    waiting_labels: int
    deferred_at: int = 0
    latest_date: int = NOT_DATED


class NodeRecords:
    """Used on the graph's side. The features themselves are the model's."""

    def __init__(self) -> None:
        self.types: dict[str, TypeFacts] = {}
        self.labelled = RecordRows(1, np.int64)
        self.dates = RecordRows(2, np.int64)  # of a node's features and label, if they had any
        self.waiting = np.zeros(0, np.int32)  # slots, one for each record
        self.waiting_labels = 0
        self.deferred_at = 0  # the stream's count of events when a record last had to wait
        self.latest_date = NOT_DATED  # of those that waited, and have taken effect

    def admit(self, nodes: NodeBatch, start: int) -> tuple[Array, dict[int, str]]:
        """Take rows from `start` while there is room to wait. Returns them, and those refused."""
        part = slice(start, start + MOST_WAITING - len(self.waiting))
        columns = nodes.type[part], nodes.features[part].value_lengths(), nodes.label[part]
        taken, refused = [], {}
        records = zip(*(column.to_pylist() for column in columns), strict=True)
        for row, (name, width, label) in enumerate(records, start):
            if reason := self._objection(name, width, label):
                refused[row] = reason
                continue
            facts = self.types.setdefault(name, TypeFacts())
            facts.width = width or facts.width
            if label is not None:
                facts.labels.setdefault(label, len(facts.labels))
            taken.append(row)
        return np.array(taken, np.int64), refused

    def latest_only(self, slots: Array, nodes: NodeBatch) -> NodeBatch:
        """With null for features and labels that are dated before those that the node has."""
        if not self.dates.count and (nodes.dated == NOT_DATED).all():
            return nodes
        rows = self.dates.rows_of(slots)
        stored = np.where(rows[:, None] == NO_ROW, NOT_DATED, self.dates.values[rows])
        dates = dict(zip(slots.tolist(), stored.tolist(), strict=True))
        is_given = np.stack([nodes.features.is_valid(), nodes.label.is_valid()], 1)
        for row, (slot, dated) in enumerate(zip(slots.tolist(), nodes.dated.tolist(), strict=True)):
            for part in np.flatnonzero(is_given[row]).tolist() if dated != NOT_DATED else ():
                is_given[row, part] = dated >= dates[slot][part]
                dates[slot][part] = max(dates[slot][part], dated)
        if len(changed := slots[nodes.dated != NOT_DATED]):
            self.dates.put(changed, np.array([dates[slot] for slot in changed.tolist()]))
        features, label = (pa.array(np.arange(len(slots)), mask=~each) for each in is_given.T)
        return nodes.replaced(features=nodes.features.take(features), label=nodes.label.take(label))

    def tables(self) -> dict[str, RecordRows]:
        """By their names in the store."""
        return {"labels": self.labelled, "record_dates": self.dates}

    def add(self, slots: Array, types: pa.Array, labels: pa.Array) -> None:
        """Of records that were admitted."""
        named = zip(slots.tolist(), types.to_pylist(), labels.to_pylist(), strict=True)
        pairs = [
            (slot, self.types[name].labels[label])
            for slot, name, label in named
            if label is not None
        ]
        labelled = np.array(pairs, np.int64).reshape(-1, 2)
        self.labelled.put(labelled[:, 0], labelled[:, 1:])
        self.waiting = np.concatenate([self.waiting, slots])
        self.waiting_labels += len(pairs)

    def take_waiting(self) -> tuple[Array, int]:
        """Their slots, and how many had a label."""
        taken = self.waiting, self.waiting_labels
        self.waiting, self.waiting_labels = self.waiting[:0], 0
        return taken

    def draw_labelled(self, most: int, seed: int, occasion: int) -> tuple[Array, Array]:
        """Distinct slots, and their labels."""
        draws, count = np.random.default_rng([seed, occasion % 2**64, LESSON]), self.labelled.count
        slots = self.labelled.slots()[draws.choice(count, min(most, count), replace=False)]
        return slots, self.labelled.values[self.labelled.rows_of(slots), 0]

    def sizes(self, type_ids: Mapping[str, int]) -> tuple[dict[int, int], dict[int, int]]:
        """By type: the length of features, and the number of labels, where there are any."""
        facts = {type_ids[name]: each for name, each in self.types.items()}
        widths = {kind: each.width for kind, each in facts.items() if each.width}
        return widths, {kind: len(each.labels) for kind, each in facts.items() if each.labels}

    def to_blob(self) -> bytes:
        waiting = self.waiting.tolist(), self.waiting_labels
        return msgspec.json.encode(
            _Stored(self.types, *waiting, self.deferred_at, self.latest_date)
        )

    def restore(self, blob: bytes) -> None:
        stored = msgspec.json.decode(blob, type=_Stored)
        self.types, self.waiting = stored.types, np.array(stored.waiting, np.int32)
        self.waiting_labels, self.deferred_at = stored.waiting_labels, stored.deferred_at
        self.latest_date = stored.latest_date

    def _objection(self, name: str, width: int | None, label: str | None) -> str | None:
        if name not in self.types and len(self.types) >= MOST_TYPES:
            return (
                f"node records have named {MOST_TYPES} types, which is the limit; "
                "check that the type column does not hold ids"
            )
        facts = self.types.get(name) or TypeFacts()
        if width is not None and not 0 < width <= MOST_FEATURES:
            return f"it has {width:,} features; give from 1 to {MOST_FEATURES:,}"
        if width and facts.width and width != facts.width:
            return (
                f"it has {width:,} features, and earlier nodes of its type have {facts.width:,}; "
                "give all nodes of a type equally many"
            )
        if label is not None and label not in facts.labels and len(facts.labels) >= MOST_LABELS:
            return (
                f"its type has {MOST_LABELS:,} labels, which is the limit; "
                "check that the label column holds classes, and not ids or amounts"
            )
        return None
