import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.sources.tables import deliver_table
from streamer.sources.times import TimeBase
from tests.sources.reading import Reader, edges_of, rulebook

RULES = [
    {"src": "id", "relation": "in", "dst": "category", "where": {"__source.table": "products"}},
    {"src": "id", "relation": "tag", "dst": "tags[]"},
]
BOOK = rulebook(mapping={"timestamp": "created", "event_id": "id", "edges": RULES})
OLD = {"id": "p", "created": 1000, "category": "tea", "tags": ["a", "b"]}
NEW = OLD | {"category": "pots", "tags": ["b", "c"]}


def change(op, before, after, second=2000):
    source = {"table": "products", "ts_ms": second * 1000}
    return {"op": op, "before": before, "after": after, "source": source, "ts_ms": 9_000_000}


def deliver(rows):
    return deliver_table(rows, TimeBase("s"), BOOK)


@pytest.mark.parametrize(
    "wrap", [list, pa.Table.from_pylist, lambda rows: [{"schema": {}, "payload": r} for r in rows]]
)
def test_changes_add_and_remove_only_the_edges_that_differ(wrap):
    rows = [change("c", None, OLD), change("u", OLD, NEW, 3000), change("d", NEW, None, 4000)]
    events = deliver(wrap(rows)).events
    assert edges_of(events) == [
        *("p in tea", "p tag a", "p tag b"),
        *("-p in tea", "-p tag a", "p in pots", "p tag c"),
        *("-p in pots", "-p tag b", "-p tag c"),
    ]
    assert (events.time // 10**6).tolist() == [1000] * 3 + [3000] * 4 + [4000] * 3


def test_a_row_with_no_time_gets_the_databases_and_needs_no_mapping():
    rows = [change("r", None, {"src": 1, "dst": 2}), change("d", {"src": 1, "dst": 2}, None)]
    delivery = deliver_table([*rows, change("m", None, None)], TimeBase())
    assert edges_of(delivery.events) == ["1 link 2", "-1 link 2"]
    assert (delivery.events.time.tolist(), delivery.filtered) == ([2000 * 10**6] * 2, 1)


def test_changes_are_read_from_a_parquet_file(tmp_path):
    changes = pa.Table.from_pylist([change("c", None, {"src": "a", "dst": "b"})])
    pq.write_table(changes, path := tmp_path / "changes.parquet")
    assert Reader(tmp_path).read(path.read_bytes()) == [("1970-01-01T00:33:20Z", "a", "b")]


def test_an_update_of_other_columns_is_filtered():
    delivery = deliver([change("u", OLD, OLD | {"price": 5}), {"schema": None, "payload": None}])
    assert (len(delivery.events), delivery.filtered) == (0, 2)


@pytest.mark.parametrize(
    ("record", "cause"),
    [(change("u", None, NEW), "REPLICA IDENTITY FULL"), (change("t", None, None), "no insert")],
)
def test_a_change_whose_edges_are_unknown_is_rejected(record, cause):
    [reject] = deliver([record, change("c", None, OLD)]).rejects
    assert cause in reject.reason


def test_only_the_very_same_change_has_the_same_event_id():
    rows = [change("c", None, OLD), change("d", OLD, None), change("c", None, OLD, 3000)]
    events = deliver([*rows, rows[0] | {"ts_ms": 1}]).events
    ids = events.event_id.filter(events.starts_record).to_pylist()
    assert (len(set(ids)), ids[3]) == (3, ids[0])


def test_a_change_made_again_in_the_same_instant_is_no_repeat():
    row = change("c", None, OLD)
    events = deliver([row | {"source": row["source"] | {"pos": at}} for at in (4, 9, 4)]).events
    first, second, retried = events.event_id.drop_null().to_pylist()
    assert first == retried != second


def test_an_update_removes_only_the_copies_of_an_edge_that_the_row_has_lost():
    before, after = OLD | {"tags": ["a", "a", "b"]}, OLD | {"tags": ["a"]}
    events = deliver([change("u", before, after)]).events
    assert (edges_of(events), events.is_single.all()) == (["-p tag a", "-p tag b"], True)


@pytest.mark.parametrize(
    ("before", "is_rejected"),
    [
        ({"id": 1}, True),
        ({"id": 1, "user": None, "item": None, "at": None}, True),
        ({"id": 1, "user": "", "item": "", "at": 0}, True),
        ({"id": 1, "user": 0, "item": 0, "at": 0}, True),
        ({"id": 1, "user": 0, "item": 0, "at": 1000}, False),
        ({"id": 1, "user": None, "item": "tea", "at": 1000}, False),  # a guest's order
        ({"id": 1, "name": "another table"}, False),
    ],
)
def test_a_delete_with_only_its_rows_key_is_rejected(before, is_rejected):
    book = rulebook(mapping={"timestamp": "at", "edges": [{"src": "user", "dst": "item"}]})
    rows = [change("c", None, {"user": "ann", "item": "tea", "at": 5}), change("d", before, None)]
    rejects = deliver_table(rows, TimeBase("s"), book).rejects
    assert ["REPLICA IDENTITY FULL" in each.reason for each in rejects] == [True] * is_rejected


def test_rules_that_read_the_mark_of_a_flattened_delete_decide_alone():
    rule = {"src": "id", "dst": "category"}
    kept, gone = {"unless": {"__deleted": True}}, {"where": {"__deleted": True}, "op": "remove"}
    rows = [OLD | {"__deleted": mark} for mark in ("false", "true")]
    for rules, expected in ([kept], ["p link tea"]), ([kept, gone], ["p link tea", "-p link tea"]):
        book = rulebook(mapping={"timestamp": "created", "edges": [rule | own for own in rules]})
        assert edges_of(deliver_table(rows, TimeBase(), book).events) == expected


def test_a_file_never_sorts_an_insert_after_its_delete(reader):
    row = {"src": 1, "dst": 2, "time": "2024-01-31T12:00:00.5"}
    rows = change("c", None, row, 1706702400), change("d", row, None, 1706702400)
    reader.read("".join(json.dumps(each) + "\n" for each in rows))
    assert [e for d in reader.deliveries for e in edges_of(d.events)] == ["1 link 2", "-1 link 2"]
