import io

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.engine.repeats import Repeats
from streamer.errors import InputError, SettingsError
from streamer.sources.stdin import StreamSource
from streamer.sources.tables import deliver_table, read_candidates
from streamer.sources.times import TimeBase
from tests.sources.reading import json_lines, rulebook

EDGE = {"timestamp": 1, "src_type": "user", "src": "ann", "dst": "tea"}
ERASURE = {"timestamp": 2, "src_type": "user", "src": "ann", "op": "erase"}


def acts(events):
    """Such as `ann>tea` for an edge, and `user ann` for an erasure."""
    assert events.is_removal[events.is_erasure].all()
    columns = events.is_erasure, events.src_type, events.src, events.dst
    rows = zip(*(each.tolist() for each in columns), strict=True)
    return [f"{kind} {src}" if erases else f"{src}>{dst}" for erases, kind, src, dst in rows]


def deliver(rows, *rules, **mapping):
    book = rulebook(mapping={"edges": list(rules), **mapping})
    return deliver_table(rows, TimeBase("s"), book)


def as_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pandas(pd.DataFrame(rows)), file)
    return file.getvalue()


def as_csv(rows):
    return pd.DataFrame(rows).to_csv(index=False).encode()


@pytest.mark.parametrize("write", [as_csv, as_parquet, lambda rows: json_lines(rows).encode()])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([EDGE, ERASURE, EDGE | {"timestamp": 3}], ["ann>tea", "user ann", "ann>tea"]),
        ([ERASURE, ERASURE | {"src": "bob", "op": " Erase"}], ["user ann", "user bob"]),
    ],
    ids=["among edges", "with no dst column"],
)
def test_every_format_gives_erasures_in_their_place(reader, write, rows, expected):
    reader.read(write(rows))
    with StreamSource(io.BytesIO(write(rows)), TimeBase()) as piped:
        for deliveries in reader.deliveries, list(piped):
            assert [act for each in deliveries for act in acts(each.events)] == expected
            assert not any(each.rejects or each.skipped_edges for each in deliveries)


@pytest.mark.parametrize("table", [list, pd.DataFrame, pa.Table.from_pylist])
def test_what_only_an_edge_needs_is_ignored(table):
    delivery = deliver(table([ERASURE | {"dst": 1.5, "weight": -1, "relation": "a\0"}]))
    assert (acts(delivery.events), delivery.rejects) == (["user ann"], [])


@pytest.mark.parametrize("table", [list, pd.DataFrame])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ERASURE | {"src": ""}, "names no node"),
        (ERASURE | {"src": "null", "dst": "ann"}, "names no node"),
        (ERASURE | {"src": None, "dst": None, "id": "ann", "label": "x"}, "names no node"),
        (ERASURE | {"src": 1.5}, "whole number"),
        (ERASURE | {"op": "erased", "dst": ""}, "not add, remove or erase"),
        (ERASURE | {"op": "add"}, "dst is missing"),
    ],
)
def test_a_row_that_is_neither_edge_nor_erasure_is_rejected(table, row, cause):
    delivery = deliver(table([ERASURE, row]))
    [reject] = delivery.rejects
    assert cause in reject.reason
    assert (acts(delivery.events), delivery.records, delivery.skipped_edges) == (["user ann"], 2, 0)


def test_an_erasure_is_no_candidate():
    with pytest.raises(InputError, match="row 1: an erasure has no score"):
        read_candidates([EDGE, ERASURE], TimeBase(), 0)


def test_a_rule_erases_after_the_records_edges_and_needs_no_dst():
    closing = {"where": {"kind": "close"}, "src_type": "user", "src": "users[]", "op": "erase"}
    rows = [
        {"timestamp": 1, "kind": "close", "users": ["ann", "bob", "ann"]},
        {"timestamp": 2, "kind": "view", "users": ["cy"]},
        {"timestamp": 3, "kind": "close"},
    ]
    delivery = deliver(rows, closing, {"src": "users[]", "dst": "kind"})
    assert acts(delivery.events) == [
        *("ann>close", "bob>close", "ann>close", "user ann", "user bob", "cy>view")
    ]
    assert [reject.place for reject in delivery.rejects] == ["events row 2"]
    with pytest.raises(SettingsError, match="`dst` is missing"):
        deliver(rows, closing | {"op": "remove"})


def test_a_rule_with_no_filter_erases_only_where_its_field_is():
    rows = [{"timestamp": 1, "gone": "ann"}, {"timestamp": 2, "other": "bob"}]
    delivery = deliver(rows, {"src": "gone", "op": "erase"})
    assert (acts(delivery.events), delivery.filtered) == (["node ann"], 1)


