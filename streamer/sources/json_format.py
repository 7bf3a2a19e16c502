"""JSON messages, and JSON Lines, as records."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.sources.lines import MAX_RECORD_BYTES, TOO_LONG, has_content
from streamer.sources.records import Block, Records, from_dicts

_decode = msgspec.json.Decoder().decode


def from_json(origin: str, place: NDArray[np.int64], messages: Sequence[bytes]) -> Records:
    """Decodes each message apart, so that a broken one cannot touch its neighbours."""
    rows: list[object] = [None] * len(messages)
    undecoded: dict[int, str] = {}
    for row, message in enumerate(messages):
        if len(message) > MAX_RECORD_BYTES + 1:
            undecoded[row] = TOO_LONG
            continue
        try:
            rows[row] = _decode(message)
        except UnicodeError:
            undecoded[row] = "the record is not valid UTF-8; save the input as UTF-8"
        except (msgspec.DecodeError, RecursionError) as error:
            undecoded[row] = f"the record is not one whole JSON object ({error})"
    return from_dicts(origin, place, rows, messages.__getitem__, undecoded)


def json_blocks(batches: Iterable[tuple[pa.Array, bool]], source: str) -> Iterator[Block]:
    first_line = 1
    for lines, unterminated in batches:
        filled = has_content(lines)
        place = filled.nonzero()[0] + first_line
        records = from_json(f"{source} line", place, lines.filter(filled).to_pylist())
        yield Block(records, lines, place, unterminated and bool(filled[-1]))
        first_line += len(lines)
