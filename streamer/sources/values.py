"""What makes a valid id, name, weight or op, the same for every source."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.edge_rules import MAX_TEXT_BYTES, MAX_WEIGHT
from streamer.sources.cells import (
    TEXT,
    Cells,
    Flaws,
    as_floats,
    as_text,
    flawed,
    is_number,
    mask,
    offsets_and_bytes,
    typed,
)

# Up to here, Arrow's cost for each call is most of the cost.
FEW_ROWS = 256
_ORDINARY_TYPES = TEXT, pa.string(), pa.int64(), pa.int32()
_SURELY_SHORT = MAX_TEXT_BYTES // 4  # characters
LEAST_WEIGHT = float(np.finfo(np.float32).tiny)
# As pandas and spreadsheets write integers that they have held as floats.
_WRITTEN_FLOAT = r"^-?(?:0|[1-9]\d*)\.0+$|^-?\d(?:[.,]\d+)?[eE]\+\d+$"
_EXACT_FLOAT = r"^(-?(?:0|[1-9]\d{0,14}))\.0+$"

_GROUPED = r"^[1-9]\d?\d?(?:[{0}]\d\d\d)+(?:[{1}]\d*)?$"
_GROUPED_OR_COMMA = _GROUPED.format(".", ",") + "|,"


class Names(NamedTuple):
    text: pa.Array
    is_blank: NDArray[np.bool_] | None  # None if no row is. A flawed row is not blank.
    flaws: Flaws


class Ops(NamedTuple):
    is_removal: NDArray[np.bool_]  # of an edge
    is_erasure: NDArray[np.bool_]
    flaws: Flaws


def repeated(value: str | None, count: int) -> pa.Array:
    return _few_copies(value, count) if count <= FEW_ROWS else _copies(value, count)


def read_names(cells: Cells, placeholders: tuple[str, ...] = ()) -> Names:
    """Placeholders count as blank."""
    if len(cells) <= FEW_ROWS and (text := _if_ordinary(cells, placeholders)) is not None:
        return Names(text, None, {})
    return _read_name_column(cells, placeholders)


def without_floats(ids: Names, treatment: str) -> Names:
    """Applies `input.float_ids`. Kept as it is, `42.0` would be another node than `42`."""
    offsets, data = offsets_and_bytes(ids.text)
    data = data[offsets[0] : offsets[-1]]
    if treatment == "text" or not ((data == ord(".")) | (data == ord("+"))).any():
        return ids
    text = ids.text
    flaw = "looks like an integer saved as a float; set input.float_ids to integer or to text"
    if treatment == "integer":
        text = pc.replace_substring_regex(text, _EXACT_FLOAT, r"\1")
        flaw = "is a float that may have lost digits; save the column as integers or as text"
    floats = mask(pc.match_substring_regex(text, _WRITTEN_FLOAT))
    return Names(text, ids.is_blank, flawed(floats, flaw) | ids.flaws)


def read_weights(cells: Cells) -> tuple[NDArray[np.float32], Flaws]:
    cells = typed(cells)
    flaws: Flaws = {}
    if not isinstance(cells, list) and is_number(cells.type):
        numbers = cells.cast(pa.float64(), safe=False)
        values = (numbers.fill_null(1.0) if numbers.null_count else numbers).to_numpy()
    else:
        text, flaws = as_text(cells)
        text = pc.utf8_trim_whitespace(text)
        values = np.where(mask(pc.not_equal(text, "")), as_floats(text), 1.0)
    valid = (values >= LEAST_WEIGHT) & (values <= MAX_WEIGHT)
    flaw = f"is not a number above 0 and at most {MAX_WEIGHT:,.0f}"
    return np.where(valid, values, 1).astype(np.float32), flawed(~valid, flaw) | flaws


def read_written_weights(
    cells: Cells, decimal_mark: str, separator: str
) -> tuple[NDArray[np.float32], Flaws]:
    """For CSV. Semicolons separate fields where `1.200` may well be twelve hundred."""
    text, flaws = as_text(cells)
    doubtful = {",": r"\.", ".": ",", "auto": _GROUPED_OR_COMMA if separator == ";" else ","}
    if decimal_mark != "auto":
        grouping = "," if decimal_mark == "." else "."
        is_grouped = pc.match_substring_regex(text, _GROUPED.format(grouping, decimal_mark))
        text = pc.if_else(is_grouped, pc.replace_substring(text, grouping, ""), text)
    unclear = mask(pc.match_substring_regex(text, doubtful[decimal_mark]))
    weights, others = read_weights(pc.replace_substring(text, ",", "."))
    flaw = "has a point or comma that may or may not group thousands; check input.decimal_mark"
    return weights, others | flawed(unclear, flaw) | flaws


def read_ops(cells: Cells) -> Ops:
    text, flaws = as_text(cells)
    ops = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    is_removal, is_erasure = mask(pc.equal(ops, "remove")), mask(pc.equal(ops, "erase"))
    others = mask(pc.and_(pc.not_equal(ops, ""), pc.not_equal(ops, "add")))
    unknown = flawed(others & ~is_removal & ~is_erasure, "is not add, remove or erase")
    return Ops(is_removal, is_erasure, unknown | flaws)


def is_among(text: pa.Array, wanted: tuple[str, ...]) -> NDArray[np.bool_]:
    if len(text) == 1:
        return np.array([text[0].as_py() in wanted])
    return mask(pc.is_in(text, _text_array(wanted)))


@lru_cache(maxsize=1024)
def _text_array(values: tuple[str, ...]) -> pa.Array:
    return pa.array(values, TEXT)


def _copies(value: str | None, count: int) -> pa.Array:
    if value is None:
        return pa.nulls(count, TEXT)
    letters = value.encode()
    offsets = np.arange(count + 1, dtype=np.int64) * len(letters)
    return pa.LargeStringArray.from_buffers(count, *map(pa.py_buffer, (offsets, letters * count)))


_few_copies = lru_cache(maxsize=64)(_copies)


def _if_ordinary(cells: Cells, placeholders: tuple[str, ...]) -> "pa.Array | None":
    """The text of integers, or of short and visible words. All else is left to the rules."""
    if isinstance(cells, list):
        values = cells
    elif cells.type not in _ORDINARY_TYPES:
        return None
    else:
        is_one = len(cells) > 1 and cells[1:].equals(cells[:-1])
        values = (cells[:1] if is_one else cells).to_pylist()
    kinds = set(map(type, values))
    if kinds == {int} and max(map(abs, values)) < 2**64:
        values = list(map(str, values))
    elif kinds != {str}:
        return None
    if values[0] == values[-1] and values.count(values[0]) == len(values):
        return _copies_if_ordinary(values[0], len(cells), placeholders)
    return pa.array(values, TEXT) if _are_ordinary(values, placeholders) else None


@lru_cache(maxsize=128)
def _copies_if_ordinary(word: str, count: int, placeholders: tuple[str, ...]) -> "pa.Array | None":
    """Types and relations repeat from call to call."""
    return _copies(word, count) if _are_ordinary([word], placeholders) else None


def _are_ordinary(words: list[str], placeholders: tuple[str, ...]) -> bool:
    joined = "".join(words)
    return (
        (len(joined) <= _SURELY_SHORT or max(map(len, words)) <= _SURELY_SHORT)
        and joined.isprintable()
        and all(map(str.strip, words))
        and (not placeholders or set(placeholders).isdisjoint(words))
    )


def _read_name_column(cells: Cells, placeholders: tuple[str, ...]) -> Names:
    text, flaws = as_text(cells, whole=True)
    offsets, data = offsets_and_bytes(text)
    start, end = offsets[0], offsets[-1]
    lengths = offsets[1:] - offsets[:-1]
    if np.count_nonzero(data[start:end]) < end - start:
        flaws |= flawed(mask(pc.match_substring(text, "\0")), "holds a NUL character")
    if end - start > MAX_TEXT_BYTES:
        flaws |= flawed(lengths > MAX_TEXT_BYTES, f"is longer than {MAX_TEXT_BYTES} bytes")
    void = pc.utf8_is_space(text)
    if placeholders:
        void = pc.or_(void, pc.is_in(text, _text_array(placeholders)))
    if not (text.null_count or void.true_count or np.count_nonzero(lengths) < len(text)):
        return Names(text, None, flaws)
    is_blank = mask(pc.or_kleene(void, text.is_null())) | (lengths == 0)
    is_blank[list(flaws)] = False
    return Names(text, is_blank, flaws)
