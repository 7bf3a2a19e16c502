"""Records as raw columns: what every format is decoded to, before any rule is applied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.events import Origin
from streamer.sources import debezium
from streamer.sources.cells import Cells, as_list, as_text, cell, taken
from streamer.sources.columns import (
    COMMON_NAMES,
    NODE_COLUMNS,
    NOT_A_NODE,
    ColumnsError,
    find_columns,
    holds_only_nodes,
    match_columns,
    missing_columns,
    missing_field,
    names_a_node,
    node_columns,
    plain_name,
)
from streamer.sources.rulebook import Rulebook
from streamer.sources.values import read_ops

Columns = Mapping[str, Cells]  # those of `Rulebook.columns` that the input has
Rows = NDArray[np.int64]
# Given some rows: those of them that have a node record's fields, and their values there.
NodeCells = Callable[[Rows], tuple[Rows, Columns]]
_NO_KEY = object()


@dataclass(frozen=True)
class Records:
    origin: Origin
    place: NDArray[np.int64]
    columns: Columns
    original: Callable[[int], object]  # the record in a row, to be shown
    undecoded: Mapping[int, str] = field(default_factory=dict)  # the reason, by row
    separator: str = ""  # of CSV, whose text may be a number that was written out
    # Unix milliseconds for the records that have no time of their own; negative for none.
    arrival: NDArray[np.int64] | None = None
    changes: debezium.Changes | None = None
    before: Columns = field(default_factory=dict)  # the rows before those changes
    node_cells: NodeCells | None = None

    def __len__(self) -> int:
        return len(self.place)


@dataclass(frozen=True)
class Block:
    """Consecutive records of a file or stream, with the content that identifies them."""

    records: Records
    content: pa.Array  # large binary: every line, or every row of a table, each with an ending
    last_line: NDArray[np.int64]  # for each record; a quoted field may span lines
    unterminated: bool = False  # the input ends here, in a line that a writer may yet complete


def from_table(
    source: str,
    place: NDArray[np.int64],
    names: Sequence[object],
    column: Callable[[int], Cells],
    book: Rulebook,
    *,
    needs_time: bool = True,
) -> Records:
    """Records from the columns with these `names`, which are asked for by index."""
    origin = f"{source} row"
    if debezium.may_hold_changes(set(names)):
        # Parquet gives its text as bytes.
        cells = [as_text(column(n))[0] if key == "op" else column(n) for n, key in enumerate(names)]
        values = zip(*map(as_list, cells), strict=True)
        return from_dicts(
            origin, place, [dict(zip(names, row, strict=True)) for row in values], book
        )
    found = find_columns(names, book, source, needs_time=needs_time)
    columns = {name: column(index) for name, index in found.items()}
    return Records(
        origin,
        place,
        columns,
        lambda row: {name: cell(each, row) for name, each in columns.items()},
        node_cells=partial(node_cells_in, columns) if node_columns(names, book) else None,
    )


def node_cells_in(columns: Columns, rows: Rows) -> tuple[Rows, Columns]:
    return rows, {name: taken(columns[name], rows) for name in NODE_COLUMNS if name in columns}


def from_dicts(
    origin: Origin,
    place: NDArray[np.int64],
    rows: Sequence[Any],
    book: Rulebook,
    original: Callable[[int], object] | None = None,
    undecoded: Mapping[int, str] | None = None,
) -> Records:
    """Records from decoded messages. A row that is not a mapping will be rejected."""
    original, reasons = original or rows.__getitem__, {}
    if set(map(type, rows)) != {dict}:
        reason = "the record is not an object with named fields"
        reasons = {row: reason for row, value in enumerate(rows) if not isinstance(value, Mapping)}
        rows = [{} if row in reasons else value for row, value in enumerate(rows)]
    reasons |= undecoded or {}
    keys = set().union(*rows)
    if not debezium.may_hold_changes(keys):
        columns, unnamed = _columns(rows, keys, book)
        node_cells = partial(_node_cells, rows, keys, book)
        return Records(origin, place, columns, original, unnamed | reasons, node_cells=node_cells)
    changes = debezium.unwrap(rows)
    keys = set().union(*changes.rows)
    columns, unnamed = _columns(changes.rows, keys, book)
    before, _ = _columns(changes.before, set().union(*changes.before), book)
    unnamed = {row: why for row, why in unnamed.items() if changes.rows[row] or changes.adds[row]}
    reasons = unnamed | changes.reasons | reasons
    return Records(
        origin,
        place,
        columns,
        original,
        reasons,
        changes=changes,
        before=before,
        node_cells=partial(_node_cells, changes.rows, keys, book),
    )


def from_keys(
    origin: Origin,
    place: NDArray[np.int64],
    by_key: Mapping[str, pa.Array],
    book: Rulebook,
    original: Callable[[int], object],
) -> Records | None:
    """From `json_columns`, as `from_dicts` would; None if it matters which have which keys."""
    keys = tuple(by_key)
    patchy = {key for key, cells in by_key.items() if cells.null_count}
    has_ends = book.is_mapped or {"src", "dst"} <= by_key.keys() - patchy
    if has_ends and _are_exact(frozenset(keys), book):
        spellings = {name: name for name in book.columns if name in by_key}
    else:
        spellings, fault = _match(keys, book)
        if fault or patchy:
            return None
    return Records(origin, place, {name: by_key[key] for name, key in spellings.items()}, original)


def _node_cells(
    records: Sequence[Any], keys: set[Any], book: Rulebook, rows: Rows
) -> tuple[Rows, Columns]:
    if not names_a_node(keys):
        return rows[:0], {}
    shapes = {row: tuple(records[row]) for row in rows.tolist()}
    spellings = {
        shape: {name: shape[index] for name, index in node_columns(shape, book).items()}
        for shape in set(shapes.values())
    }
    found = {row: spellings[shape] for row, shape in shapes.items() if spellings[shape]}
    return np.fromiter(found, np.int64), {
        name: [records[row].get(own.get(name, _NO_KEY)) for row, own in found.items()]
        for name in set().union(*spellings.values())
    }


def _columns(rows: Sequence[Any], keys: set[Any], book: Rulebook) -> tuple[Columns, dict[int, str]]:
    """Also the reason for each row whose keys are ambiguous or, with no mapping, are not ours."""
    if _are_exact(frozenset(keys), book) and (
        book.is_mapped or all("src" in row and "dst" in row for row in rows)
    ):
        return {name: [row.get(name) for row in rows] for name in book.columns if name in keys}, {}
    shapes = [tuple(row) for row in rows]
    matches = {shape: _match(shape, book) for shape in set(shapes)}
    spellings, faults = zip(*map(matches.__getitem__, shapes), strict=True) if rows else ((), ())
    columns = {
        name: [row.get(own.get(name, _NO_KEY)) for row, own in zip(rows, spellings, strict=True)]
        for name in set().union(*(own for own, _ in matches.values()))
    }
    reasons = {row: fault for row, fault in enumerate(faults) if fault}
    if reasons and not book.is_mapped and "op" in columns:
        for row in np.flatnonzero(read_ops(columns["op"]).is_erasure).tolist():
            if reasons.get(row) == missing_field("dst"):
                del reasons[row]
    return columns, reasons


def _are_exact(keys: frozenset[Any], book: Rulebook) -> bool:
    """Whether no key can stand for another."""
    others = keys.difference(book.columns)
    return not others or _spellings(book).isdisjoint(map(plain_name, others))


@lru_cache(maxsize=4)
def _spellings(book: Rulebook) -> frozenset[str]:
    takes_common_names = not (book.is_mapped and book.is_time_declared)
    return frozenset(map(plain_name, book.columns)).union(
        COMMON_NAMES if takes_common_names else ()
    )


def _match(keys: tuple[Any, ...], book: Rulebook) -> tuple[dict[str, Any], str | None]:
    if holds_only_nodes(keys, book):
        return {}, None
    try:
        found = match_columns(keys, book)
    except ColumnsError as error:
        return {}, str(error)
    of_an_edge = found.keys() - {"op"}  # Only its value can excuse a record from having `dst`.
    missing = [] if book.is_mapped else missing_columns(of_an_edge, book, needs_time=False)
    if missing and book.is_for_nodes:
        return {}, NOT_A_NODE
    fault = missing_field(missing[0]) if missing else None
    return {name: keys[index] for name, index in found.items()}, fault
