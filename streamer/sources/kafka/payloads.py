"""The records in messages' values: JSON or Avro, with or without a schema registry's header."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from streamer.config import Settings
from streamer.errors import InputError, SettingsError
from streamer.sources.json_columns import LEAST_LINES, json_columns
from streamer.sources.json_format import decode_each
from streamer.sources.kafka.registry import Registered, Registry
from streamer.sources.lines import MAX_RECORD_BYTES, TOO_LONG
from streamer.sources.rulebook import Rulebook

if TYPE_CHECKING:
    from streamer.sources.kafka.avro import AvroSchema

HEADER_BYTES = 5  # a zero, then the schema's id
_PROTOBUF = "Protobuf is not supported; send the topic as JSON or Avro"
_NO_REGISTRY = (
    "the message starts with a schema registry's header, and is not JSON. "
    f"For Avro, set registry.url. {_PROTOBUF}"
)
_BINARY = f"the message is binary, and not JSON. For Avro, set avro.schema_file. {_PROTOBUF}"
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Payloads(NamedTuple):
    rows: list[Any]  # the records of all messages
    originals: Sequence[object]
    undecoded: dict[int, str]
    counts: list[int]  # of each message's records
    foreign: int  # messages in a format that cannot be read, as opposed to broken JSON


class _Decoded(msgspec.Struct, gc=False):
    value: Any


class _Foreign(NamedTuple):
    reason: str
    message: bytes


# Bytes are JSON that has yet to be decoded.
_Item = bytes | _Decoded | _Foreign


class PayloadReader:
    def __init__(self, settings: Settings) -> None:
        if settings.registry.url and settings.avro.schema_file:
            raise SettingsError("registry.url and avro.schema_file are both set; keep one")
        self._registry = Registry(settings.registry) if settings.registry.url else None
        self._schema = _schema_in(settings.avro.schema_file) if settings.avro.schema_file else None
        self._header_bytes = HEADER_BYTES if settings.avro.header else 0
        self._readers: dict[int, Callable[[bytes], Sequence[_Item]]] = {}  # by schema id
        self._unknown_ids: set[int] = set()

    def columns(self, values: list[Any], book: Rulebook) -> dict[str, pa.Array] | None:
        """None unless the messages are plain JSON objects of one form."""
        if self._schema or len(values) < LEAST_LINES or None in values:
            return None
        empty, line_break = (pa.scalar(each, pa.large_binary()) for each in (b"", b"\n"))
        messages = pa.array(values, pa.large_binary())
        return json_columns(pc.binary_join_element_wise(messages, empty, line_break), book)

    def read(self, values: list[Any]) -> Payloads:
        """Raises RegistryAwayError, having changed nothing, if a schema cannot be had now."""
        if not self._schema and all(value and value[0] == 0x7B for value in values):  # "{"
            rows, undecoded = decode_each(values)
            return Payloads(rows, values, undecoded, [1] * len(values), 0)
        self._unknown_ids.clear()  # A registry's replica may have been behind.
        by_message = [[] if value is None else self._items(value) for value in values]
        items = [item for own in by_message for item in own]
        rows, undecoded = decode_each([item if type(item) is bytes else b"0" for item in items])
        originals: list[object] = list(items)
        foreign = 0
        for row, item in enumerate(items):
            if isinstance(item, _Decoded):
                rows[row] = originals[row] = item.value
            elif isinstance(item, _Foreign):
                undecoded[row], originals[row] = item
                foreign += 1
        return Payloads(rows, originals, undecoded, list(map(len, by_message)), foreign)

    def _items(self, value: bytes) -> Sequence[_Item]:
        if len(value) > MAX_RECORD_BYTES:
            return [_Foreign(TOO_LONG, value) if self._schema else value]
        if self._schema:
            return _avro_items(self._schema, value, self._header_bytes)
        if value[:1] == b"\0" and len(value) >= HEADER_BYTES:
            return self._framed_items(value)
        return _json_items(value) if _is_text(value) else [_Foreign(_BINARY, value)]

    def _framed_items(self, value: bytes) -> Sequence[_Item]:
        if self._registry is None:
            return _json_behind_header(value)
        schema_id = int.from_bytes(value[1:HEADER_BYTES])
        if schema_id not in self._readers and schema_id not in self._unknown_ids:
            if registered := self._registry.schema(schema_id):
                referred_to = self._registry.referred_to(registered)
                self._readers[schema_id] = _reader_for(schema_id, registered, referred_to)
            else:
                self._unknown_ids.add(schema_id)
        if reader := self._readers.get(schema_id):
            return reader(value)
        reason = f"the registry holds no schema with the id {schema_id}; check registry.url"
        return [_Foreign(reason, value)]


def _reader_for(
    schema_id: int, registered: Registered, referred_to: list[str]
) -> Callable[[bytes], Sequence[_Item]]:
    if registered.kind == "JSON":
        return lambda value: _json_items(value[HEADER_BYTES:])
    if registered.kind == "PROTOBUF":
        reason = f"the message is Protobuf (schema {schema_id}). {_PROTOBUF}"
    else:
        from streamer.sources.kafka.avro import AvroSchema

        try:
            schema = AvroSchema(registered.schema, referred_to)
            return lambda value: _avro_items(schema, value, HEADER_BYTES)
        except InputError as error:
            reason = f"{error} (schema {schema_id})"
    return lambda value: [_Foreign(reason, value)]


def _schema_in(file: str) -> "AvroSchema":
    from streamer.sources.kafka.avro import AvroSchema

    try:
        return AvroSchema(Path(file).read_bytes())
    except (OSError, InputError) as error:
        raise SettingsError(f"avro.schema_file {file}: {error}") from None


def _avro_items(schema: "AvroSchema", message: bytes, header_bytes: int) -> Sequence[_Item]:
    try:
        value = schema.decode(message[header_bytes:])
    except InputError as error:
        has_header = not header_bytes and message[:1] == b"\0"
        hint = "; if it starts with a registry's header, set avro.header" if has_header else ""
        return [_Foreign(f"{error}{hint}", message)]
    if isinstance(value, list):
        return list(map(_Decoded, value))
    return [] if value is None else [_Decoded(value)]


def _json_behind_header(message: bytes) -> Sequence[_Item]:
    body = message[HEADER_BYTES:]
    # Avro can start with a bracket too: it is how some small numbers are written.
    is_json = body.lstrip()[:1] in (b"{", b"[") and body.rstrip()[-1:] in (b"}", b"]")
    return _json_items(body) if is_json else [_Foreign(_NO_REGISTRY, message)]


def _is_text(value: bytes) -> bool:
    start = value.lstrip()[:1] in (b"{", b"[")
    return start or (value.isascii() and b"".join(value.split()).decode().isprintable())


def _json_items(value: bytes) -> list[bytes]:
    if not value.lstrip().startswith(b"["):
        return [value]
    try:
        return list(map(bytes, _split_array(value)))
    except (msgspec.DecodeError, RecursionError):
        return [value]  # To be rejected whole, with the decoder's reason.
