"""Many JSON objects of one form, read straight into columns. Decoding each takes far longer.

Arrow takes all or nothing, and is laxer than JSON in places. So it gets only lines on which it is
sure to agree with the decoder, and any doubt leaves the whole batch to that.
"""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from streamer.edge_rules import FieldPath, Keys
from streamer.sources import debezium
from streamer.sources.cells import TEXT, offsets_and_bytes
from streamer.sources.columns import names_a_node
from streamer.sources.lines import too_long
from streamer.sources.rulebook import Rulebook

# Below this, Arrow's cost per call outweighs what it saves.
LEAST_LINES = 256
_SAMPLE_LINES = 128
_MOST_LEVELS = 10
_MOST_KEYS = 100  # of an object. Each takes room in every row, so ids as keys would fill memory.
_EXACT_FLOATS = 2.0**53
_SCALAR_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): TEXT,
    frozenset({str}): TEXT,
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class _IrregularError(Exception):
    """No one Arrow type holds these values."""


def json_columns(lines: pa.Array, book: Rulebook) -> dict[str, pa.Array] | None:
    """By key, with null where a line lacks it; or None. Each line ends in a line break."""
    if len(lines) < LEAST_LINES or too_long(lines).any() or not _are_single_objects(lines):
        return None
    offsets, data = offsets_and_bytes(lines)
    body = pa.py_buffer(data[offsets[0] : offsets[-1]])
    try:
        form = _type_of(list(map(_decode, lines[:: len(lines) // _SAMPLE_LINES].to_pylist())))
        if not _suits(form, book):
            return None
        table = pyarrow.json.read_json(
            pa.BufferReader(body),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(body) + 1),
            pyarrow.json.ParseOptions(pa.schema(form), unexpected_field_behavior="error"),
        )
        table.validate(full=True)  # for UTF-8
    except (_IrregularError, pa.ArrowException, msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    [batch] = table.combine_chunks().to_batches()
    if len(batch) != len(lines) or not all(map(_is_exact, batch.columns)):
        return None
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def _are_single_objects(lines: pa.Array) -> bool:
    """Or else errors. Arrow reads values without regard to lines."""
    offsets, data = offsets_and_bytes(lines)
    if not ((data[offsets[:-1]] == ord("{")) & (data[offsets[1:] - 2] == ord("}"))).all():
        return False
    # No value starts with one of these, so none follows the object within its line.
    body = data[offsets[0] : offsets[-1]]
    after_braces = body[np.flatnonzero(body == ord("}")) + 1]
    return len(after_braces[~np.isin(after_braces, list(b",]}"))]) == len(lines)


def _type_of(values: list[Any], levels: int = _MOST_LEVELS) -> pa.DataType:
    values = [value for value in values if value is not None]
    kinds = frozenset(map(type, values))
    if kinds in _SCALAR_TYPES:
        return _SCALAR_TYPES[kinds]
    if levels and kinds == {list}:
        return pa.list_(_type_of([element for each in values for element in each], levels - 1))
    if levels and kinds == {dict} and len(keys := sorted(set().union(*values))) <= _MOST_KEYS:
        members = {key: [each.get(key) for each in values] for key in keys}
        return pa.struct({key: _type_of(own, levels - 1) for key, own in members.items()})
    raise _IrregularError


def _suits(form: pa.StructType, book: Rulebook) -> bool:
    """In columns, a missing key looks like a null. To some records and rules that matters."""
    keys = {field.name for field in form}
    if not keys or debezium.may_hold_changes(keys) or names_a_node(keys):
        return False
    return all(_leads_to_a_value(form, path) for path in book.declared_paths)


def _leads_to_a_value(kind: pa.DataType, path: FieldPath) -> bool:
    """Or to nothing; and not by way of an object that stands for an array."""
    for keys in path.arrays:
        if pa.types.is_struct(kind := _type_at(kind, keys)):
            return False
        kind = kind.value_type if pa.types.is_list(kind) else kind
    return not pa.types.is_nested(_type_at(kind, path.keys))


def _type_at(kind: pa.DataType, keys: Keys) -> pa.DataType:
    if not keys:
        return kind
    members = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    return members.get(".".join(keys), _type_at(members.get(keys[0], pa.null()), keys[1:]))


def _is_exact(cells: pa.Array) -> bool:
    """Arrow reads `NaN` and `Infinity`, and rounds a large integer among floats."""
    if pa.types.is_struct(cells.type):
        return all(map(_is_exact, cells.flatten()))
    if pa.types.is_list(cells.type):
        return _is_exact(cells.flatten())
    return cells.type != pa.float64() or not pc.less(pc.abs(cells), _EXACT_FLOATS).false_count
