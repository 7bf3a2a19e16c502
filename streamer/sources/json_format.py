"""JSON messages, and JSON Lines, as records."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.sources.cells import cell
from streamer.sources.json_columns import json_columns
from streamer.sources.lines import MAX_RECORD_BYTES, TOO_LONG, has_content
from streamer.sources.records import Block, Records, from_dicts, from_keys
from streamer.sources.rulebook import Rulebook

MAX_NESTING = 100
TOO_DEEP = f"the record is nested more than {MAX_NESTING} levels deep"
_CONTAINERS = (dict, list)
_decode = msgspec.json.Decoder().decode


@contextmanager
def _without_collections() -> Iterator[None]:
    """Decoded objects form no cycles, and looking for some would take as long as decoding."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def decode_each(messages: Sequence[bytes]) -> tuple[list[Any], dict[int, str]]:
    """The values, and the reasons by row. A broken message cannot touch its neighbours."""
    rows: list[Any] = []
    undecoded: dict[int, str] = {}
    left = iter(messages)
    while len(rows) < len(messages):
        try:
            rows += map(_decode, left)  # This keeps the values that come before an error.
        except (UnicodeError, RecursionError, msgspec.DecodeError) as error:
            undecoded[len(rows)] = _reason(error)
            rows.append(None)
    # Each level takes two brackets, so few messages have to be walked.
    for row in [row for row, message in enumerate(messages) if len(message) > 2 * MAX_NESTING]:
        message = messages[row]
        if len(message) > MAX_RECORD_BYTES + 1:
            rows[row], undecoded[row] = None, TOO_LONG
        elif message.count(b"{") + message.count(b"[") > MAX_NESTING and is_too_deep(rows[row]):
            rows[row], undecoded[row] = None, TOO_DEEP
    return rows, undecoded


def _reason(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "the record is not valid UTF-8; save the input as UTF-8"
    if isinstance(error, RecursionError):
        return TOO_DEEP
    return f"the record is not one whole JSON object ({error})"


def is_too_deep(value: Any, levels: int = MAX_NESTING) -> bool:
    if not isinstance(value, _CONTAINERS):
        return False
    if levels == 0:
        return True
    for member in value.values() if isinstance(value, dict) else value:
        if isinstance(member, _CONTAINERS) and is_too_deep(member, levels - 1):
            return True
    return False


def json_blocks(
    batches: Iterable[tuple[pa.Array, bool]], source: str, book: Rulebook
) -> Iterator[Block]:
    first_line = 1
    for lines, unterminated in batches:
        filled = has_content(lines)
        place = filled.nonzero()[0] + first_line
        texts = lines if filled.all() else lines.filter(filled)
        records = _records(f"{source} line", place, texts, book)
        yield Block(records, lines, place, unterminated and bool(filled[-1]))
        first_line += len(lines)


def _records(origin: str, place: NDArray[np.int64], lines: pa.Array, book: Rulebook) -> Records:
    by_key = json_columns(lines, book)
    if by_key and (records := from_keys(origin, place, by_key, book, partial(cell, lines))):
        return records
    texts = lines.to_pylist()
    rows, undecoded = decode_each(texts)
    return from_dicts(origin, place, rows, book, texts.__getitem__, undecoded)
