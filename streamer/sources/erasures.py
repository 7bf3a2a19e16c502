"""The nodes that records ask to erase. A record that asks, but names none, is rejected."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.edge_rules import DEFAULT_RELATION, FieldPath, Keys
from streamer.errors import SettingsError
from streamer.events import EventBatch
from streamer.sources.cells import TEXT, Flaws, flawed
from streamer.sources.debezium import KIND_FIELDS, OP_FIELD, is_about_origin
from streamer.sources.fields import Fields
from streamer.sources.rulebook import Rule, Rulebook
from streamer.sources.scopes import TOO_MANY_EDGES
from streamer.sources.values import repeated

NO_NODE = "the erasure names no node: its id or type is missing, empty or a placeholder"
NO_RULE = f"{NO_NODE}, or no rule applies to it"


class Erasures(NamedTuple):
    events: EventBatch  # each with its record's row as its place
    reasons: Flaws  # by record
    by_rule: list[int]


def erasures_of(types: pa.Array, ids: pa.Array, place: NDArray[np.int64]) -> EventBatch:
    """The columns that only an edge has are filled in, as a batch holds no empty text."""
    count = len(ids)
    return EventBatch(
        time=np.zeros(count, np.int64),
        src_type=types,
        src=ids,
        relation=repeated(DEFAULT_RELATION, count),
        dst_type=types,
        dst=ids,
        weight=np.ones(count, np.float32),
        place=place,
        is_removal=np.ones(count, np.bool_),
        is_single=np.zeros(count, np.bool_),
        is_erasure=np.ones(count, np.bool_),
        starts_record=np.ones(count, np.bool_),
        event_id=repeated(None, count),
        row_key=np.zeros(count, np.int64),
    )


def map_erasures(
    root: Fields, records: NDArray[np.bool_], book: Rulebook, *, are_old_rows: bool
) -> Erasures | None:
    """None if no rule can erase any of the chosen `records`.

    Of a database row as it was before a change, only a rule that asks for that kind of change
    erases anything. Otherwise deleting an old request would erase its node again.
    """
    is_asked = np.zeros(len(records), np.bool_)
    parts: list[EventBatch] = []
    reasons: Flaws = {}
    by_rule = [0] * len(book.rules)
    for index, rule in book.erasing.items():
        if are_old_rows and all(path.text not in KIND_FIELDS for path, _ in rule.where):
            continue
        asking = _asking(root, rule)
        if "op" in rule.fields and not len(asking):
            continue
        is_asked[asking] = True
        named, flaws = _named(root, records, rule, book)
        if len(named):
            _require_a_kind_of_change(index, rule)
        parts.append(named)
        reasons, by_rule[index] = flaws | reasons, len(named)
    if not parts:
        return None
    events = _each_once(EventBatch.joined(parts))
    is_asked[events.place] = False
    unanswered = flawed(is_asked & records, NO_RULE if book.is_mapped else NO_NODE)
    return Erasures(events, unanswered | reasons, by_rule)


def _require_a_kind_of_change(index: int, rule: Rule) -> None:
    """A rule that names only a table may be meant for its deletes, and would erase every row."""
    filters = [path for path, _ in (*rule.where, *rule.unless)]
    if "op" not in rule.fields and filters and all(map(is_about_origin, filters)):
        raise SettingsError(
            f"rule {index + 1} of mapping.edges would erase a node for each row that is inserted. "
            f'To its `where`, add {OP_FIELD} = "d" to erase when a row is deleted, or '
            f'{OP_FIELD} = ["c", "r"] if each row is a request to erase'
        )


def _asking(root: Fields, rule: Rule) -> NDArray[np.int64]:
    """The records that say that they erase. With no `where`, only naming a node says so."""
    if paths := rule.fields.get("op"):
        fields = root.within(_innermost(paths))
        ops = fields.ops(paths)
        return fields.scope.record[ops.is_erasure if ops else slice(0)]
    if not rule.where:
        return root.scope.record[:0]
    fields = root.within(_innermost(path for path, _ in (*rule.where, *rule.unless)))
    return fields.scope.record[fields.pass_filters(rule)]


def _innermost(paths: Iterable[FieldPath]) -> tuple[Keys, ...]:
    return max((path.arrays for path in paths), key=len)


def _named(
    root: Fields, records: NDArray[np.bool_], rule: Rule, book: Rulebook
) -> tuple[EventBatch, Flaws]:
    fields = root.within(rule.arrays)
    scope = fields.scope
    chosen = records[scope.record] & fields.pass_filters(rule)
    if ops := fields.ops(rule.fields.get("op", ())):
        chosen &= ops.is_erasure
    (types, type_flaws), (ids, id_flaws) = (
        _text(fields, rule, name, book) for name in ("src_type", "src")
    )
    flaws = type_flaws | id_flaws
    reasons = {int(scope.record[row]): why for row, why in flaws.items() if chosen[row]}
    crowded = np.intersect1d(scope.crowded, _asking(root, rule)) if rule.where else scope.crowded
    reasons |= dict.fromkeys(crowded[records[crowded]].tolist(), TOO_MANY_EDGES)
    rows = np.flatnonzero(chosen & np.asarray(pc.and_(types.is_valid(), ids.is_valid())))
    return erasures_of(types.take(rows), ids.take(rows), scope.record[rows]), reasons


def _text(fields: Fields, rule: Rule, name: str, book: Rulebook) -> tuple[pa.Array, Flaws]:
    """Null where it is blank, and has no default."""
    if name not in rule.fields:
        return repeated(getattr(rule.declared, name), len(fields.scope)), {}
    default = book.defaults.get(name)
    if (names := fields.names(rule.fields[name], are_ids=name == "src")) is None:
        return repeated(default, len(fields.scope)), {}
    text, is_blank, flaws = names
    return text if is_blank is None else pc.if_else(is_blank, pa.scalar(default, TEXT), text), flaws


def _each_once(events: EventBatch) -> EventBatch:
    """Several rules may name one node of a record."""
    firsts: dict[tuple[object, ...], int] = {}
    columns = events.place, events.src_type, events.src
    for row, key in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        firsts.setdefault(key, row)
    return events[np.fromiter(firsts.values(), np.int64)]
