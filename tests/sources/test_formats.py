import gzip
import io
import os
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.errors import InputError
from streamer.sources.files import FileSource
from streamer.sources.formats import decode
from streamer.sources.lines import MAX_RECORD_BYTES
from streamer.sources.rulebook import DEFAULT_RULES
from streamer.sources.rules import to_events
from streamer.sources.times import TimeBase
from tests.sources.reading import HEADER, csv_of, parquet_of, triples

ROWS = [(1, "007", "NA"), (2, "1234567890123456789", "é x")]
CSV = csv_of(ROWS)
JSON = """{"timestamp":1,"src":"007","dst":"NA"}
{"timestamp":"2","src":1234567890123456789,"dst":"é x"}
"""
FORMS = {
    "csv": CSV.encode(),
    "json": JSON.encode(),
    "parquet": parquet_of(ROWS),
    "bom and crlf": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "json with bom and crlf": JSON.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines": ("\n" + CSV.replace("\n", "\n \n,,\n")).encode(),
    "no last line break": CSV.rstrip().encode(),
    "semicolons": CSV.replace(",", ";").encode(),
    "tabs": CSV.replace(",", "\t").encode(),
    "padded": CSV.replace(",", ", ").replace("NA", '"NA"').encode(),
    "header case": CSV.replace(HEADER, ' Timestamp ,"SRC",Dst\n').encode(),
    "title": ("Sales for 2024\nby a, b and c\n\n" + CSV).encode(),
    "common names": CSV.replace(HEADER, "Time,Source,Target\n").encode(),
    "common names in json": JSON.replace("src", "from").replace("dst", "to").encode(),
    "no header": "007,NA,1\n1234567890123456789,é x,2\n".encode(),
    "edge list": '# a comment\n 007 \t NA  1\n1234567890123456789 "é x" 2\n'.encode(),
    "comments among edges": "007\tNA\t1\n# part 2\n%\n1234567890123456789\té x\t2\n".encode(),
    "columns in a comment": '#Format: t, from, to\n1 007 NA\n2 1234567890123456789 "é x"'.encode(),
    "title with column names": ("Sales from shops to people by date\n" + CSV).encode(),
    "comment with column names": (
        '# From a to b at time t\n007 NA 1\n1234567890123456789 "é x" 2\n'.encode()
    ),
    "aligned": CSV.replace(",", "  |  ").encode(),
    "header as a comment": ("# " + CSV).encode(),
    "extra columns": CSV.replace("\n", ',"x\n""y""",\n').replace('"x\n""y"""', "note", 1).encode(),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_events(reader, form, pack):
    assert reader.read(pack(FORMS[form])) == ROWS
    assert reader.rejects == []


@pytest.mark.parametrize("name", ['it\'s "x".csv', "*[a].csv", "src=9/part.csv", "a.parquet"])
def test_a_path_is_only_a_path(reader, name):
    (reader.folder / name).parent.mkdir(exist_ok=True)
    assert reader.read(CSV, name) == ROWS


def test_a_file_with_no_header_takes_its_columns_and_separator_from_the_settings(reader):
    reader.configure(input={"columns": ["Time", "x", "src", "dst"], "separator": ";"})
    assert reader.read("1;a,b,c,d;e;f\n") == [(1, "e", "f")]
    assert reader.read(CSV.replace(",", ";")) == ROWS


def test_a_common_name_is_only_an_extra_column_beside_the_proper_one(reader):
    assert reader.read("timestamp,time,src,dst,source,target\n1,9,,b,w,x\n2,9,c,d,w,x\n") == [
        (2, "c", "d")
    ]


@pytest.mark.parametrize(
    ("treatment", "ids"),
    [
        ("reject", ["7", "1.5", "v1.0"]),
        ("integer", ["7", "1.5", "v1.0", "42"]),
        ("text", ["7", "1.5", "v1.0", "42.0", "1.23457E+18"]),
    ],
)
def test_csv_ids_that_were_saved_as_floats_are_never_guessed(reader, treatment, ids):
    reader.configure(input={"float_ids": treatment})
    written = ["7", "1.5", "v1.0", "42.0", "1.23457E+18"]
    assert [src for _, src, _ in reader.read(csv_of((1, each, "b") for each in written))] == ids
    assert ["float" in reject.reason for reject in reader.rejects] == [True] * (5 - len(ids))


def test_ids_that_a_spreadsheet_rounded_are_rejected_with_a_decimal_comma_too(reader):
    rows = ["1,23457E+18;b;1;", "a;b;2;1.23457E+18", "a;b;3;", "a;b;4;"]
    reader.read("src;dst;time;event_id\n" + "\n".join(rows))
    assert reader.rejected_lines() == [2, 3]


@pytest.mark.parametrize("header", ["", "src,dst,time\n"])
def test_an_id_in_braces_does_not_make_json_of_csv(reader, header):
    assert reader.read(header + "{6F96-19FF},b,1\n") == [(1, "{6F96-19FF}", "b")]


def test_a_written_null_is_no_event_id(reader):
    reader.read("time,src,dst,event_id\n1,a,b,NULL\n2,a,b,\\N\n3,a,b,null\n4,a,b,x\n")
    assert reader.deliveries[0].events.event_id.to_pylist() == [None, None, None, "x"]


def test_a_far_date_from_spark_does_not_wrap_around(reader):
    reader.configure(time={"max_ahead": "unlimited"})
    rows = [(datetime(9999, 1, 1, tzinfo=UTC), "a", "b")]
    [(time, *_)] = reader.read(parquet_of(rows, use_deprecated_int96_timestamps=True))
    assert time == "9999-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("mark", "weights"),
    [("auto", [0.125, 2.5]), (".", [0.125, 2.5, 1.25, 1250]), (",", [2.5, 1250, 1.25])],
)
def test_a_weight_that_could_be_read_in_two_ways_needs_a_setting(reader, mark, weights):
    reader.configure(input={"decimal_mark": mark})
    written = ["1"] * 3 + ["0.125", "2.5", "2,5", "1.250", "1,250"]
    reader.read("time;src;dst;weight\n" + "".join(f"1;a;b;{each}\n" for each in written))
    assert reader.deliveries[-1].events.weight.tolist()[3:] == weights
    assert all("input.decimal_mark" in reject.reason for reject in reader.rejects)


