"""Timestamps as they were written, before the unit of a number is known."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.config import SAMPLE_MOMENT
from streamer.events import MAX_TICKS
from streamer.sources.cells import Cells, Flaws, as_floats, as_text, flawed, is_number, mask, typed

NUMBER, DATE, MISSING, UNREADABLE = range(4)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
NANOSECONDS_PER = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Python would take the offset of `2024-01-31+02:00` for a time of day.
_DATE_AND_OFFSET = re.compile(r"\d{4}-\d\d-\d\d[+-]")
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d(?:.[\d:.]+(?P<zone>[Z+-])?)?")
# By their digits. Ten digits are left out, as they are also the Unix seconds of these years.
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_COMPACT_SAMPLES = 256
_NOT_A_TIME = (
    "is neither a number nor an ISO 8601 date; write it like 2024-01-31T12:00:00Z "
    "or set time.format, as day and month are never guessed"
)


class Stamps(NamedTuple):
    form: NDArray[np.int8]  # NUMBER, DATE, MISSING or UNREADABLE
    whole: NDArray[np.int64]  # a number's floor, or a date's microseconds since 1970
    fraction: NDArray[np.float64] | None  # what `whole` leaves out, from 0 to 1


def read_stamps(cells: Cells, format: str = "") -> tuple[Stamps, Flaws]:
    if isinstance(cells, list) and not format:
        kinds = set(map(type, cells))
        with suppress(pa.ArrowException, OverflowError, ValueError, TypeError):  # told by row below
            if kinds == {int}:
                return Stamps(np.zeros(len(cells), np.int8), np.array(cells, np.int64), None), {}
            if kinds == {datetime}:
                cells = pa.array(cells, pa.timestamp("us"))
    cells = typed(cells)
    if not isinstance(cells, list):
        if is_number(cells.type) and not format:
            return _from_numbers(cells), {}
        if pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(cells.type):
            return _from_timestamps(cells), {}
    text, flaws = as_text(cells)
    stamps = _from_format(text, format) if format else _from_text(text)
    flaw = f"is not a date in the time.format {format}" if format else _NOT_A_TIME
    return stamps, flawed(stamps.form == UNREADABLE, flaw) | flaws


def with_dates(stamps: Stamps, rows: NDArray[np.bool_], milliseconds: NDArray[np.int64]) -> Stamps:
    """`stamps`, with these Unix times in `rows`."""
    whole = np.where(rows, milliseconds.clip(max=MAX_TICKS // 1000) * 1000, stamps.whole)
    fraction = None if stamps.fraction is None else np.where(rows, 0, stamps.fraction)
    return Stamps(np.where(rows, DATE, stamps.form).astype(np.int8), whole, fraction)


def compact_date_format(numbers: NDArray[np.int64]) -> str | None:
    """The format in which most of the numbers are dates of 1900 to 2099, as 20240131 is."""
    texts = list(map(str, numbers[:: 1 + len(numbers) // _COMPACT_SAMPLES].tolist()))
    for digits, format in _COMPACT_FORMATS.items():
        fitting = [text for text in texts if len(text) == digits and text[:2] in ("19", "20")]
        if 2 * sum(_microseconds(text, format) is not None for text in fitting) > len(texts):
            return format
    return None


def _from_format(text: pa.Array, format: str) -> Stamps:
    """Numbers and ISO dates are still read, unless the format could be taken for one of them."""
    text = pc.utf8_trim_whitespace(text).fill_null("")
    distinct = text.dictionary_encode()
    moments = [_microseconds(each, format) for each in distinct.dictionary.to_pylist()]
    dates = _from_timestamps(pa.array(moments, pa.timestamp("us")).take(distinct.indices))
    others = (dates.form == MISSING) & mask(pc.not_equal(text, ""))
    if _looks_standard(format):
        dates.form[others] = UNREADABLE
        return dates
    rest = _from_text(pc.if_else(others, text, None))
    form, whole = np.where(others, rest.form, dates.form), np.where(others, rest.whole, dates.whole)
    return Stamps(form, whole, rest.fraction)


@cache
def _looks_standard(format: str) -> bool:
    return bool(_from_text(pa.array([SAMPLE_MOMENT.strftime(format)])).form[0] != UNREADABLE)


def _from_numbers(cells: pa.Array) -> Stamps:
    form = np.zeros(len(cells), np.int8)
    if pa.types.is_floating(cells.type):
        return _from_floats(cells.to_numpy(zero_copy_only=False).astype(np.float64))
    if cells.null_count:
        form[mask(cells.is_null())] = MISSING
        cells = cells.fill_null(0)
    values = cells.to_numpy()
    if values.dtype == np.uint64:
        values = np.minimum(values, MAX_TICKS)
    return Stamps(form, values.astype(np.int64), None)


def _from_floats(values: NDArray[np.float64]) -> Stamps:
    form = np.where(np.isnan(values), MISSING, NUMBER).astype(np.int8)
    # What is clipped is out of range in every unit, and is rejected as that.
    values = np.nan_to_num(values).clip(-MAX_TICKS, MAX_TICKS)
    floor = np.floor(values)
    return Stamps(form, floor.astype(np.int64), values - floor)


def _from_timestamps(cells: pa.Array) -> Stamps:
    form, counts, _ = _from_numbers(cells.view(pa.int64()))
    form[form == NUMBER] = DATE
    if cells.type.unit == "ns":
        return Stamps(form, counts // 1000, counts % 1000 / 1000)
    if (scale := NANOSECONDS_PER[cells.type.unit] // 1000) == 1:
        return Stamps(form, counts, None)
    return Stamps(form, counts.clip(-MAX_TICKS // scale, MAX_TICKS // scale) * scale, None)


def _from_text(text: pa.Array) -> Stamps:
    if len(text) and (iso := _ISO_START.match(text[0].as_py() or "")):
        with suppress(pa.ArrowInvalid):
            return _from_timestamps(text.cast(pa.timestamp("us", iso["zone"] and "UTC")))
    elif pc.ascii_is_decimal(text).false_count == 0:
        try:
            return _from_numbers(text.cast(pa.int64()))
        except pa.ArrowInvalid:
            pass
    text = pc.utf8_trim_whitespace(text).fill_null("")
    floats = as_floats(text)
    stamps = _from_floats(floats)
    # A float drops the last digits of a count of nanoseconds, so those are read as integers.
    long = ((np.abs(floats) >= 2**53) & (np.abs(floats) < 2 * MAX_TICKS - 2048)).nonzero()[0]
    if len(long):
        digits = pc.extract_regex(text.take(long), r"^\+?(?P<whole>-?\d+)(?:\.\d*)?$")
        stamps.whole[long[mask(digits.is_valid())]] = digits.drop_null().field(0).cast(pa.int64())
    others = (np.isnan(floats) & mask(pc.not_equal(text, ""))).nonzero()[0]
    if len(others):
        form, stamps.whole[others], _ = _from_timestamps(_dates(text.take(others)))
        stamps.form[others] = np.where(form == DATE, DATE, UNREADABLE)
    return stamps


def _dates(text: pa.Array) -> pa.Array:
    """ISO 8601 as timestamps, null where it is not. Arrow is fast, but takes all or nothing."""
    for zone in ("UTC", None):
        try:
            text[:1].cast(pa.timestamp("us", zone))  # Failing on every row is slow.
            return text.cast(pa.timestamp("us", zone))
        except pa.ArrowInvalid:
            pass
    return pa.array(map(_microseconds, text.to_pylist()), pa.timestamp("us"))


def _microseconds(text: str, format: str = "") -> int | None:
    try:
        if format:
            moment = datetime.strptime(text, format)
        elif _DATE_AND_OFFSET.match(text):
            return None
        else:
            moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        return None
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND
