"""The types, relations and meta-paths seen so far. Each keeps its id for good."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.config import MAX_METAPATHS
from streamer.errors import SettingsError
from streamer.events import EventBatch
from streamer.examples import MATCHED_PATHS
from streamer.graph.layout import MAX_RELATIONS
from streamer.graph.metapaths import BACKWARDS, Path, declared_paths, derived_paths, paths_to_match
from streamer.kernels import Array

log = logging.getLogger(__name__)

UNKNOWN = -1
_NOT_MATCHED = (
    "The meta-path %s is left to the walkers. To be matched too, it needs two or three hops "
    "between the types of a relation that has fewer than %d matched paths"
)
_SEPARATOR = pa.scalar("\0", pa.large_string())  # no name holds it


class Relation(NamedTuple):
    src_type: str
    name: str
    dst_type: str


def relations_in(events: EventBatch) -> tuple[list[Relation], Array]:
    """The distinct relations in order of first mention, and each event's place in that list."""
    columns = events.src_type, events.relation, events.dst_type
    count = len(events)
    if count == 1 or (count and all(column[1:].equals(column[:-1]) for column in columns)):
        return [Relation(*[column[0].as_py() for column in columns])], np.zeros(count, np.int32)
    encoded = pc.binary_join_element_wise(*columns, _SEPARATOR).dictionary_encode()
    distinct = [Relation(*joined.split("\0")) for joined in encoded.dictionary.to_pylist()]
    return distinct, encoded.indices.to_numpy()


class Schema:
    def __init__(self, declared: Sequence[Sequence[str]], stored: Mapping[str, Any] | None) -> None:
        self._declared = [tuple(names) for names in declared]
        self.types: dict[str, int] = {}
        self.relations: dict[Relation, int] = {}
        self.paths: list[Path] = []
        # By relation. A path keeps its place, because the weights know its counts by that.
        self._matched: list[list[Path]] = []
        if stored:
            for name in stored["types"]:
                self.type_id(name)
            for relation in stored["relations"]:
                self._name(Relation(*relation))
            self.paths = [tuple(path) for path in stored["paths"]]
            self._matched = [list(map(tuple, paths)) for paths in stored["matched"]]
            before = set(map(tuple, stored["declared"]))
            if added := [names for names in self._declared if names not in before]:
                self._declare(added)

    def to_json(self) -> dict[str, Any]:
        return {
            "types": list(self.types),
            "relations": list(self.relations),
            "paths": self.paths,
            "matched": self._matched,
            "declared": self._declared,
        }

    def type_id(self, name: str) -> int:
        """A new type gets the next one."""
        return self.types.setdefault(name, len(self.types))

    def plan(self, events: EventBatch) -> tuple[Array, list[Relation]]:
        """Each event's relation id, and the new relations that must be added, in order, for them.

        An event whose relation would pass the limit gets UNKNOWN.
        """
        distinct, places = relations_in(events)
        ids, new = [], list[Relation]()
        for relation in distinct:
            number = self.relations.get(relation, len(self.relations) + len(new))
            ids.append(number if number < MAX_RELATIONS else UNKNOWN)
            if len(self.relations) <= number < MAX_RELATIONS:
                new.append(relation)
        return np.array(ids, np.int32)[places], new

    def add(self, relation: Relation) -> None:
        """Add a relation, and the meta-paths that it makes possible."""
        self._name(relation)
        self._matched.append([])
        relations = list(self.relations)
        if self._declared:
            new = declared_paths(relations, self.paths, self._declared)
        else:
            new = derived_paths(relations, self.paths)
        self.paths += new
        self._extend_matched(0 if new else len(relations) - 1)

    def matched_paths(self, relation: int) -> list[Path]:
        """Those whose instances are counted between a source and each candidate."""
        return self._matched[relation]

    def spelled(self, path: Path) -> list[str]:
        """A meta-path as it would be declared."""
        relations = list(self.relations)
        return [BACKWARDS * (channel % 2) + relations[channel // 2].name for channel in path]

    def path_names(self) -> list[tuple[str, ...]]:
        return [tuple(self.spelled(path)) for path in self.paths]

    def _declare(self, added: list[tuple[str, ...]]) -> None:
        """Take up paths that the stored schema was not given. Those that it has keep their ids."""
        self.paths += declared_paths(list(self.relations), self.paths, added)
        self._extend_matched(0)
        matched = {tuple(self.spelled(path)) for paths in self._matched for path in paths}
        for names in added:
            if names in self.path_names():
                if names not in matched:
                    log.info(_NOT_MATCHED, " > ".join(names), MATCHED_PATHS)
            elif len(self.paths) == MAX_METAPATHS:
                raise SettingsError(
                    f"graph.metapaths cannot gain {' > '.join(names)}, because the weights have "
                    f"room for {MAX_METAPATHS} meta-paths and all of it is taken; leave it out, or "
                    "declare the paths that you need in a new state"
                )

    def _extend_matched(self, first_relation: int) -> None:
        relations, paths = list(self.relations), self.paths
        if self._declared:
            named = zip(paths, self.path_names(), strict=True)
            paths = [path for path, names in named if names in self._declared]
        for relation, matched in enumerate(self._matched[first_relation:], first_relation):
            wanted = paths_to_match(relations, relation, paths, bool(self._declared))
            matched[:] = list(dict.fromkeys(matched + wanted))[:MATCHED_PATHS]

    def _name(self, relation: Relation) -> None:
        self.relations[relation] = len(self.relations)
        for name in relation.src_type, relation.dst_type:
            self.type_id(name)
