"""Records as raw columns: what every format is decoded to, before any rule is applied."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.errors import InputError
from streamer.sources.cells import Cells

REQUIRED = ("timestamp", "src", "dst")
COLUMNS = ("timestamp", "src_type", "src", "relation", "dst_type", "dst", "weight", "op")
MAX_SHOWN_CHARACTERS = 500

# Shown on a terminal, these would move the cursor or change colours.
_ESCAPED_CONTROLS = {code: repr(chr(code))[1:-1] for code in range(32) if chr(code) != "\t"}
_brief = reprlib.Repr()
_brief.maxdict = 20
_brief.maxstring = _brief.maxother = _brief.maxlong = 100


@dataclass(frozen=True)
class Records:
    origin: str  # with a place after it, names a record: "events.csv line"
    place: NDArray[np.int64]
    columns: Mapping[str, Cells]  # those of COLUMNS that the input has
    original: Callable[[int], object]  # the record in a row, to be shown if it is rejected
    undecoded: Mapping[int, str] = field(default_factory=dict)  # the reason, by row

    def __len__(self) -> int:
        return len(self.place)


@dataclass(frozen=True)
class Block:
    """Consecutive records of a file or stream, with the content that identifies them."""

    records: Records
    content: pa.Array  # large binary: every line, or every row of a table, each with an ending
    last_line: NDArray[np.int64]  # for each record; a quoted field may span lines
    unterminated: bool = False  # the input ends here, in a line that a writer may yet complete


def shown(value: object, limit: int = MAX_SHOWN_CHARACTERS) -> str:
    """Any value as text of bounded length that can be stored as UTF-8."""
    if isinstance(value, str):
        text = value[: limit + 1].encode(errors="backslashreplace").decode()
    elif isinstance(value, bytes):
        text = value[: 4 * limit].decode(errors="backslashreplace").removesuffix("\n")
    else:
        try:
            text = _brief.repr(value)
        except ValueError:  # Python refuses to print an integer of thousands of digits.
            text = "..."
    text = text.translate(_ESCAPED_CONTROLS)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def row_of(columns: Mapping[str, Cells], row: int) -> dict[str, Any]:
    return {name: cell(cells, row) for name, cells in columns.items()}


def cell(cells: Cells, row: int) -> object:
    if isinstance(cells, list):
        return cells[row]
    try:
        return cells[row].as_py()
    except (ValueError, OverflowError):  # Such as a date past the year 9999.
        return "?"


def plain_name(name: object) -> str:
    """Case and spaces in a column's name do not matter."""
    return str(name).strip().lower().replace(" ", "_")


def find_columns(
    names: Iterable[object], source: str, required: Sequence[str] = REQUIRED
) -> dict[str, int]:
    """Where each of the event's columns stands among `names`."""
    plain = [plain_name(name) for name in names]
    if missing := [name for name in required if name not in plain]:
        raise InputError(
            f"{source}: there is no column {' or '.join(missing)}; the columns found are "
            f"{shown(plain, 200)}. Name the columns {', '.join(required)}"
        )
    if repeated := [name for name in COLUMNS if plain.count(name) > 1]:
        raise InputError(f"{source}: more than one column is named {repeated[0]}; keep one")
    return {name: plain.index(name) for name in COLUMNS if name in plain}


def from_dicts(
    origin: str,
    place: NDArray[np.int64],
    rows: Sequence[Any],
    original: Callable[[int], object] | None = None,
    undecoded: Mapping[int, str] | None = None,
) -> Records:
    """Records from decoded messages. A row that is not a mapping will be rejected."""
    reasons: dict[int, str] = {}
    mappings = rows
    if set(map(type, rows)) != {dict}:
        reason = "the record is not an object with named fields"
        reasons = {row: reason for row, value in enumerate(rows) if not isinstance(value, Mapping)}
        mappings = [{} if row in reasons else value for row, value in enumerate(rows)]
    keys = set().union(*mappings)
    columns = {key: [row.get(key) for row in mappings] for key in COLUMNS if key in keys}
    for key in sorted(keys.difference(COLUMNS), key=str):
        if (name := plain_name(key)) in COLUMNS:
            earlier = columns.get(name, [None] * len(rows))
            columns[name] = [
                row.get(key) if value is None else value
                for value, row in zip(earlier, mappings, strict=True)
            ]
    return Records(
        origin, place, columns, original or rows.__getitem__, {**reasons, **(undecoded or {})}
    )
