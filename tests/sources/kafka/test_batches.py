import pytest
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from streamer.sources.kafka.batches import ValuesBatch


def built(records, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**20)
    for offset, (timestamp, key, value, headers) in enumerate(records):
        builder.append(offset, timestamp, key, value, headers)
    return bytes(builder.build())


@pytest.mark.parametrize("codec", range(5))
def test_values_are_read_as_the_library_reads_them(codec):
    parts = [None, b"", b"x", b"y" * 20_000]
    data = built(
        [
            (10**6 - n**2, parts[n % 4], parts[n // 4 % 4], [("h", b"v")] * (n % 3))
            for n in range(99)
        ],
        codec,
    )
    ours, theirs = (
        [(each.offset, each.timestamp, each.value) for each in kind(data)]
        for kind in (ValuesBatch, DefaultRecordBatch)
    )
    assert ours == theirs


def test_a_header_name_that_stops_the_library_is_stepped_over():
    data = built([(1, None, b"value", [("name", b"")])]).replace(b"name", b"\xff" * 4)
    with pytest.raises(CorruptRecordError):
        list(DefaultRecordBatch(data))
    assert [each.value for each in ValuesBatch(data)] == [b"value"]


def test_an_emptied_marker_is_none():
    with pytest.raises(StopIteration):
        next(DefaultRecordBatch(built([])))
    assert next(ValuesBatch(built([]))) is None