def test_quoted_fields_keep_separators_quotes_and_line_breaks(reader):
    events = reader.read(HEADER + '1,"a,""b""","c\n\nd"\n2,5" disk,e\nbad\n')
    assert events == [(1, 'a,"b"', "c\n\nd"), (2, '5" disk', "e")]
    assert reader.rejected_lines() == [6]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"5,a", "2 fields"),
        (b"5,a,b,c", "4 fields"),
        (b'5,"a,b', "quote"),
        (b'5,"a"x,b', "quote"),
        (b"5,a,b\rc", "carriage return"),
        (b"5,\xff,b", "UTF-8"),
        (b"5,a\0,b", "NUL"),
        (b"5,a," + b"b" * 5 * MAX_RECORD_BYTES, "longer"),
    ],
    ids=lambda value: value[:12],
)
def test_a_malformed_csv_line_is_one_reject(reader, line, cause):
    events = reader.read(HEADER.encode() + b"\n1,a,b\n" + line + b'\n2,c,d\n3,"e",f\n')
    assert events == [(1, "a", "b"), (2, "c", "d"), (3, "e", "f")]
    [reject] = reader.rejects
    assert reject.place.endswith("events line 4")
    assert cause in reject.reason
    assert reject.record.startswith("5,")
    assert len(reject.record) <= 500


def test_two_stray_quotes_do_not_swallow_the_records_between_them(reader):
    events = reader.read(HEADER + '1,a,"b\n2,c,d\n3,e,f"\n')
    assert events == [(2, "c", "d"), (3, "e", 'f"')]
    assert reader.rejected_lines() == [2]


@pytest.mark.parametrize(
    "line",
    [
        b'{"timestamp":',
        b"5",
        b"null",
        b'{"src":"\xff"}',
        b'{"a":' * 99_999,
        b'{"timestamp":1,"src":1,"dst":2,"a":' + b"[" * 100 + b"]" * 100 + b"}",
        b'{"src":%s}' % (b"9" * 5000),
    ],
    ids=lambda value: value[:12],
)
def test_a_malformed_json_line_is_one_reject_even_as_the_first(reader, line):
    assert reader.read(line + b"\n" + JSON.encode()) == ROWS
    assert reader.rejected_lines() == [1]


