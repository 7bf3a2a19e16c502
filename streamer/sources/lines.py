"""Bytes, in pieces of any size, cut into whole lines."""

import codecs
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.sources.cells import TEXT, offsets_and_bytes

MAX_RECORD_BYTES = 2**20
TOO_LONG = f"the record is longer than {MAX_RECORD_BYTES:,} bytes"
# A bound on the lines decoded at once, since very short ones cost far more than their bytes.
_MAX_LINES = 2**17


def split_lines(pieces: Iterable[bytes]) -> Iterator[tuple[pa.Array, bool]]:
    """The lines that each piece completes, and whether they end in one that had no line break.

    Every line ends in one LF. There is at least one result per piece, so that an idle stream shows.
    """
    pending = b""
    at_start = True
    for piece in pieces:
        whole, line_break, pending = (pending + piece).rpartition(b"\n")
        pending = pending[: 2 * MAX_RECORD_BYTES]
        if at_start and line_break:
            whole, at_start = whole.removeprefix(codecs.BOM_UTF8), False
        lines = _as_array(whole + line_break)
        for start in range(0, max(len(lines), 1), _MAX_LINES):
            yield lines[start : start + _MAX_LINES], False
    if pending:
        last = pending.removeprefix(codecs.BOM_UTF8) if at_start else pending
        yield _as_array(last + b"\n"), True


def has_content(lines: pa.Array, filler: str = "") -> NDArray[np.bool_]:
    """Which lines hold more than white space and `filler`."""
    rest = pc.ascii_ltrim(lines.view(TEXT), " \t\r\n" + filler)
    return np.asarray(pc.binary_length(rest)) > 0


def too_long(lines: pa.Array) -> NDArray[np.bool_]:
    return np.diff(offsets_and_bytes(lines)[0]) > MAX_RECORD_BYTES + 1


def _as_array(data: bytes) -> pa.Array:
    if b"\r" in data:
        # Twice, for the CR CR LF that a CSV writer makes of a text-mode file on Windows.
        data = data.replace(b"\r\n", b"\n").replace(b"\r\n", b"\n")
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    buffers = [None, pa.py_buffer(np.concatenate([[0], ends])), pa.py_buffer(data)]
    lines = pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)
    if too_long(lines).any():
        # One length for all of them, so that a line reads the same wherever the pieces ended.
        cut = [line[:-1][: MAX_RECORD_BYTES + 1] + b"\n" for line in lines.to_pylist()]
        return pa.array(cut, pa.large_binary())
    return lines
