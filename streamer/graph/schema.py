"""The types, relations and meta-paths seen so far. Each keeps its id for good."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.events import EventBatch
from streamer.graph.layout import MAX_RELATIONS
from streamer.graph.metapaths import BACKWARDS, Path, declared_paths, derived_paths, paths_to_match
from streamer.kernels import Array

UNKNOWN = -1
_SEPARATOR = pa.scalar("\0", pa.large_string())  # no name holds it


class Relation(NamedTuple):
    src_type: str
    name: str
    dst_type: str


def relations_in(events: EventBatch) -> tuple[list[Relation], Array]:
    """The distinct relations in order of first mention, and each event's place in that list."""
    columns = events.src_type, events.relation, events.dst_type
    encoded = pc.binary_join_element_wise(*columns, _SEPARATOR).dictionary_encode()
    distinct = [Relation(*joined.split("\0")) for joined in encoded.dictionary.to_pylist()]
    return distinct, encoded.indices.to_numpy()


class Schema:
    def __init__(self, declared: Sequence[Sequence[str]], stored: Mapping[str, Any] | None) -> None:
        self._declared = declared
        self.types: dict[str, int] = {}
        self.relations: dict[Relation, int] = {}
        self.paths: list[Path] = []
        if stored:
            for name in stored["types"]:
                self.type_id(name)
            for relation in stored["relations"]:
                self._name(Relation(*relation))
            self.paths = [tuple(path) for path in stored["paths"]]

    def to_json(self) -> dict[str, Any]:
        return {"types": list(self.types), "relations": list(self.relations), "paths": self.paths}

    def type_id(self, name: str) -> int:
        """A new type gets the next one."""
        return self.types.setdefault(name, len(self.types))

    def plan(self, events: EventBatch) -> tuple[Array, list[Relation]]:
        """Each event's relation id, and the new relations that must be added, in order, for them.

        An event whose relation would pass the limit gets UNKNOWN.
        """
        distinct, places = relations_in(events)
        new = [relation for relation in distinct if relation not in self.relations]
        new = new[: MAX_RELATIONS - len(self.relations)]
        planned = {relation: len(self.relations) + rank for rank, relation in enumerate(new)}
        ids = [self.relations.get(each, planned.get(each, UNKNOWN)) for each in distinct]
        return np.array(ids, np.int32)[places], new

    def add(self, relation: Relation) -> None:
        """Add a relation, and the meta-paths that it makes possible."""
        self._name(relation)
        relations = list(self.relations)
        if self._declared:
            self.paths += declared_paths(relations, self.paths, self._declared)
        else:
            self.paths += derived_paths(relations, self.paths)

    def matched_paths(self, relation: int) -> list[Path]:
        """Those whose instances are counted between a source and each candidate."""
        return paths_to_match(list(self.relations), relation, self.paths, bool(self._declared))

    def spelled(self, path: Path) -> list[str]:
        """A meta-path as it would be declared."""
        relations = list(self.relations)
        return [BACKWARDS * (channel % 2) + relations[channel // 2].name for channel in path]

    def path_names(self) -> list[tuple[str, ...]]:
        return [tuple(self.spelled(path)) for path in self.paths]

    def _name(self, relation: Relation) -> None:
        self.relations[relation] = len(self.relations)
        for name in relation.src_type, relation.dst_type:
            self.type_id(name)
