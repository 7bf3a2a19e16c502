"""Mends how kafka-python 3.0 unpacks a batch, where two things that brokers accept stop it.

One is a header whose name is not UTF-8. The other is a transaction marker that compaction emptied.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec
from kafka.consumer import fetcher
from kafka.record import memory_records
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint


class _Value(msgspec.Struct, gc=False):
    """What the consumer reads of a record, as attributes: its own properties cost a call each."""

    size_in_bytes: int
    offset: int
    timestamp: int
    value: bytes | None
    key: ClassVar = None
    headers: ClassVar = ()
    checksum: ClassVar = None
    timestamp_type: ClassVar = 0

    def validate_crc(self) -> bool:
        return True  # The checksum is the batch's.


class ValuesBatch(DefaultRecordBatch):  # type: ignore[misc]
    """Steps over keys and headers, which nothing here reads. That is also faster."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        super().__iter__()  # Decompresses.
        data, start = bytes(self._buffer), self._pos
        base_offset, base_time = self.base_offset, self.first_timestamp
        is_brokers_time = self.timestamp_type == self.LOG_APPEND_TIME
        brokers_time = self.max_timestamp
        for _ in range(self.records_count):
            size, start = decode_varint(data, start)
            time_delta, at = decode_varint(data, start + 1)  # After a byte of attributes.
            offset_delta, at = decode_varint(data, at)
            key_size, at = decode_varint(data, at)
            value_size, at = decode_varint(data, at + key_size if key_size > 0 else at)
            value = data[at : at + value_size] if value_size >= 0 else None
            start += size
            time = brokers_time if is_brokers_time else base_time + time_delta
            yield _Value(size, base_offset + offset_delta, time, value)

    def __next__(self) -> Any:
        """The consumer calls this only for a marker, and is ready for None."""
        return super().__next__() if self.records_count else None


def install() -> None:
    """Affects every consumer of this process, so only the reader's own process calls it."""
    # Far quicker to make than the named tuple, which is made for each message.
    fetcher.ConsumerRecord = msgspec.defstruct("Fetched", fetcher.ConsumerRecord._fields, gc=False)
    memory_records.DefaultRecordBatch = ValuesBatch
