"""Debezium's change events: the row after a change adds edges, and the row before removes them."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from streamer.edge_rules import FieldPath
from streamer.events import MAX_TICKS, EventBatch

# Under this name, rules see where a change comes from: `__source.table`.
SOURCE_FIELD = "__source"
# And under this, its kind. Debezium gives a flattened row the same field.
OP_FIELD = "__op"
DELETED_FIELD = "__deleted"
KIND_FIELDS = OP_FIELD, DELETED_FIELD
# When a flattened row changed. The database's own time is last, as it wins.
TIME_FIELDS = "__ts_ms", "__source_ts_ms"
FLATTENED_FIELDS = *KIND_FIELDS, *TIME_FIELDS
# Under this name, `streamer produce` sends an event's row key.
ROW_FIELD = "__row"
_WRAPPER = {"schema", "payload"}
_SIDES = {"c": ("after",), "r": ("after",), "u": ("before", "after"), "d": ("before",), "m": ()}
# Where a change stands in the log of PostgreSQL, MySQL, SQL Server or Oracle.
_LOG_POSITION = ("lsn", "file", "pos", "row", "change_lsn", "event_serial_no", "scn")
NO_OLD_ROW = (
    "the change does not hold the row as it was, so the edges to remove are unknown; "
    "in PostgreSQL, give the table REPLICA IDENTITY FULL"
)
_NO_ROW = {"before": NO_OLD_ROW, "after": "the change does not hold the new row as an object"}
_encode = msgspec.json.Encoder(enc_hook=repr).encode


@dataclass(frozen=True)
class Changes:
    """An entry for each record. One that is no change event counts as an insert."""

    rows: list[Any]  # after the change or, for a delete, before it
    before: list[Any]
    adds: NDArray[np.bool_]
    removes: NDArray[np.bool_]
    milliseconds: NDArray[np.int64]  # when the database changed; negative if unknown
    ops: dict[int, str]  # of those that are changes
    envelopes: dict[int, Any]  # of those that are not flattened
    reasons: dict[int, str]

    @classmethod
    def of_inserts(cls, rows: Sequence[Any]) -> Self:
        count = len(rows)
        adds, removes = np.ones(count, np.bool_), np.zeros(count, np.bool_)
        return cls(list(rows), [{}] * count, adds, removes, np.full(count, -1), {}, {}, {})

    def identity(self, row: int, key: str | None) -> str | None:
        """A row's key recurs in each of its changes, so only the very same change is a repeat.

        A change that comes twice must not count as two rows, so a place in the log is an id too.
        """
        moment = self.milliseconds[row].item()
        if (envelope := self.envelopes.get(row)) is None:
            if row not in self.ops:
                return key
            return f"{key}/{moment}" if key and self.removes[row] and moment >= 0 else None
        position = list(map(envelope["source"].get, _LOG_POSITION))
        if not key and (envelope["op"] == "r" or not any(position)):
            return None
        change = [envelope["op"], moment, envelope.get("before"), *position]
        try:
            text = _encode([*change, envelope.get("after")])
        except (TypeError, ValueError, RecursionError):  # Python's own values, such as odd keys.
            if not key:
                return None
            text = _encode(change[:2])
        return f"{key or ''}/{xxhash.xxh3_64_hexdigest(text)}"


def is_about_origin(path: FieldPath) -> bool:
    """Whether it tells where a change comes from, such as the table."""
    return path.text.startswith(SOURCE_FIELD) or path.text == "__table"


def may_hold_changes(keys: Set[Any]) -> bool:
    return keys >= _WRAPPER or _has_envelope_keys(keys)


def unwrap(records: Sequence[Any]) -> Changes:
    """Also takes off the `schema` and `payload` that Kafka Connect's JSON converter adds."""
    changes = Changes.of_inserts(records)
    for row, record in enumerate(records):
        if record.keys() == _WRAPPER and isinstance(record["payload"], Mapping | None):
            changes.adds[row] = record["payload"] is not None
            record = changes.rows[row] = record["payload"] or {}
        if _has_envelope_keys(record.keys()) and isinstance(record["source"], Mapping):
            _open(record, changes, row)
    return changes


def net_edges(before: EventBatch, after: EventBatch) -> EventBatch:
    """Removals of the edges that only `before` has, then those that only `after` has.

    Then the erasures of both. An edge's `place` tells its record.
    """
    erasures = [each[np.flatnonzero(each.is_erasure)] for each in (before, after)]
    before, after = (each[np.flatnonzero(~each.is_erasure)] for each in (before, after))
    old, new = _identities(before), _identities(after)
    gone = before[_beyond(old, Counter(new))]
    gone = gone[np.flatnonzero(~gone.is_removal)]
    removals = gone.replaced(is_removal=~gone.is_removal, is_single=gone.row_key != 0)
    return EventBatch.joined([removals, after[_beyond(new, Counter(old))], *erasures])


def _has_envelope_keys(keys: Set[Any]) -> bool:
    return "op" in keys and "source" in keys and ("before" in keys or "after" in keys)


def _open(envelope: Mapping[str, Any], changes: Changes, row: int) -> None:
    op, source = envelope["op"], envelope["source"]
    changes.rows[row], changes.adds[row] = {}, False
    sides = _SIDES.get(op) if isinstance(op, str) else None
    if sides is None:
        changes.reasons[row] = "the change is no insert, update or delete, so its edges are unknown"
        return
    for side in sides:
        if not isinstance(envelope.get(side), Mapping):
            changes.reasons[row] = _NO_ROW[side]
            return
        changes.rows[row] = {**envelope[side], SOURCE_FIELD: source, OP_FIELD: op}
        if side == "before":
            changes.before[row] = changes.rows[row]
    changes.adds[row], changes.removes[row] = "after" in sides, "before" in sides
    changes.ops[row], changes.envelopes[row] = op, envelope
    for moment in envelope.get("ts_ms"), source.get("ts_ms"):  # The database's own wins.
        if isinstance(moment, Integral) and 0 < int(moment) < MAX_TICKS:
            changes.milliseconds[row] = moment


def _identities(edges: EventBatch) -> list[tuple[Any, ...]]:
    columns = edges.src_type, edges.src, edges.relation, edges.dst_type, edges.dst
    marks = edges.place, edges.is_removal, edges.weight, edges.row_key
    return list(zip(*(each.tolist() for each in (*marks, *columns)), strict=True))


def _beyond(edges: list[tuple[Any, ...]], shared: Counter[Any]) -> NDArray[np.int64]:
    """The indices of `edges` that are left when the `shared` ones are used up."""
    left = []
    for index, edge in enumerate(edges):
        if shared[edge]:
            shared[edge] -= 1
        else:
            left.append(index)
    return np.array(left, np.int64)
