"""The settings that say how records become events, in the form in which readers use them."""

from typing import NamedTuple

import msgspec
import xxhash

from streamer.config import Settings
from streamer.edge_rules import (
    DEFAULT_RELATION,
    DEFAULT_TYPE,
    ERASURE_PARTS,
    EdgeRule,
    FieldOf,
    FieldPath,
    Keys,
    conditions,
    parse_paths,
)
from streamer.sources import debezium

_OWN_COLUMNS = EdgeRule(
    src="src",
    dst="dst",
    **{name: FieldOf(name) for name in ("src_type", "relation", "dst_type", "weight", "op")},  # type: ignore[arg-type]
)
Conditions = list[tuple[FieldPath, list[str]]]


class Rule(NamedTuple):
    declared: EdgeRule
    fields: dict[str, tuple[FieldPath, ...]]
    arrays: tuple[Keys, ...]
    where: Conditions
    unless: Conditions

    def for_erasures(self) -> "Rule":
        """Less all that concerns only an edge, such as an array of targets, which may be absent."""
        if self.declared.op == "erase":
            return self
        fields = {name: paths for name, paths in self.fields.items() if name in ERASURE_PARTS}
        arrays = max((path.arrays for paths in fields.values() for path in paths), key=len)
        where, unless = (
            [each for each in filters if len(each[0].arrays) <= len(arrays)]
            for filters in (self.where, self.unless)
        )
        return Rule(self.declared, fields, arrays, where, unless)


class Rulebook:
    def __init__(self, settings: Settings, *, is_for_nodes: bool = False) -> None:
        """`is_for_nodes` is for a file of node records, to which the events' shape is nothing."""
        if is_for_nodes:
            headed = msgspec.structs.replace(settings.input, columns=())
            settings = Settings(input=headed, time=settings.time)
        self.is_for_nodes = is_for_nodes
        mapping = settings.mapping
        self.input, self.time_format = settings.input, settings.time.format
        self.max_ahead = settings.time.max_ahead
        self.is_mapped = bool(mapping.edges)
        self.rules = [
            Rule(
                rule,
                rule.fields(),
                rule.arrays(),
                list(conditions(rule.where)),
                list(conditions(rule.unless)),
            )
            for rule in mapping.edges or [_OWN_COLUMNS]
        ]
        # By the index of each rule that can erase.
        self.erasing = {
            index: rule.for_erasures()
            for index, rule in enumerate(self.rules)
            if rule.declared.op not in ("add", "remove")
        }
        # What a blank stands for. In a mapping it is a missing field, which skips its edge.
        self.defaults = (
            {}
            if self.is_mapped
            else {"src_type": DEFAULT_TYPE, "relation": DEFAULT_RELATION, "dst_type": DEFAULT_TYPE}
        )
        self.is_time_declared = bool(mapping.timestamp)
        self.timestamp = parse_paths(mapping.timestamp or "timestamp")
        # In someone's own records, `event_id` may well be a concert's.
        self.event_id = parse_paths(mapping.event_id or (() if self.is_mapped else "event_id"))
        self.weights = {
            name: each.weight for name, each in settings.relations.items() if each.weight != 1
        }
        paths = [path for rule in self.rules for path in rule.declared.paths()]
        paths = [*self.timestamp, *paths, *self.event_id]
        # Those that the user wrote, and so may have mistyped.
        self.declared_paths = (
            *parse_paths(mapping.timestamp),
            *(path for rule in mapping.edges for path in rule.paths()),
            *parse_paths(mapping.event_id),
        )
        reads_op = any(path.text.lower() == "op" for path in paths)
        self.unread_op = () if reads_op else parse_paths("op")
        # Rules for edges that ask for the kind of a change deal with flattened rows themselves.
        self.reads_flattened = all(
            path.text not in debezium.KIND_FIELDS
            for rule in mapping.edges
            for path in (() if rule.op == "erase" else rule.paths())
        )
        columns = [name for path in (*paths, *self.unread_op) for name in columns_of(path)]
        columns += debezium.FLATTENED_FIELDS if self.reads_flattened else ()
        columns += () if self.is_mapped else (debezium.ROW_FIELD,)
        self.columns = tuple(dict.fromkeys(columns))
        # Of all that decides which records give events, and at which times.
        decisive = msgspec.json.encode([mapping, self.input, self.time_format], order="sorted")
        self.digest = xxhash.xxh3_64_hexdigest(decisive)


def columns_of(path: FieldPath) -> tuple[str, str]:
    """Where `user.id` may start: in `user`, or in a flattened column of its whole name."""
    keys = path.arrays[0] if path.arrays else path.keys
    return keys[0], ".".join(keys)


DEFAULT_RULES = Rulebook(Settings())
