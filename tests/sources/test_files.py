import gzip
import json
import os
from collections import Counter
from contextlib import closing
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.sources.files import FileSource
from streamer.sources.spool import MAX_RUNS, Selection, Spool
from streamer.sources.times import TimeBase
from tests.sources.reading import HEADER, Reader, csv_of, parquet_of

OLD = [(5, "a", "b"), (3, "c", "d"), (5, "e", "f"), (3, "g", "h")]
NEW = [(9, "i", "j"), (1, "k", "l")]


def by_time(rows):
    return sorted(rows, key=itemgetter(0))


def test_the_same_content_is_learned_once_under_any_name(reader):
    content = csv_of(OLD) + "bad\n"
    assert reader.read(content) == by_time(OLD)
    assert reader.read(gzip.compress(content.encode()), "copy.gz") == []
    with reader.open(content.replace("\n", "\r\n") + "\r\n") as source:
        assert (source.unread, source.already_read, list(source)) == (0, 5, [])
    assert reader.rejected_lines() == [6]
    assert json.loads(json.dumps(reader.positions)) == reader.positions


@pytest.mark.parametrize("write", [csv_of, parquet_of])
def test_a_grown_file_continues_and_its_older_copy_adds_nothing(reader, write):
    reader.read(write(OLD))
    with reader.open(write(OLD + NEW)) as source:
        assert (source.unread, source.already_read) == (2, 4)
        assert reader.take(source) == by_time(NEW)
    assert reader.read(write(OLD)) == []


def test_parquet_is_known_by_its_values_and_not_by_its_encoding(reader):
    reader.read(parquet_of(OLD))
    as_floats = [(float(time), src, dst) for time, src, dst in OLD + NEW]
    assert reader.read(parquet_of(as_floats, row_group_size=3, compression="zstd")) == by_time(NEW)


def test_a_different_file_under_an_old_name_is_new(reader, caplog):
    reader.read(csv_of(OLD))
    assert reader.read(csv_of(NEW)) == by_time(NEW)
    assert not caplog.records
    caplog.set_level("INFO")
    assert reader.read(csv_of(OLD[:1] + NEW * 2)) == by_time(OLD[:1] + NEW * 2)
    assert "starts like a file that was learned before" in caplog.text


@pytest.mark.parametrize("deliveries", range(6))
def test_a_killed_segment_is_finished_before_what_the_file_gained(reader, deliveries):
    content = csv_of(OLD) + "bad\n"
    reader.read(content, stop_after=deliveries, chunk_rows=1)
    reader.read(content + csv_of(NEW).removeprefix(HEADER), chunk_rows=3)
    assert reader.events == (by_time(OLD) + by_time(NEW) if deliveries else by_time(OLD + NEW))
    assert reader.rejected_lines() == [6]


def test_a_line_cut_in_an_ignored_column_is_not_learned_again(reader):
    content = "timestamp,src,dst,note\n1,a,b,hello\n2,c,d,world\n"
    reader.read(content[:-3])
    assert reader.read(content) == []


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 34), st.integers(0, 5)), max_size=4))
def test_a_file_cut_and_killed_anywhere_gives_every_record_once(tmp_path_factory, runs):
    start = csv_of([(7, "a", "b"), (4, "c", "d"), (4, "w", "x"), (8, "y", "z")])
    rest = '2,e,ff\r\n\n9,"g\nh",i\n1,j,"k"\n3,l,mm\n'
    reader = Reader(tmp_path_factory.mktemp("cut"))
    for cut, deliveries in sorted(runs):
        reader.read(start + rest[:cut], stop_after=deliveries, chunk_rows=1)
    reader.read(start + rest)
    counts = Counter(reader.events)
    for event in Reader(reader.folder).read(start + rest):
        assert counts.pop(event) == 1
    # A line that was cut inside its last id cannot be told from a whole one.
    assert set(counts) <= {(2, "e", "f"), (3, "l", "m")}
    assert reader.read(start + rest) == []


def test_a_change_after_opening_waits_for_the_next_run(reader):
    with reader.open(csv_of(OLD)) as source:
        (reader.folder / "events").write_text(csv_of(NEW))
        assert reader.take(source) == by_time(OLD)
    assert reader.read(csv_of(OLD + NEW)) == by_time(NEW)


def test_the_unit_of_time_comes_from_the_whole_file(reader):
    rows = [(0, "a", "b")] * 70_000 + [(1_700_000_000_000, "a", "b")] * 70_001
    with reader.open(parquet_of(rows)) as source:
        assert not any(delivery.rejects for delivery in source)
    assert reader.times.to_json()["unit"] == "ms"


def test_a_sort_of_more_runs_than_merge_at_once_is_stable():
    time = np.random.default_rng(0).integers(0, 1000, 800_000)
    place = np.arange(1, len(time) + 1)
    rows = pa.record_batch({"time": time, "place": place, "last_line": place})
    expected = place[np.argsort(time, kind="stable")]
    with closing(Spool()) as spool:
        step = len(rows) // (MAX_RUNS + 20)
        for start in range(0, len(rows), step):
            spool.add(rows[start : start + step])
        spool.seal()
        reached = int(expected[300_000])
        rest = Selection(0, len(rows), (int(time[reached - 1]), reached))
        merged = np.concatenate([batch["place"] for batch in spool.in_order(rest)])
        assert np.array_equal(merged, expected[300_001:])
        assert spool.count(rest) == len(merged)


@pytest.mark.skipif("STREAMER_DATA" not in os.environ, reason="STREAMER_DATA is not set")
def test_the_public_data_sets_have_no_rejects():
    for path in Path(os.environ["STREAMER_DATA"]).glob("*/events.csv.gz"):
        with FileSource(path, TimeBase(), {}) as source:
            assert sum(len(delivery.events) for delivery in source) == source.unread
