"""A column of any type, from Arrow or from Python, as text."""

from collections import defaultdict
from functools import lru_cache
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Cells = pa.Array | list[Any]
# What is wrong, by row. Each text follows the column's name and value in a reason.
type Flaws = dict[int, str]

TEXT = pa.large_string()
NESTED = "is nested, where one value is expected"
NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ARROW_TYPES = {str: TEXT, int: pa.int64(), float: pa.float64()}


class NotJson(str):
    """Text such as `{a,b}` or `['a', 'b']`, which a path has tried to enter."""


def mask(flags: pa.Array) -> NDArray[np.bool_]:
    """Arrow booleans for NumPy, null being false."""
    if flags.null_count:
        flags = flags.fill_null(False)
    return np.asarray(flags.to_numpy(zero_copy_only=False))


def flawed(rows: NDArray[np.bool_], flaw: str) -> Flaws:
    return dict.fromkeys(rows.nonzero()[0].tolist(), flaw)


def offsets_and_bytes(text: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Views of a large string or binary array: value i is bytes[offsets[i] : offsets[i + 1]]."""
    _, offsets, data = text.buffers()
    return (
        np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset),
        np.frombuffer(data or b"", np.uint8),
    )


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not (
        isinstance(kind, pa.MapType)
    )


def typed(cells: Cells) -> Cells:
    """A plain Arrow array, unless the cells are Python values that no one type holds exactly."""
    if not isinstance(cells, list):
        return cells.dictionary_decode() if isinstance(cells, pa.DictionaryArray) else cells
    kinds = set(map(type, cells)) - {type(None)} or {str}
    if len(kinds) == 1 and (kind := _ARROW_TYPES.get(kinds.pop())) is not None:
        try:
            return pa.array(cells, kind)
        except (OverflowError, UnicodeError):
            pass
    return cells


def as_text(cells: Cells, *, whole: bool = False) -> tuple[pa.Array, Flaws]:
    """The cells as large strings, null where missing. With `whole`, a fraction is a flaw."""
    cells = typed(cells)
    if isinstance(cells, list):
        return _mixed_text(cells, whole)
    kind = cells.type
    if kind == TEXT:
        return cells, {}
    if pa.types.is_floating(kind):
        return _float_text(cells, whole)
    if pa.types.is_decimal(kind):
        text = pc.replace_substring_regex(cells.cast(TEXT), r"\.0+$|^(0)E-\d+$", r"\1")
        fractions = mask(pc.match_substring_regex(text, r"\.|E-")) & whole
        return text, flawed(fractions, "is not a whole number; store it as text")
    if pa.types.is_boolean(kind):
        return cells.cast(TEXT), flawed(mask(cells.is_valid()), "is neither text nor a number")
    if kind == pa.uuid():
        return _mixed_text(cells.to_pylist(), whole)
    if pa.types.is_nested(kind):
        return pa.nulls(len(cells), TEXT), flawed(mask(cells.is_valid()), NESTED)
    try:
        return cells.cast(TEXT), {}
    except pa.ArrowNotImplementedError:
        flaw = f"has the type {kind}, which is not supported"
        return pa.nulls(len(cells), TEXT), flawed(mask(cells.is_valid()), flaw)
    except pa.ArrowInvalid:
        return _invalid_text(cells.to_pylist())


def cell(cells: Cells, row: int) -> object:
    if isinstance(cells, list):
        return cells[row]
    try:
        return _without_nanoseconds(cells.slice(row, 1))[0].as_py()
    except (ValueError, OverflowError):  # Such as a date past the year 9999.
        return "?"


def as_list(cells: Cells) -> list[Any]:
    if isinstance(cells, list):
        return cells
    if pa.types.is_float32(cells.type):  # A Python float would hide how few digits these hold.
        return list(cells.to_numpy(zero_copy_only=False))
    try:
        return list(_without_nanoseconds(cells).to_pylist())
    except (ValueError, OverflowError):
        return [cell(cells, row) for row in range(len(cells))]


def taken(cells: Cells, rows: NDArray[np.int64]) -> Cells:
    return [cells[row] for row in rows.tolist()] if isinstance(cells, list) else cells.take(rows)


def filled(cells: Cells, gaps: NDArray[np.bool_], others: Cells) -> Cells:
    """`cells`, with `others` in the `gaps`."""
    if gaps.all():
        return others
    if not isinstance(cells, list) and not isinstance(others, list) and cells.type == others.type:
        return pc.if_else(gaps, others, cells)
    triples = zip(as_list(cells), gaps.tolist(), as_list(others), strict=True)
    return [other if is_gap else own for own, is_gap, other in triples]


def as_floats(text: pa.Array) -> NDArray[np.float64]:
    """Numeric text as numbers, and anything else as NaN."""
    numeric = pc.if_else(pc.match_substring_regex(text, NUMBER_PATTERN), text, None)
    return np.asarray(numeric.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _without_nanoseconds(cells: pa.Array) -> pa.Array:
    """Python's own times cannot hold them, so Arrow would need pandas."""
    kind = _in_microseconds(cells.type)
    return cells if kind == cells.type else cells.cast(kind, safe=False)


@lru_cache(maxsize=256)
def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return pa.timestamp("us", kind.tz)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if pa.types.is_map(kind) and (item := _in_microseconds(kind.item_type)) != kind.item_type:
        return pa.map_(kind.key_type, item)
    if is_list(kind) and (item := _in_microseconds(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    return {pa.duration("ns"): pa.duration("us"), pa.time64("ns"): pa.time64("us")}.get(kind, kind)


def _float_text(cells: pa.Array, whole: bool) -> tuple[pa.Array, Flaws]:
    values = cells.to_numpy(zero_copy_only=False)
    # From here up, several integers share one float, so the id that was meant is unknown.
    exact_below = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    values = values.astype(np.float64)
    exact = (np.abs(values) < exact_below) & (values == np.floor(values))
    inexact = ~exact & ~np.isnan(values)
    text = pa.array(np.where(exact, values, 0).astype(np.int64), mask=~exact).cast(TEXT)
    if inexact.any():
        text = pc.coalesce(text, pa.array(values, mask=~inexact).cast(TEXT))
    flaw = "is a float that is not an exact whole number; store it as an integer or as text"
    return text, flawed(inexact & whole, flaw)


def _invalid_text(values: list[Any]) -> tuple[pa.Array, Flaws]:
    texts: list[str | None] = [None] * len(values)
    flaws: Flaws = {}
    for row, value in enumerate(values):
        try:
            texts[row] = None if value is None else str(value, "utf-8")
        except (UnicodeError, TypeError):
            flaws[row] = "is not valid UTF-8; save the input as UTF-8"
    return pa.array(texts, TEXT), flaws


def _mixed_text(values: list[Any], whole: bool) -> tuple[pa.Array, Flaws]:
    """Converts each Python type apart, since Arrow would round an integer beside a float."""
    rows_by_kind: dict[type, list[int]] = defaultdict(list)
    for row, value in enumerate(values):
        rows_by_kind[type(value)].append(row)
    texts = np.full(len(values), None, dtype=object)
    flaws: Flaws = {}
    groups = list(rows_by_kind.items())
    while groups:
        kind, rows = groups.pop()
        if issubclass(kind, dict | list | tuple | set | np.ndarray):
            flaws |= dict.fromkeys(rows, NESTED)
            continue
        if kind is NotJson:
            flaws |= dict.fromkeys(rows, "looks nested, but is not JSON; export it as JSON")
            continue
        try:
            text, own_flaws = as_text(_arrow_of(kind, [values[row] for row in rows]), whole=whole)
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            if len(rows) == 1:
                flaws[rows[0]] = f"is a {kind.__name__} that cannot be read as text"
            else:  # One bad value must not take the others with it.
                groups += [(kind, rows[::2]), (kind, rows[1::2])]
            continue
        texts[rows] = text.to_numpy(zero_copy_only=False)
        flaws |= {rows[index]: flaw for index, flaw in own_flaws.items()}
    return pa.array(texts, TEXT), flaws


def _arrow_of(kind: type, values: list[Any]) -> pa.Array:
    if kind in (int, UUID):
        return pa.array(map(str, values), TEXT)
    if issubclass(kind, str):
        return pa.array([value.encode(errors="surrogatepass") for value in values], pa.binary())
    return pa.array(values, from_pandas=True)