def test_bad_text_in_parquet_is_one_reject(reader):
    src = pa.array([b"a", b"\xff", b"c"]).view(pa.string())
    file = io.BytesIO()
    pq.write_table(pa.table({"timestamp": [1, 2, 3], "src": src, "dst": [1, 2, 3]}), file)
    assert reader.read(file.getvalue()) == [(1, "a", "1"), (3, "c", "3")]
    assert reader.rejects[0].place.endswith("events row 2")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no records"),
        (HEADER, "no records"),
        (parquet_of([]), "no records"),
        (gzip.compress(CSV.encode())[:-9], "cut short"),
        (parquet_of(ROWS)[:-9], "Parquet file is damaged"),
        ("when,src,dst\n1,a,b\n", "no column timestamp.*mapping.timestamp"),
        ("date,time,src,dst\n1,1,a,b\n", "both time and date.*mapping.timestamp"),
        ("time,from,to,source,target\n1,a,b,c,d\n", "both source/target and from/to"),
        ("time,source,dst\n1,web,b\n", "no column src"),
        ("1700000000,5,6\n", "time may not be last.*input.columns"),
        ("2024-01-31,5,123456789012\n", "time may not be last"),
        ("1700000000,a,b\n", "input.columns"),
        ("time src dst\n1 5 a b\n", "4 fields, where the header has 3"),
        ("# src dst weight\n1 2 5\n", "no column timestamp"),
        (HEADER + "2024-01-31+02:00,a,b\n", "set time.format"),
        ("1 2 1 1700000000\n", "input.columns"),
        (HEADER + "1,,b\n2,a,null\n", "none of the 2 records gives an edge"),
        ("timestamp,src,dst,SRC\n1,a,b,c\n", "more than one column"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (CSV.replace("\n", "\r"), "LF or CRLF"),
        (b"\x28\xb5\x2f\xfd\x01", "not UTF-8 CSV"),
        ('[{"timestamp": 1}]', "JSON array"),
        (
            HEADER + "1,a,b\n1,a\n1/2/2024,a,b\n3/4/2024,a,b\n",
            "2 of them like .* line 4: timestamp",
        ),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_an_unreadable_file_is_refused_on_opening(reader, content, cause):
    with pytest.raises(InputError, match=cause):
        reader.open(content)
    assert reader.times.to_json() == TimeBase().to_json()


@pytest.mark.parametrize(
    ("make", "cause"), [(str, "No such file"), (os.mkdir, "folder"), (os.mkfifo, "standard input")]
)
def test_what_is_not_a_file_is_refused(tmp_path, make, cause):
    make(tmp_path / "input")
    with pytest.raises(InputError, match=cause):
        FileSource(tmp_path / "input", TimeBase(), {})


def decoded(pieces):
    times, events, rejects, content = TimeBase("s"), [], [], []
    for block in filter(None, decode(iter(pieces), "input", DEFAULT_RULES)):
        outcome = to_events(block.records, times, DEFAULT_RULES)
        new_events, new_rejects = outcome.events, outcome.rejects.values()
        events += zip(new_events.place, triples(new_events, times), strict=True)
        rejects += new_rejects
        content += block.content.to_pylist()
    return events, rejects, content


fragments = [b"1", b"a", b",", b'"', b"\n", b"\r", b" ", b"\0", b"\xff", b"1,a,", b"\n2,b,c\n"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(fragments), max_size=25).map(b"".join), st.integers(1, 9))
def test_any_bytes_read_the_same_in_any_pieces_and_lose_no_good_line(body, size):
    data = HEADER.encode() + body
    events, rejects, content = decoded([data])
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    assert decoded(pieces) == (events, rejects, content)
    for line, text in enumerate(data.split(b"\n"), 1):
        assert text != b"2,b,c" or (line, (2, "b", "c")) in events


openings = [b"Title 1 2\n", b"# c\n", b"\n", b"a b 1\n", b"a,b,1\n", HEADER.encode(), b"{}\n"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(openings + fragments) | st.binary(max_size=4), max_size=12))
def test_any_opening_is_read_or_refused_with_a_message(pieces):
    try:
        events, rejects, _ = decoded(pieces)
    except InputError as error:
        assert str(error).startswith("input: ")  # noqa: PT017
    else:
        places = [place for place, _ in events] + [int(r.place.split()[-1]) for r in rejects]
        assert len(set(places)) == len(places) <= b"".join(pieces).count(b"\n") + 1
