"""The rules that make an event of a record, the same for every source."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.events import (
    DEFAULT_RELATION,
    DEFAULT_TYPE,
    MAX_TEXT_BYTES,
    MAX_WEIGHT,
    EventBatch,
    Reject,
)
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
from streamer.sources.records import Records, cell, shown
from streamer.sources.stamps import MISSING, read_stamps
from streamer.sources.times import TimeBase

# The text columns, each with what a blank stands for.
NAMES = {
    "src_type": DEFAULT_TYPE,
    "src": None,
    "relation": DEFAULT_RELATION,
    "dst_type": DEFAULT_TYPE,
    "dst": None,
}
_ABSENT = "is missing or empty"
_MAX_SHOWN_VALUE = 60


def to_events(
    records: Records, times: TimeBase, default_time: int | None = None
) -> tuple[EventBatch, list[Reject]]:
    """Every record as an event or a reject, each in arrival order.

    `times` is a draft or a settled base. Without `default_time`, a record needs a timestamp.
    """
    count, columns = len(records), records.columns
    if count == 0:
        return no_events(), []
    flaws: dict[str, Flaws] = {}
    names: dict[str, pa.Array] = {}
    if "op" in columns:
        flaws["op"] = _check_ops(columns["op"])
    stamps = columns["timestamp"] if "timestamp" in columns else pa.nulls(count, pa.int64())
    time, flaws["timestamp"] = _read_times(stamps, times, default_time)
    for name, default in NAMES.items():
        if name in columns:
            names[name], flaws[name] = _read_names(columns[name], default)
        else:
            names[name] = _repeated(default, count)
            flaws[name] = {} if default else dict.fromkeys(range(count), _ABSENT)
    if "weight" in columns:
        weight, flaws["weight"] = _read_weights(columns["weight"])
    else:
        weight = np.ones(count, np.float32)
    events = EventBatch(time=time, weight=weight, place=records.place, **names)
    if not records.undecoded and not any(flaws.values()):
        return events, []
    reasons = _reasons(records, flaws)
    rejects = [
        Reject(f"{records.origin} {records.place[row]}", reasons[row], shown(records.original(row)))
        for row in sorted(reasons)
    ]
    return events[np.delete(np.arange(count), list(reasons))], rejects


def no_events() -> EventBatch:
    nothing = np.empty(0, np.int64)
    names = dict.fromkeys(NAMES, _repeated(None, 0))
    return EventBatch(time=nothing, weight=np.empty(0, np.float32), place=nothing, **names)


def _reasons(records: Records, flaws: dict[str, Flaws]) -> dict[int, str]:
    """The first thing that is wrong with each bad row."""
    reasons = dict(records.undecoded)
    for name, by_row in flaws.items():
        for row, flaw in by_row.items():
            if row in reasons:
                continue
            if flaw is _ABSENT:
                reasons[row] = f"{name} {flaw}"
            else:
                value = shown(cell(records.columns[name], row), _MAX_SHOWN_VALUE)
                reasons[row] = f'{name} "{value}" {flaw}'
    return reasons


@lru_cache(maxsize=8)
def _repeated(value: str | None, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(value, TEXT), count)


def _read_times(
    cells: Cells, times: TimeBase, default: int | None
) -> tuple[NDArray[np.int64], Flaws]:
    stamps, unreadable = read_stamps(cells)
    ticks, flaws = times.ticks(stamps)
    missing = stamps.form == MISSING
    if default is None:
        flaws |= flawed(missing, _ABSENT)
    else:
        ticks[missing] = default
    return ticks, flaws | unreadable


def _read_names(cells: Cells, default: str | None) -> tuple[pa.Array, Flaws]:
    if isinstance(cells, list) and len(cells) == 1 and type(cells[0]) in (str, int):
        return _read_one_name(cells[0], default)
    return _read_name_column(cells, default)


@lru_cache(maxsize=1024)
def _read_one_name(value: str | int, default: str | None) -> tuple[pa.Array, Flaws]:
    """Event by event, Arrow's cost per call is all the cost, and types and relations repeat."""
    return _read_name_column([value], default)


def _read_name_column(cells: Cells, default: str | None) -> tuple[pa.Array, Flaws]:
    text, flaws = as_text(cells, whole=True)
    offsets, data = offsets_and_bytes(text)
    start, end = offsets[0], offsets[-1]
    lengths = offsets[1:] - offsets[:-1]
    if np.count_nonzero(data[start:end]) < end - start:
        flaws |= flawed(mask(pc.match_substring(text, "\0")), "holds a NUL character")
    if end - start > MAX_TEXT_BYTES:
        flaws |= flawed(lengths > MAX_TEXT_BYTES, f"is longer than {MAX_TEXT_BYTES} bytes")
    spaces = pc.utf8_is_space(text)
    if text.null_count or spaces.true_count or np.count_nonzero(lengths) < len(text):
        blank = mask(pc.or_kleene(spaces, text.is_null())) | (lengths == 0)
        if default is None:
            flaws = flawed(blank, _ABSENT) | flaws
        else:
            text = pc.if_else(blank, pa.scalar(default, TEXT), text)
    return text, flaws


def _read_weights(cells: Cells) -> tuple[NDArray[np.float32], Flaws]:
    cells = typed(cells)
    flaws: Flaws = {}
    if not isinstance(cells, list) and is_number(cells.type):
        numbers = cells.cast(pa.float64(), safe=False)
        values = (numbers.fill_null(1.0) if numbers.null_count else numbers).to_numpy()
    else:
        text, flaws = as_text(cells)
        text = pc.utf8_trim_whitespace(text)
        values = np.where(mask(pc.not_equal(text, "")), as_floats(text), 1.0)
    valid = (values >= np.finfo(np.float32).tiny) & (values <= MAX_WEIGHT)
    flaw = f"is not a number above 0 and at most {MAX_WEIGHT:,.0f}"
    return np.where(valid, values, 1).astype(np.float32), flawed(~valid, flaw) | flaws


def _check_ops(cells: Cells) -> Flaws:
    text, flaws = as_text(cells)
    ops = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    others = mask(pc.and_(pc.not_equal(ops, ""), pc.not_equal(ops, "add")))
    return flawed(others, "is not supported; only add is") | flaws
