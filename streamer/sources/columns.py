"""Which of an input's columns, or of a record's keys, are those that the rules name."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from streamer.edge_rules import FieldPath
from streamer.errors import InputError
from streamer.sources.rulebook import Rule, Rulebook, columns_of
from streamer.sources.showing import shown

_TIME_NAMES = ("time", "ts", "t", "datetime", "date", "event_time", "time_stamp", "created_at")
# Only as pairs, since a lone `source` is more often a channel than a node.
_END_NAMES = (
    ("source", "target"),
    ("source", "destination"),
    ("source", "dest"),
    ("src", "dest"),
    ("from", "to"),
    ("src_id", "dst_id"),
    ("source_id", "target_id"),
    ("from_id", "to_id"),
)
_TYPE_NAMES = {
    "src_type": ("source_type", "from_type"),
    "dst_type": ("target_type", "destination_type", "dest_type", "to_type"),
}
COMMON_NAMES = frozenset(_TIME_NAMES).union(*_END_NAMES, *_TYPE_NAMES.values())
NODE_COLUMNS = ("type", "id", "features", "label", "timestamp")
NOT_A_NODE = "a node record needs one id, and features or a label"


class ColumnsError(Exception):
    """Columns are missing or ambiguous. The caller knows of which input."""


def plain_name(name: object) -> str:
    """Case and spaces in a column's name do not matter."""
    return "_".join(str(name).lower().split())


def match_columns(names: Sequence[object], book: Rulebook) -> dict[str, int]:
    """Where each of `book.columns` that is there stands among `names`."""
    plain = [plain_name(name) for name in names]
    renamed = _common_names(set(plain), book)
    found = {}
    for wanted in book.columns:
        spelling = renamed.get(wanted) or plain_name(wanted)
        places = [index for index, name in enumerate(plain) if name == spelling]
        if len(places) > 1 and book.is_mapped:
            places = [index for index in places if names[index] == wanted] or places
        if len(places) > 1:
            raise ColumnsError(f"more than one column is named {shown(spelling, 60)}; keep one")
        if places:
            found[wanted] = places[0]
    return found


def missing_columns(found: Iterable[str], book: Rulebook, *, needs_time: bool = True) -> list[str]:
    """Nothing if at least one rule has its ids. One that may erase needs no `dst`."""
    present = set(found)

    def lacking(*fields: Sequence[FieldPath]) -> list[str]:
        return [
            paths[0].text
            for paths in fields
            if all(present.isdisjoint(columns_of(path)) for path in paths)
        ]

    def lacking_ids(rule: Rule) -> list[str]:
        fields = rule.fields
        may_erase = "dst" not in fields or ("op" in fields and not lacking(fields["op"]))
        return lacking(fields["src"]) + ([] if may_erase else lacking(fields["dst"]))

    ids = min(map(lacking_ids, book.rules), key=len)
    return (lacking(book.timestamp) if needs_time else []) + ids


def missing_field(name: str) -> str:
    return f"{name} is missing; to read other fields, set mapping.edges"


def names_a_node(names: Iterable[object]) -> bool:
    plain = set(map(plain_name, names))
    return "id" in plain and ("features" in plain or "label" in plain)


def node_columns(names: Sequence[object], book: Rulebook) -> dict[str, int]:
    """Where a node record's columns stand; nothing if a record with these names cannot be one."""
    if not names_a_node(names):
        return {}
    plain = [plain_name(name) for name in names]
    found = {name: index for index, name in enumerate(plain) if name in NODE_COLUMNS}
    if len(found) < sum(name in NODE_COLUMNS for name in plain):
        return {}
    # In someone's own records, `id` and `label` may well be an event's.
    if book.is_mapped and (
        "timestamp" in found
        or len(found) < len(names)
        or not missing_columns(found, book, needs_time=False)
    ):
        return {}
    others = set(plain) - {*NODE_COLUMNS, "event_id"}
    return {} if others and not book.is_for_nodes and not _names_an_end(others) else found


def _names_an_end(plain: set[str]) -> bool:
    return not plain.isdisjoint(("src", "dst")) or any(map(plain.issuperset, _END_NAMES))


def holds_only_nodes(names: Sequence[object], book: Rulebook) -> bool:
    """Whether a record with these names can be a node record, and cannot be an event."""
    return bool(node_columns(names, book)) and not _names_an_end(set(map(plain_name, names)))


def find_columns(
    names: Sequence[object], book: Rulebook, source: str, *, needs_time: bool = True
) -> dict[str, int]:
    """The columns of a whole input, which fails if it can give neither an edge nor a node."""
    return dict(_found_columns(tuple(map(str, names)), book, source, needs_time))


@lru_cache(maxsize=16)
def _found_columns(
    names: tuple[str, ...], book: Rulebook, source: str, needs_time: bool
) -> dict[str, int]:
    """A caller with many small tables has the same few headers."""
    if holds_only_nodes(names, book):
        return node_columns(names, book)
    try:
        found = match_columns(names, book)
    except ColumnsError as error:
        raise InputError(f"{source}: {error}") from None
    if missing := missing_columns(found, book, needs_time=needs_time):
        present = f"the columns found are {shown([plain_name(name) for name in names], 200)}"
        if book.is_for_nodes:
            raise InputError(f"{source}: {NOT_A_NODE}; {present}. Name them so in a header")
        raise InputError(
            f"{source}: there is no column {' or '.join(missing)}; {present}. Rename them, or "
            "say which to use in mapping.timestamp and mapping.edges"
        )
    return found | node_columns(names, book)


def _common_names(present: set[str], book: Rulebook) -> dict[str, str]:
    renamed: dict[str, str] = {}
    if not book.is_time_declared and "timestamp" not in present:
        times = [name for name in _TIME_NAMES if name in present]
        if len(times) > 1:
            raise ColumnsError(
                f"both {times[0]} and {times[1]} could be the time; set mapping.timestamp"
            )
        if times:
            renamed["timestamp"] = times[0]
    if not book.is_mapped and not present >= {"src", "dst"}:
        pairs = [pair for pair in _END_NAMES if present.issuperset(pair)]
        if len(pairs) > 1:
            first, second = map("/".join, pairs[:2])
            raise ColumnsError(f"both {first} and {second} could be the ids; set mapping.edges")
        if pairs and "dst" not in present and ("src" not in present or "src" in pairs[0]):
            renamed["src"], renamed["dst"] = pairs[0]
            for column, spellings in _TYPE_NAMES.items():
                renamed[column] = next((n for n in (column, *spellings) if n in present), column)
    return renamed
