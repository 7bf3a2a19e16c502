"""Follows field paths through nested records, a whole column at a time."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.edge_rules import FieldPath, Keys
from streamer.sources.cells import Cells, NotJson, as_list, cell, filled, is_list, taken
from streamer.sources.json_format import decode_each
from streamer.sources.records import Columns

MAX_EDGES = 10_000
# A value from outside an array is copied to each element, so a small record could fill the memory.
MAX_COPIED_BYTES = 2**22
TOO_MANY_EDGES = (
    f"the record gives more than {MAX_EDGES:,} edges, "
    f"or repeats one value in them for more than {MAX_COPIED_BYTES:,} bytes"
)
_HARMLESS_COPIES = 64
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_BRACKETS = ("[]", "{}", b"[]", b"{}")


class Scope:
    """Rows that rules apply to: here the records, and in subclasses the elements of arrays."""

    depth = 0

    def __init__(self, columns: Columns, count: int) -> None:
        self.record = np.arange(count)  # of each row
        self.crowded = np.empty(0, np.int64)  # the records that pass a limit
        self._columns = columns
        self._inner: dict[Keys, Scope] = {}

    def __len__(self) -> int:
        return len(self.record)

    def within(self, arrays: Sequence[Keys]) -> "Scope":
        if not arrays:
            return self
        if arrays[0] not in self._inner:
            self._inner[arrays[0]] = _Elements(self, self._own(arrays[0]))
        return self._inner[arrays[0]].within(arrays[1:])

    def cells(self, path: FieldPath) -> "Cells | None":
        """A value for each row, or None if no row can have one."""
        return self._own(path.keys)

    def holds(self, path: FieldPath) -> bool:
        """Whether any record has a value there."""
        cells = self.within(path.arrays).cells(path)
        if isinstance(cells, list):
            return any(each is not None for each in cells)
        return cells is not None and cells.null_count < len(cells)

    def _own(self, keys: Keys) -> "Cells | None":
        if len(keys) == 1:
            return self._columns.get(keys[0])
        nested = _descend(self._columns.get(keys[0]), keys[1:])
        flattened = self._columns.get(".".join(keys))
        if nested is None or flattened is None:
            return flattened if nested is None else nested
        return filled(nested, np.array([each is None for each in as_list(nested)]), flattened)


class _Elements(Scope):
    def __init__(self, outer: Scope, arrays: "Cells | None") -> None:
        self.depth, self._outer, self._inner = outer.depth + 1, outer, {}
        self._arrays: Cells = [None] * len(outer) if arrays is None else arrays
        if isinstance(self._arrays, list) or not is_list(self._arrays.type):
            self._arrays = [
                each if type(each) is list else _elements_of(each) for each in as_list(self._arrays)
            ]
            lengths = np.fromiter(map(len, self._arrays), np.int64, len(outer))
        else:
            lengths = pc.list_value_length(self._arrays).fill_null(0).to_numpy()
        per_record = np.bincount(outer.record, lengths)
        self._copies = per_record[outer.record]
        crowded = np.flatnonzero(per_record > MAX_EDGES)
        self.crowded = np.union1d(outer.crowded, crowded)
        rows = np.arange(len(outer))
        if len(crowded):
            rows = rows[~np.isin(outer.record, crowded)]
            self._arrays = taken(self._arrays, rows)
        self._outer_rows: NDArray[np.int64] = rows.repeat(lengths[rows])
        self.record = outer.record[self._outer_rows]

    def cells(self, path: FieldPath) -> "Cells | None":
        if len(path.arrays) == self.depth:
            return self._own(path.keys)
        outer = self._outer.cells(path)
        self.crowded = np.union1d(self.crowded, self._outer.crowded)
        return None if outer is None else taken(self._fit_to_copy(outer), self._outer_rows)

    def _fit_to_copy(self, cells: Cells) -> Cells:
        """Drops the values that are too large for it, and notes their records as crowded."""
        if not len(rows := np.flatnonzero(self._copies > _HARMLESS_COPIES)):
            return cells
        values = {row: cell(cells, row) for row in rows.tolist()}
        too_large = np.zeros(len(cells), np.bool_)
        too_large[rows] = self._copies[rows] * [*map(_size, values.values())] > MAX_COPIED_BYTES
        self.crowded = np.union1d(self.crowded, self._outer.record[too_large])
        if not isinstance(cells, list):
            return cells.take(pa.array(np.arange(len(cells)), mask=too_large))
        cells = list(filled(cells, too_large, [None] * len(cells)))
        for row, value in values.items():
            if isinstance(value, dict | list):  # It is a flaw, to be shown for every copy.
                cells[row] = ["..."]
        return cells

    def _own(self, keys: Keys) -> "Cells | None":
        return _descend(self._values, keys)

    @cached_property
    def _values(self) -> Cells:
        if isinstance(self._arrays, list):
            return list(chain.from_iterable(self._arrays))
        return pc.list_flatten(self._arrays)


def _size(value: Any) -> int:
    if isinstance(value, int):
        return value.bit_length() // 3
    return len(value) if isinstance(value, str | bytes) else 0


def _elements_of(value: Any) -> Sequence[Any]:
    """A lone value counts as an array of one."""
    value = _opened(value)
    if isinstance(value, np.ndarray):
        return list(np.atleast_1d(value))
    if isinstance(value, list | tuple):
        return value
    # `{}` is also PostgreSQL's empty array.
    return () if value is None or (isinstance(value, dict) and not value) else (value,)


def _opened(value: Any) -> Any:
    """Databases and CSV hold nested values as JSON text."""
    if type(value) not in (str, bytes) or value[:1] + value[-1:] not in _BRACKETS:
        return value
    text = value.encode(errors="replace") if isinstance(value, str) else value
    [decoded], is_broken = decode_each([text])
    return NotJson(text.decode(errors="replace")) if is_broken else decoded


def _member(value: Any, key: str) -> Any:
    if value is None:
        return None
    value = _opened(value)
    if isinstance(value, dict):
        return value.get(key)
    return value if isinstance(value, NotJson) else None


def _descend(cells: "Cells | None", keys: Keys) -> "Cells | None":
    for key in keys:
        if cells is None:
            break
        if isinstance(cells, list) or cells.type in _TEXT_TYPES:
            cells = [
                each.get(key) if isinstance(each, dict) else _member(each, key)
                for each in as_list(cells)
            ]
        elif pa.types.is_struct(cells.type) and cells.type.get_field_index(key) >= 0:
            cells = pc.struct_field(cells, [cells.type.get_field_index(key)])
        elif pa.types.is_map(cells.type) and cells.type.key_type in (
            pa.string(),
            pa.large_string(),
        ):
            cells = pc.map_lookup(cells, pa.scalar(key, cells.type.key_type), "first")
        else:
            cells = None
    return cells
