"""Applies the mapping to a database's changes: to each row as it was, and as it is."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from streamer.edge_rules import FieldPath, parse_paths
from streamer.events import MAX_TICKS, EventBatch
from streamer.sources import debezium
from streamer.sources.cells import Flaws, as_floats, as_text, filled, flawed
from streamer.sources.columns import plain_name
from streamer.sources.fields import Fields, Paths
from streamer.sources.mapping import Mapped, map_edges
from streamer.sources.records import Records
from streamer.sources.row_keys import CHANGED, INSERTED, MAX_KEY, SHOWN, SNAPSHOT, row_keys
from streamer.sources.rulebook import Rulebook, columns_of
from streamer.sources.scopes import Scope
from streamer.sources.stamps import DATE, NUMBER, read_stamps
from streamer.sources.values import is_among

_ROW_KEY = parse_paths(debezium.ROW_FIELD)
# In place of the op, for a flattened row that has only `__deleted`.
_MARKS = {"true": "deleted", "false": "kept"}
_NO_KIND = -1


def with_flattened_rows(records: Records, book: Rulebook) -> Records:
    """Takes the rows that `ExtractNewRecordState` has marked for the changes that they are."""
    columns, count = records.columns, len(records)
    if not book.reads_flattened or columns.keys().isdisjoint(debezium.KIND_FIELDS):
        return records
    changes = records.changes or debezium.Changes.of_inserts([{}] * count)
    ops, deleted = (
        as_text(columns.get(name, [None] * count))[0].to_pylist() for name in debezium.KIND_FIELDS
    )
    is_flat = np.zeros(count, np.bool_)
    for row, (op, mark) in enumerate(zip(ops, deleted, strict=True)):
        op = op if op in ("c", "r", "u", "d") else _MARKS.get(str(mark).lower())
        if op and row not in changes.envelopes:
            changes.ops[row], is_flat[row] = op, True
            changes.removes[row] = op in ("d", "deleted")
            changes.adds[row] = not changes.removes[row]
    if not is_flat.any():
        return records
    for name in filter(columns.__contains__, debezium.TIME_FIELDS):
        moments = as_floats(as_text(columns[name])[0])
        is_known = is_flat & (moments > 0) & (moments < MAX_TICKS)
        changes.milliseconds[is_known] = moments[is_known]
    before = {
        name: filled(records.before[name], is_flat, cells) if name in records.before else cells
        for name, cells in columns.items()
    }
    return replace(records, changes=changes, before={**records.before, **before})


def map_records(records: Records, fields: Fields, book: Rulebook) -> Mapped:
    if (changes := records.changes) is None:
        mapped = map_edges(fields, np.ones(len(records), np.bool_), book)
        return _with_sent_keys(mapped, fields)
    old_rows = fields.of(Scope(records.before, len(records)))
    after = _with_sent_keys(map_edges(fields, changes.adds, book), fields)
    before = map_edges(old_rows, changes.removes, book, are_old_rows=True)
    edges = debezium.net_edges(
        _with_keys(before.edges, old_rows, changes, book),
        _with_keys(after.edges, fields, changes, book),
    )
    return Mapped(
        edges,
        _partial_rows(old_rows, before.edges, changes, book) | before.reasons | after.reasons,
        np.where(changes.adds, after.skipped, before.skipped),
        np.add(before.edges_by_rule, after.edges_by_rule).tolist(),
    )


def _with_sent_keys(mapped: Mapped, fields: Fields) -> Mapped:
    """Those that `streamer produce` has put in plain records."""
    if (cells := fields.cells(_ROW_KEY)) is None:
        return mapped
    edges = mapped.edges
    numbers = as_floats(as_text(cells)[0])[edges.place]
    keys = np.where((numbers > 0) & (numbers <= MAX_KEY) & ~edges.is_erasure, numbers, 0)
    is_single = edges.is_removal & (keys > 0)
    return mapped._replace(edges=edges.replaced(row_key=keys.astype(np.int64), is_single=is_single))


def _in_row(paths: Paths) -> Paths:
    """Less those that belong to the change, such as `__source.ts_ms`."""
    return tuple(path for path in paths if not path.text.startswith("__"))


def _with_keys(
    edges: EventBatch, fields: Fields, changes: debezium.Changes, book: Rulebook
) -> EventBatch:
    """The rows of one edge are told apart by their `event_id`, or else by their own time."""
    count = len(fields.scope)
    ids, _ = fields.event_ids(_in_row(book.event_id))
    times = fields.cells(_in_row(book.timestamp))
    keys, dates = (
        [None] * count if cells is None else as_text(cells)[0].to_pylist() for cells in (ids, times)
    )
    kinds = np.full(count, _NO_KIND)
    for row in changes.ops:
        kinds[row] = _kind(changes, row, keys[row], dates[row])
    # A row may give one edge twice, as an array may hold one value twice.
    names, copies = [], Counter[Any]()
    columns = edges.place, edges.src_type, edges.src, edges.relation, edges.dst_type, edges.dst
    for edge in zip(*(each.tolist() for each in columns), strict=True):
        copies[edge] += 1
        names.append(f"{keys[edge[0]] or dates[edge[0]] or ''}/{copies[edge]}")
    kinds = kinds[edges.place]
    own = row_keys(names, changes.milliseconds[edges.place], kinds)
    is_of_row = (kinds != _NO_KIND) & ~edges.is_removal
    return edges.replaced(row_key=np.where(is_of_row, own, edges.row_key))


def _kind(changes: debezium.Changes, row: int, key: str | None, date: str | None) -> int:
    op, is_flat = changes.ops[row], row not in changes.envelopes
    if op in _MARKS.values() and not (key or date):
        return _NO_KIND  # Nothing tells an update from another row, so a delete must take all.
    if op == "r":
        return SHOWN if key or changes.milliseconds[row] < 0 else SNAPSHOT
    if op == "c":  # A flattened one has no id by which it would be a repeat.
        return SHOWN if is_flat and key else INSERTED
    return SHOWN if is_flat and changes.adds[row] else CHANGED


def _partial_rows(
    old_rows: Fields, edges: EventBatch, changes: debezium.Changes, book: Rulebook
) -> Flaws:
    """The deletes that seem to hold only their row's key, with nulls or zeros for the rest.

    A null id may also be true of the row. A row that has its own time is therefore taken as whole.
    """
    if not (is_doubted := changes.removes & ~changes.adds).any():
        return {}
    is_partial = np.zeros_like(is_doubted)
    if (times := old_rows.cells(_in_row(book.timestamp))) is not None:
        stamps, _ = read_stamps(times, book.time_format)
        has_time = np.isin(stamps.form, (NUMBER, DATE))
        is_partial[edges.place[is_among(edges.src, ("0",)) | is_among(edges.dst, ("0",))]] = True
        is_partial &= is_doubted & has_time & (stamps.whole == 0)
        is_partial[edges.place[edges.is_erasure]] = False
        is_doubted &= ~has_time | (stamps.whole == 0)
    is_doubted[edges.place] = False
    for rule in book.rules if is_doubted.any() else ():
        if rule.declared.op in ("remove", "erase"):
            continue
        origin = [each for each in rule.where if not _in_row(each[:1])]
        ends = [_columns_of(rule.fields[end]) for end in ("src", "dst")]
        names = {plain_name(path.text) for paths in ends for path in paths}
        lacks_an_id = np.zeros_like(is_doubted)
        for ids in (old_rows.names(paths, are_ids=False) for paths in ends):
            if ids is None:
                lacks_an_id[:] = True
            elif ids.is_blank is not None:
                lacks_an_id |= ids.is_blank
        for row in np.flatnonzero(is_doubted & lacks_an_id & old_rows.match(origin)).tolist():
            own = [plain_name(name) for name in changes.before[row] if str(name)[:2] != "__"]
            # Several columns, and none of the rule's, are those of another table.
            is_partial[row] |= bool(origin) or len(own) <= 1 or not names.isdisjoint(own)
    return flawed(is_partial, debezium.NO_OLD_ROW)


def _columns_of(paths: Paths) -> Paths:
    """The whole columns in which they start. An empty array there is no missing value."""
    return tuple(FieldPath(name, (), (name,)) for path in paths for name in columns_of(path))
