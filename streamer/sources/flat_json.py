"""Flat JSON objects straight to columns, which is three times as fast as decoding each.

Arrow takes all or nothing, and is laxer than JSON in places. So it gets only lines on which it is
sure to agree with the decoder, and any doubt leaves the whole batch to that.
"""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from streamer.sources.cells import TEXT, offsets_and_bytes
from streamer.sources.lines import too_long

# Below this, Arrow's cost per call outweighs what it saves.
LEAST_LINES = 256
_SAMPLE_LINES = 64
_EXACT_FLOATS = 2.0**53
_COLUMN_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): TEXT,
    frozenset({str}): TEXT,
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def flat_columns(lines: pa.Array) -> dict[str, pa.Array] | None:
    """By key, with null where a line lacks it; or None. Each line ends in a line break."""
    if len(lines) < LEAST_LINES or too_long(lines).any():
        return None
    offsets, data = offsets_and_bytes(lines)
    body = data[offsets[0] : offsets[-1]]
    # With its only closing brace at its end, a line is one object or else an error.
    is_braced = (data[offsets[:-1]] == ord("{")) & (data[offsets[1:] - 2] == ord("}"))
    if not is_braced.all() or np.count_nonzero(body == ord("}")) != len(lines):
        return None
    try:
        if (schema := _schema_of(lines[:: len(lines) // _SAMPLE_LINES].to_pylist())) is None:
            return None
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(body)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(body) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)  # for UTF-8
    except (pa.ArrowException, msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    if len(table) != len(lines) or not all(map(_is_exact, table.columns)):
        return None
    [batch] = table.combine_chunks().to_batches()
    return dict(zip(schema.names, batch.columns, strict=True))


def _schema_of(sample: list[bytes]) -> "pa.Schema | None":
    kinds: dict[str, set[type]] = {}
    for record in map(_decode, sample):
        for key, value in record.items():
            kinds.setdefault(key, set()).add(type(value))
    types = {key: _COLUMN_TYPES.get(frozenset(own - {type(None)})) for key, own in kinds.items()}
    return pa.schema(types) if types and None not in types.values() else None


def _is_exact(cells: pa.ChunkedArray) -> bool:
    """Arrow reads `NaN` and `Infinity`, and rounds a large integer among floats."""
    return cells.type != pa.float64() or pc.all(pc.less(pc.abs(cells), _EXACT_FLOATS)).as_py()
