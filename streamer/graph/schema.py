"""The types, relations and meta-paths seen so far. Only `drop` changes an id."""

import logging
from collections.abc import Collection, Mapping, Sequence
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

UNKNOWN = DROPPED = -1
_NOT_MATCHED = (
    "The meta-path %s is left to the walkers. To be matched too, it needs two or three hops "
    "between the types of a relation that has fewer than %d matched paths"
)
_SEPARATOR = pa.scalar("\0", pa.large_string())  # no name holds it


class Relation(NamedTuple):
    src_type: str
    name: str
    dst_type: str


class Renumbering(NamedTuple):
    """By old id, the new one or DROPPED."""

    relations: Array
    paths: Array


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
        # Types that have lost their relations and nodes. Ids stand in the keys of spilled nodes,
        # so the later types cannot close up; new ones take these places instead.
        self.unused_types: list[str] = []
        self.relations: dict[Relation, int] = {}
        self.paths: list[Path] = []
        # By relation. A path keeps its place, because the weights know its counts by that.
        self._matched: list[list[Path]] = []
        if stored:
            for name in stored["types"]:
                self.type_id(name)
            for relation in stored["relations"]:
                self._name(Relation(*relation))
            self.unused_types = list(stored.get("unused_types", ()))
            self.paths = [tuple(path) for path in stored["paths"]]
            self._matched = [list(map(tuple, paths)) for paths in stored["matched"]]
            before = set(map(tuple, stored["declared"]))
            if added := [names for names in self._declared if names not in before]:
                self._declare(added)

    def to_json(self) -> dict[str, Any]:
        return {
            "types": list(self.types),
            "unused_types": self.unused_types,
            "relations": list(self.relations),
            "paths": self.paths,
            "matched": self._matched,
            "declared": self._declared,
        }

    def type_id(self, name: str) -> int:
        """A new type gets that of an unused one, or else the next."""
        if name in self.unused_types:
            self.unused_types.remove(name)
        elif self.unused_types and name not in self.types:
            old = self.unused_types.pop(0)
            self.types = {name if each == old else each: at for each, at in self.types.items()}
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

    def drop(
        self, dropped: Collection[Relation], needed_types: Collection[str]
    ) -> tuple[Renumbering, list[str]]:
        """Take out relations, the paths through them, and the types that are then not needed.

        The other relations and paths close up, in order. Returns their new ids, and those types.
        """
        old_relations, old_paths, old_matched = list(self.relations), self.paths, self._matched
        kept = [each for each in old_relations if each not in dropped]
        self.relations = {each: number for number, each in enumerate(kept)}
        ids = [self.relations.get(each, DROPPED) for each in old_relations]

        def moved(paths: list[Path]) -> dict[Path, Path]:
            return {
                path: tuple(2 * ids[channel // 2] + channel % 2 for channel in path)
                for path in paths
                if all(ids[channel // 2] != DROPPED for channel in path)
            }

        surviving = moved(old_paths)
        self.paths = list(surviving.values())
        self._matched = [
            list(moved(paths).values())
            for paths, number in zip(old_matched, ids, strict=True)
            if number != DROPPED
        ]
        path_ids = [
            self.paths.index(surviving[p]) if p in surviving else DROPPED for p in old_paths
        ]
        self._add_missing_paths()
        new_ids = Renumbering(np.array(ids, np.int64), np.array(path_ids, np.int64))
        return new_ids, self._drop_types(needed_types)

    def matched_paths(self, relation: int) -> list[Path]:
        """Those whose instances are counted between a source and each candidate."""
        return self._matched[relation]

    def spelled(self, path: Path) -> list[str]:
        """A meta-path as it would be declared."""
        relations = list(self.relations)
        return [BACKWARDS * (channel % 2) + relations[channel // 2].name for channel in path]

    def path_names(self) -> list[tuple[str, ...]]:
        return [tuple(self.spelled(path)) for path in self.paths]

    def _add_missing_paths(self) -> None:
        """Those that the relations would have had, if others had not taken the room."""
        fresh = Schema(self._declared, None)
        for relation in self.relations:
            fresh.add(relation)
        self.paths = list(dict.fromkeys(self.paths + fresh.paths))[:MAX_METAPATHS]
        self._extend_matched(0)

    def _drop_types(self, needed: Collection[str]) -> list[str]:
        named = {*needed, *(end for src, _, dst in self.relations for end in (src, dst))}
        unused = [name for name in self.types if name not in named]
        count = 1 + max((self.types[name] for name in named), default=-1)
        self.types = dict(list(self.types.items())[:count])
        self.unused_types = [name for name in unused if name in self.types]
        return unused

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
