import gzip
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.config import resolve
from streamer.errors import InputError
from streamer.sources.features import MAX_FEATURES
from streamer.sources.rulebook import Rulebook
from streamer.sources.stdin import StreamSource
from streamer.sources.tables import deliver_table, read_candidates
from streamer.sources.times import TimeBase
from tests.sources.reading import arrivals, json_lines, rulebook

NODES = [("paper", "007", [0.5, -1.0], "db"), ("node", "8", [2.0], None), ("paper", "9", None, "3")]
RECORDS = [
    {"type": "paper", "id": "007", "features": [0.5, -1], "label": "db"},
    {"id": "8", "features": [2]},
    {"type": "paper", "id": "9", "label": "3"},
]
CSV = 'Type,ID,features,label,event_id\npaper,007,"[0.5, -1]",db,x\n,8,[2e0],,x\npaper,9,\\N,3,x\n'
MAPPING = {"event_id": "id", "edges": [{"src": "user", "dst": "label"}]}


def event(time, src):
    return {"timestamp": time, "src": src, "dst": "d"}


def parquet(table):
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def for_nodes(**config):
    return Rulebook(resolve(config), is_for_nodes=True)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("book", [rulebook(), for_nodes(mapping=MAPPING)])
@pytest.mark.parametrize(
    "content",
    [CSV.encode(), json_lines(RECORDS).encode(), parquet(pa.Table.from_pylist(RECORDS))],
    ids=["csv", "json", "parquet"],
)
def test_every_format_gives_the_same_nodes_and_gives_them_once(reader, content, book, pack):
    reader.book = book
    reader.read(pack(content))
    reader.read(content, name="copy")
    assert arrivals(reader.deliveries) == NODES
    assert sum(each.records for each in reader.deliveries) == 3


@pytest.mark.parametrize("form", [list, pd.DataFrame, pa.Table.from_pylist])
def test_a_table_keeps_nodes_in_their_places_among_events(form):
    rows = [RECORDS[0], event(2, "a"), event(1, "b"), *RECORDS[1:], event(3, "c")]
    blank = dict.fromkeys(key for row in rows for key in row)
    delivery = deliver_table(form([blank | row for row in rows]), TimeBase())
    assert arrivals([delivery]) == [NODES[0], "a", "b", *NODES[1:], "c"]
    assert (delivery.records, delivery.filtered, delivery.skipped_edges) == (6, 0, 0)
    assert sum(turn.records for turn in delivery.turns()) == 6


@pytest.mark.parametrize(
    "features",
    [
        pa.array([[1, 2], None, [3, 4]], pa.list_(pa.float32(), 2)),
        pa.array([[9], [1, 2], [], [3, 4]], pa.large_list(pa.int8()))[1:],
        pa.array(["[1, 2]", " ", "[3,4]"]),
        [np.array([1, 2]), float("nan"), (np.float32(3), Decimal(4))],
    ],
)
def test_features_come_in_any_numeric_form(features):
    columns = {"id": [1, 2, 3], "features": features}
    table = pd.DataFrame(columns) if isinstance(features, list) else pa.table(columns)
    delivery = deliver_table(table, TimeBase())
    assert arrivals([delivery]) == [("node", "1", [1, 2], None), ("node", "3", [3, 4], None)]
    assert delivery.filtered == 1


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"features": [1, float("nan")]}, "NaN"),
        ({"features": [1e39]}, "beyond float32"),
        ({"features": [10**400]}, "not an array of finite numbers"),
        ({"features": [1, None]}, "not an array of finite numbers"),
        ({"features": ["1"]}, "not an array of finite numbers"),
        ({"features": [True]}, "not an array of finite numbers"),
        ({"features": np.ones((2, 2))}, "not an array of finite numbers"),
        ({"features": "1 2"}, "not an array of finite numbers"),
        ({"features": "[\ud800]"}, "not an array of finite numbers"),
        ({"features": 3}, "not an array of finite numbers"),
        ({"features": [0] * (MAX_FEATURES + 1)}, "more than 16,384"),
        ({"id": 1.5}, 'id "1.5" is a float'),
        ({"label": ["a", "b"]}, "is nested"),
        ({"type": "a\0"}, "NUL"),
    ],
)
def test_a_bad_record_is_rejected_whole_with_its_place(fields, reason):
    delivery = deliver_table([RECORDS[0], RECORDS[0] | fields, RECORDS[1]], TimeBase())
    [reject] = delivery.rejects
    assert reject.place == "events row 1"
    assert reason in reject.reason
    assert arrivals([delivery]) == NODES[:2]


