"""Decodes Avro with fastavro, and keeps it from the two inputs on which it would all but hang."""

import io
import json
from collections.abc import Callable, Sequence
from typing import Any

from streamer.errors import InputError, SettingsError
from streamer.sources.json_format import TOO_DEEP, is_too_deep

try:
    import fastavro
    from fastavro.read import LOGICAL_READERS
except ImportError:
    raise SettingsError("reading Avro needs fastavro: pip install 'streamer[avro]'") from None

_MAX_DECIMAL_BYTES = 512


class AvroSchema:
    """Raises InputError if the schema is unusable, or a message does not fit it."""

    def __init__(self, text: str | bytes, referred_to: Sequence[str] = ()) -> None:
        named: dict[str, Any] = {}
        try:
            for each in referred_to:
                fastavro.parse_schema(json.loads(each), named)
            self._schema = fastavro.parse_schema(json.loads(text), named)
            is_endless = any(
                _has_endless_array(each, named) for each in [self._schema, *named.values()]
            )
        except Exception as error:  # It reports a bad schema with errors of many kinds.
            raise InputError(f"the schema is not valid Avro ({error!r})") from None
        if is_endless:
            raise InputError("the schema has an array whose items take no bytes")

    def decode(self, data: bytes) -> Any:
        stream = io.BytesIO(data)
        try:
            value = fastavro.schemaless_reader(stream, self._schema)
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        except Exception as error:  # As above.
            raise InputError(
                f"the message does not fit its Avro schema ({type(error).__name__})"
            ) from None
        if stream.tell() < len(data):
            raise InputError("the message does not fit its Avro schema (bytes are left over)")
        if is_too_deep(value):
            raise InputError(TOO_DEEP)
        return value


def _has_endless_array(schema: Any, named: dict[str, Any]) -> bool:
    """A few bytes can announce 2^62 items, and only the end of the message stops the reading."""
    if isinstance(schema, list):
        return any(_has_endless_array(each, named) for each in schema)
    if not isinstance(schema, dict):
        return False
    if schema["type"] == "array" and _takes_no_bytes(schema["items"], named):
        return True
    fields = [each["type"] for each in schema.get("fields", ())]
    return _has_endless_array([schema.get("items"), schema.get("values"), *fields], named)


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    if isinstance(schema, str):
        return schema == "null" or (schema in named and _takes_no_bytes(named[schema], named))
    if isinstance(schema, list):
        return False
    if "fields" in schema:
        return all(_takes_no_bytes(each["type"], named) for each in schema["fields"])
    return schema.get("size") == 0 or _takes_no_bytes(schema["type"], named)


def _bounded(read_decimal: Callable[..., Any]) -> Callable[..., Any]:
    """Converting a decimal takes time in the square of its length."""

    def read(data: bytes, *schemas: Any) -> Any:
        if len(data) > _MAX_DECIMAL_BYTES:
            raise OverflowError
        return read_decimal(data, *schemas)

    return read


LOGICAL_READERS["bytes-decimal"] = _bounded(LOGICAL_READERS["bytes-decimal"])
