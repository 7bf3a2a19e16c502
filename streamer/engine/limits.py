"""Whether an input fits a state's limits on relations, and on node records' types and labels.

A column of ids passes them at once, and the names that it brings would stay in the state.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from streamer.engine.node_records import MOST_LABELS, MOST_TYPES, TypeFacts
from streamer.errors import InputError
from streamer.events import Delivery, NodeRecords, place_name
from streamer.graph.layout import MAX_RELATIONS
from streamer.graph.schema import Relation, relations_in
from streamer.sources.rulebook import Rulebook

# What an input calls the parts of a `Relation`.
_PARTS = "src_type", "relation", "dst_type"


class Limits:
    """Counts the names that one input would add to a state's, and changes neither.

    Messages quote no name, because the names at fault are likely ids.
    """

    def __init__(
        self, book: Rulebook, relations: Collection[Relation], types: Mapping[str, TypeFacts]
    ) -> None:
        self._book, self._relations, self._types = book, relations, types
        self._new_relations: set[Relation] = set()
        self._new_types: set[str] = set()
        self._new_labels = defaultdict[str, set[str]](set)

    def require(self, deliveries: Iterable[Delivery]) -> None:
        """Raises InputError unless all of them fit."""
        for delivery in deliveries:
            if fault := self.fault_in(delivery):
                raise InputError(f"{fault}. Nothing of this input has been learned")

    def fault_in(self, delivery: Delivery) -> str | None:
        """The place, cause and remedy, if this delivery passes a limit after the earlier ones."""
        fault = self._node_fault(delivery.nodes) if delivery.nodes else None
        return fault or self._relation_fault(delivery)

    def _relation_fault(self, delivery: Delivery) -> str | None:
        events = delivery.events
        rows = np.flatnonzero(~events.is_removal)  # a removal brings no relation
        distinct, index = relations_in(events if len(rows) == len(events) else events[rows])
        for rank, relation in enumerate(distinct):
            if relation not in self._relations:
                self._new_relations.add(relation)
                if len(self._relations) + len(self._new_relations) > MAX_RELATIONS:
                    place = place_name(delivery.origin, events.place, rows[index == rank][0])
                    return f"{place}: {self._too_many_relations()}"
        return None

    def _too_many_relations(self) -> str:
        columns = zip(*self._relations, *self._new_relations, strict=True)
        counts = dict(zip(_PARTS, (len(set(values)) for values in columns), strict=True))
        part, held = max(counts, key=counts.__getitem__), len(self._relations)
        cause = (
            f"this edge passes the limit of {MAX_RELATIONS:,} relations, among which there are "
            f"{counts[part]:,} values of {self._source_of(part)}; "
            "correct that if it holds ids, since it should name a few kinds"
        )
        if held < len(self._new_relations):
            return cause
        return (
            f"{cause}. The state has {held:,} of these relations, so the fault may lie in an "
            "earlier input: `streamer status` lists them, and `streamer drop-relation` takes out "
            "the wrong ones"
        )

    def _source_of(self, part: str) -> str:
        if not self._book.is_mapped:
            return f"the column {part}"
        keys = [
            f"mapping.edges[{number}].{part} (the field {' or '.join(p.text for p in paths)})"
            for number, rule in enumerate(self._book.rules)
            if (paths := rule.fields.get(part))
        ]
        return " or ".join(keys) or f"the mapping's {part}"

    def _node_fault(self, nodes: NodeRecords) -> str | None:
        records = zip(nodes.batch.type.to_pylist(), nodes.batch.label.to_pylist(), strict=True)
        for row, (name, label) in enumerate(records):
            if cause := self._add_record(name, label):
                return f"{place_name(nodes.origin, nodes.batch.place, row)}: {cause}"
        return None

    def _add_record(self, name: str, label: str | None) -> str | None:
        if name not in self._types:
            self._new_types.add(name)
        if len(self._types) + len(self._new_types) > MOST_TYPES:
            return (
                f"this node record passes the limit of {MOST_TYPES} types; "
                "correct the column type if it holds ids. If the state has such types, "
                "`streamer drop-relation --record-types` takes them out"
            )
        labels = self._types[name].labels if name in self._types else {}
        if label is not None and label not in labels:
            self._new_labels[name].add(label)
            if len(labels) + len(self._new_labels[name]) > MOST_LABELS:
                return (
                    f"this node record passes the limit of {MOST_LABELS:,} labels for its type; "
                    "correct the column label if it holds ids or amounts, and not classes"
                )
        return None