def test_ids_follow_the_rules_of_edges(reader):
    reader.read("id,label\n42.0,a\nnull,a\n ,a\n5,\n042,a\nNA,b\n")
    assert [node[1] for node in arrivals(reader.deliveries)] == ["042", "NA"]
    assert reader.rejected_lines() == [2]
    assert sum(each.filtered for each in reader.deliveries) == 3


def test_a_record_with_an_end_is_no_node_record(reader):
    reader.read("timestamp,src,dst,id,label\n2,a,b,e1,x\n1,c,,e2,x\n,,,n,x\n")
    assert arrivals(reader.deliveries) == [("node", "n", None, "x"), "a"]
    assert sum(each.skipped_edges for each in reader.deliveries) == 1
    delivery = deliver_table([event(1, "a"), {"src": "a", "id": 1, "label": 1}], TimeBase())
    assert "dst is missing" in delivery.rejects[0].reason


def test_with_a_mapping_only_a_record_with_no_other_field_is_one():
    rows = [{"timestamp": 1, "user": "u", "id": 1, "label": "x"}, {"id": 2, "label": "x", "n": 1}]
    delivery = deliver_table([*rows, *RECORDS], TimeBase(), rulebook(mapping=MAPPING))
    assert arrivals([delivery]) == ["u", *NODES]
    assert delivery.filtered == 1


def test_a_stray_quote_costs_only_its_own_line(reader):
    reader.read('id,features\n1,"[1, 2]"\n2,"[1, 2\n3,"[3, 4]"\n4,"[5,\n6, 7, 8]"\n')
    assert [node[1] for node in arrivals(reader.deliveries)] == ["1", "3", "4"]
    assert reader.rejected_lines() == [3]


@pytest.mark.parametrize("stop_after", range(1, 7))
def test_a_file_gives_its_nodes_first_and_each_once_wherever_it_is_stopped(reader, stop_after):
    rows = [event(2, "b"), RECORDS[0], {"id": 1, "features": "?"}, event(1, "a"), *RECORDS[1:]]
    reader.read(json_lines(rows), stop_after=stop_after, chunk_rows=1)
    reader.read(json_lines([*rows, RECORDS[0]]))
    assert arrivals(reader.deliveries) == [*NODES, "a", "b", NODES[0]]
    assert reader.rejected_lines() == [3]


def test_a_last_line_that_was_cut_in_an_ignored_column_is_not_repeated(reader):
    reader.read("id,label,event_id\n1,a,x")
    reader.read("id,label,event_id\n1,a,xyz\n2,b,x\n")
    assert [node[1] for node in arrivals(reader.deliveries)] == ["1", "2"]


def test_events_under_other_names_are_not_taken_for_node_records(reader):
    with pytest.raises(InputError, match="no column timestamp or src or dst"):
        reader.read("id,when,user,item,label\n1,5,a,b,fraud\n")


def test_standard_input_keeps_the_order_of_arrival():
    content = json_lines([event(2, "a"), RECORDS[0], event(1, "b"), RECORDS[1]]).encode()
    with StreamSource(io.BytesIO(content), TimeBase()) as source:
        assert arrivals(source) == ["a", NODES[0], "b", NODES[1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("node_id,label\n1,a\n", "needs one id.*node_id"),
        ("id,label,label\n1,a,b\n", "needs one id"),
        ("paper,1,2\npaper,2,0\n", "in a header"),
        ('{"id": 1, "vector": [1]}\n', "line 1: a node record needs one id"),
        ("id,label\n1,\n", "none of the 1 records has both"),
        (json_lines([RECORDS[0], event(1, "a")]), "line 2: this is an event"),
    ],
)
def test_a_file_of_nodes_that_holds_something_else_is_refused(reader, content, message):
    reader.book = for_nodes()
    with pytest.raises(InputError, match=message):
        reader.read(content)


def test_a_node_record_is_no_candidate():
    with pytest.raises(InputError, match="row 1: src or dst is missing"):
        read_candidates([event(1, "a"), RECORDS[0]], TimeBase(), 0)
