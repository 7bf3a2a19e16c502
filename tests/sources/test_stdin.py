import gzip
import io
import os
import subprocess
import sys
import zlib

import pytest

from streamer.errors import InputError
from streamer.sources.stdin import StreamSource
from streamer.sources.times import TimeBase
from tests.sources.reading import HEADER, csv_of, parquet_of

ROWS = [(5, "a", "b"), (3, "c", "d")]
JSON = b'{"timestamp":5,"src":"a","dst":"b"}\n{"timestamp":3,"src":"c","dst":"d"}'


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "content", [csv_of(ROWS).encode(), JSON, parquet_of(ROWS)], ids=["csv", "json", "parquet"]
)
def test_a_stream_keeps_arrival_order_and_has_no_position(reader, content, pack):
    with StreamSource(io.BytesIO(pack(content)), reader.times) as source:
        assert reader.take(source) == ROWS
    assert reader.positions == {}


@pytest.mark.parametrize("gzipped", [False, True])
def test_a_slow_pipe_holds_nothing_back_and_reports_that_it_is_idle(gzipped):
    packer = zlib.compressobj(wbits=31)
    read_end, write_end = os.pipe()
    with (
        os.fdopen(read_end, "rb") as stream,
        StreamSource(stream, TimeBase()) as source,
        os.fdopen(write_end, "wb", buffering=0) as pipe,
    ):
        deliveries = iter(source)

        def send(text):
            data = text.encode()
            pipe.write(packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) if gzipped else data)
            arrived = (next(deliveries).events for _ in range(100))
            return next(filter(len, arrived)).src.to_pylist()

        assert len(next(deliveries).events) == 0
        assert send(HEADER + "1,a,b\n2,c") == ["a"]
        assert len(next(deliveries).events) == 0
        assert send("c,d\n") == ["cc"]
        assert send('3,"stray,e\n4,f,g\n') == ["f"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no records"),
        (HEADER.encode() + b"1,a,b\nx\ny\n", "2 of 3"),
        (gzip.compress(JSON)[:-4], "cut short"),
    ],
    ids=["empty", "rejected", "truncated"],
)
def test_an_unreadable_stream_ends_in_an_error(reader, content, cause):
    with (
        StreamSource(io.BytesIO(content), reader.times) as source,
        pytest.raises(InputError, match=cause),
    ):
        reader.take(source)


def test_a_process_can_exit_while_its_input_is_still_open():
    program = (
        "import sys; from streamer.sources.stdin import StreamSource, TimeBase\n"
        "with StreamSource(sys.stdin.buffer, TimeBase()) as source: next(iter(source))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 0