def test_an_op_from_a_field_erases_once_though_the_edges_array_is_absent():
    shared = {"src_type": "user", "src": "user", "op": {"field": "action"}, "unless": {"bot": 1}}
    rules = (
        shared | {"dst": "items[].sku", "where": {"items[].kind": "tea"}},
        shared | {"dst": "shops[]"},
        shared | {"src": "shop", "dst": "town"},
    )
    rows = [
        {"timestamp": 1, "user": "ann", "items": [{"sku": "t1", "kind": "tea"}]},
        {"timestamp": 2, "user": "ann", "action": "erase"},
        {"timestamp": 3, "user": "bob", "action": "erase", "bot": 1},
    ]
    delivery = deliver(rows, *rules)
    assert acts(delivery.events) == ["ann>t1", "user ann"]
    assert ["no rule applies" in reject.reason for reject in delivery.rejects] == [True]


def change(table, op, before, after):
    source = {"table": table, "ts_ms": 5000}
    return {"op": op, "before": before, "after": after, "source": source}


def test_a_database_delete_erases_only_by_a_rule_that_asks_for_deletes():
    rules = (
        {"where": {"__source.table": "users", "__op": "d"}, "src": "id", "op": "erase"},
        {"where": {"__source.table": "users", "closed": True}, "src": "id", "op": "erase"},
        {"where": {"__source.table": "requests", "__op": "c"}, "src": "user", "op": "erase"},
        {"where": {"__source.table": "users"}, "src": "id", "dst": "town"},
    )
    ann, bob = {"id": "ann", "town": "Ely"}, {"id": "bob", "town": "Rye"}
    rows = [
        change("users", "c", None, ann),
        change("users", "d", {"id": "ann"}, None),
        change("users", "u", bob, bob | {"closed": True}),
        change("users", "u", bob | {"closed": True}, bob),
        change("requests", "c", None, {"user": "cy"}),
        change("requests", "d", {"user": "cy"}, None),
    ]
    delivery = deliver(rows, *rules)
    assert acts(delivery.events) == ["ann>Ely", "node ann", "node bob", "node cy"]
    assert (delivery.filtered, delivery.rejects) == (2, [])


def test_a_rule_that_names_only_a_table_must_say_which_changes_erase():
    rule = {"where": {"__source.table": "users"}, "src": "id", "op": "erase"}
    with pytest.raises(SettingsError, match=r'rule 1 of mapping\.edges.*__op = "d"'):
        deliver([change("users", "r", None, {"id": "ann"})], rule)


@pytest.mark.parametrize("mark", [{"__deleted": True}, {"__op": "d"}])
def test_a_flattened_delete_erases_by_a_rule_that_asks_for_it_and_adds_nothing(mark):
    rules = {"where": mark, "src": "id", "op": "erase"}, {"src": "id", "dst": "town"}
    events = deliver([{"timestamp": 1, "id": "ann", "town": "Ely"} | mark], *rules).events
    assert (acts(events), events.is_removal.all()) == (["ann>Ely", "node ann"], True)


@pytest.mark.parametrize("write", [as_csv, as_parquet, lambda rows: json_lines(rows).encode()])
def test_an_op_that_no_rule_reads_is_neither_lost_nor_learned_as_an_edge(reader, write):
    others = [EDGE | {"op": op} for op in ("add", "click", None)]
    rows = [EDGE | {"op": "remove"}, EDGE | {"op": "erase"}, ERASURE, *others]
    reader.configure(mapping={"edges": [{"src": "src", "dst": "dst"}]})
    assert len(reader.read(write(rows))) == len(others)
    assert ['op = { field = "op" }' in each.reason for each in reader.rejects] == [True] * 3


def test_an_op_may_mean_something_else_where_the_rules_say_so():
    row, rule = EDGE | {"op": "remove", "kind": "gone"}, {"src": "src", "dst": "dst"}
    for own in {"relation": {"field": "op"}}, {"op": "remove"}, {"where": {"kind": "view"}}:
        assert deliver([row], rule | own).rejects == []


def test_an_erasure_repeats_only_the_very_same_erasure():
    rows = [EDGE, EDGE | {"op": "remove"}, ERASURE, ERASURE | {"src": "bob"}]
    rows += [ERASURE | {"timestamp": 3}, ERASURE]
    events = deliver([row | {"event_id": "one"} for row in rows]).events
    assert Repeats(100).admit(events).tolist() == [0, 1, 2, 3, 4]


def test_an_erasure_behind_an_edge_is_no_repeat_of_that_edge():
    rules = {"src": "src", "dst": "dst"}, {"where": {"op": "erase"}, "src": "src", "op": "erase"}
    events = deliver([EDGE, EDGE | ERASURE], *rules, event_id="src").events
    assert acts(Repeats(100).without_repeats(events)) == ["ann>tea", "ann>tea", "node ann"]
