import io
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.errors import InputError, SettingsError
from streamer.sources.scopes import MAX_EDGES
from streamer.sources.stdin import StreamSource
from streamer.sources.tables import deliver_table
from streamer.sources.times import TimeBase
from tests.sources.reading import edges_of, rulebook

BUY = {"src": ["user.id", "session"], "relation": "buy", "dst": "items[].sku"}
RULES = [
    BUY | {"where": {"event": "purchase"}, "weight": {"field": "items[].count"}},
    {"src": "items[].sku", "relation": "tagged", "dst": "items[].tags[]"},
    {
        "src": "user.id",
        "relation": {"field": "event"},
        "dst": "shop",
        "unless": {"user": {"bot": True}},
    },
]
CONFIG = {"mapping": {"timestamp": "at", "edges": RULES}, "relations.buy.weight": 10}
ORDERS = [
    {
        "at": 1,
        "event": "purchase",
        "user": {"id": "007", "bot": False},
        "shop": "s",
        "items": [{"sku": "a", "count": 2, "tags": ["x", "y"]}, {"sku": None}, {"sku": "b"}],
    },
    {"at": 2, "event": "view", "user": {"id": "bot", "bot": True}, "shop": "s", "items": []},
    {"at": 3, "event": "purchase", "user": {"id": "null"}, "session": "t", "items": [{"sku": "c"}]},
]
EDGES = ["007 buy a", "007 buy b", "a tagged x", "a tagged y", "007 purchase s", "t buy c"]


def mapped(rows, *rules, **mapping):
    return deliver_table(rows, TimeBase(), rulebook(mapping={"edges": rules, **mapping}))


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_arrow(rows):
    return pa.Table.from_struct_array(pa.array(rows))


def as_parquet(rows):
    file = io.BytesIO()
    pq.write_table(as_arrow(rows), file)
    return file.getvalue()


def check_orders(deliveries):
    assert [edge for each in deliveries for edge in edges_of(each.events)] == EDGES
    assert [w for each in deliveries for w in each.events.weight] == [20, 10, 1, 1, 1, 10]
    counts = [(each.records, each.filtered, each.skipped_edges) for each in deliveries]
    assert list(map(sum, zip(*counts, strict=True))) == [3, 1, 2]


@pytest.mark.parametrize(
    "convert", [list, pd.DataFrame, pd.json_normalize, as_arrow, lambda r: as_arrow(r).to_pandas()]
)
def test_a_table_of_any_kind_is_mapped(convert):
    check_orders([deliver_table(convert(ORDERS), TimeBase(), rulebook(**CONFIG))])


@pytest.mark.parametrize("write", [as_lines, as_parquet])
def test_a_file_is_mapped_in_order_of_time_and_a_stream_as_it_comes(reader, write):
    reader.configure(**CONFIG)
    reader.read(write(ORDERS[::-1]))
    check_orders(reader.deliveries)
    with StreamSource(io.BytesIO(write(ORDERS)), TimeBase(), reader.book) as source:
        check_orders(list(source))


@pytest.mark.parametrize("deliveries", range(4))
def test_a_kill_never_parts_a_records_edges_or_counts_one_twice(reader, deliveries):
    reader.configure(**CONFIG)
    reader.read(as_lines(ORDERS), stop_after=deliveries, chunk_rows=1)
    assert all(each.records == 1 for each in reader.deliveries)
    reader.read(as_lines(ORDERS))
    check_orders(reader.deliveries)
    assert reader.read(as_lines(ORDERS)) == []


def test_large_records_of_an_unsorted_file_keep_their_edges_in_order(reader):
    reader.configure(mapping={"edges": [{"src": "a", "dst": "b[]"}]})
    rows = [{"time": n % 3, "a": n, "b": list(range(5000))} for n in range(6)]
    with reader.open(as_lines(rows), chunk_rows=3000) as source:
        pairs = [
            (e.src.unique().to_pylist(), e.dst.to_pylist()) for e in (d.events for d in source)
        ]
    assert pairs == [([str(n)], list(map(str, range(5000)))) for n in (0, 3, 1, 4, 2, 5)]


@pytest.mark.parametrize("write", [as_lines, as_parquet])
def test_another_mapping_applies_only_to_what_a_file_has_gained(reader, write, caplog):
    reader.configure(**CONFIG)
    reader.read(write(ORDERS))
    reader.configure(mapping={"timestamp": "at", "edges": [{"src": "event", "dst": "at"}]})
    assert reader.read(write([*ORDERS, {"at": 4, "event": "view"}])) == [(4, "view", "4")]
    assert "read before under other mapping" in caplog.text


def test_a_file_that_is_half_read_refuses_another_mapping(reader):
    reader.configure(**CONFIG)
    reader.read(as_lines(ORDERS), stop_after=1)
    reader.configure(mapping={"timestamp": "at", "edges": [BUY]})
    with pytest.raises(SettingsError, match="finish it under those first"):
        reader.open(as_lines(ORDERS))


def test_a_mapping_that_gives_nothing_does_not_use_up_a_file(reader):
    reader.configure(mapping={"timestamp": "at", "edges": [BUY | {"dst": "itms[].sku"}]})
    with pytest.raises(InputError, match="none of the 3 records gives an edge"):
        reader.open(as_lines(ORDERS))
    with pytest.raises(InputError, match=r"no column itms\[\].sku"):
        reader.open(as_parquet(ORDERS))


def test_one_bad_edge_rejects_its_whole_record_but_a_field_that_is_not_used_does_not():
    bad = {"time": 1, "session": "s", "items": [{"sku": "a"}, {"sku": {"id": 1}}]}
    good = bad | {"items": {"sku": "lone"}, "op": "?", "event_id": [1]}
    delivery = mapped([bad, good, {"time": "soon"}], BUY)
    assert (edges_of(delivery.events), delivery.filtered) == (["s buy lone"], 1)
    assert [r.reason for r in delivery.rejects] == [
        "items[].sku \"{'id': 1}\" is nested, where one value is expected"
    ]


def test_types_and_ops_come_from_fields_or_constants():
    rule = {"src_type": {"field": 'a."b.c"'}, "src": "x", "dst_type": "item", "dst": "x"}
    rows = [{"time": 1, "x": 1, "a": {"b.c": "shop"}, "n": 5}, {"time": 1, "x": 2}]
    events = mapped(rows, rule, rule | {"op": "remove", "where": {"n": [4, 5]}}).events
    assert (events.src_type.tolist(), events.dst_type.tolist()) == (["shop"] * 2, ["item"] * 2)
    assert events.is_removal.tolist() == [False, True]


@pytest.mark.parametrize("convert", [list, as_arrow])
@pytest.mark.parametrize("rules", [1, 2])
def test_a_record_with_too_many_edges_is_rejected(convert, rules):
    rows = [{"time": 1, "a": 1, "b": [1] * (MAX_EDGES // rules + more)} for more in (1, 0)]
    delivery = mapped(convert(rows), *[{"src": "a", "dst": "b[]"}] * rules)
    assert delivery.events.place.tolist() == [1] * MAX_EDGES
    assert f"{MAX_EDGES:,} edges" in delivery.rejects[0].reason


@pytest.mark.parametrize(
    ("convert", "value", "cause"),
    [
        (list, "x" * 900_000, "repeats one value"),
        (as_arrow, "x" * 4000, "repeats one value"),
        (list, 10**4000, "repeats one value"),
        (list, dict.fromkeys(map(str, range(90_000))), "is nested"),
    ],
    ids=["long", "arrow", "number", "nested"],
)
def test_a_large_value_is_not_copied_to_every_element(convert, value, cause):
    rows = [{"time": 1, "a": each, "b": [[1] * 50] * 100} for each in (value, "a")]
    delivery = mapped(convert(rows), {"src": "a", "dst": "b[][]"})
    assert delivery.events.place.tolist() == [1] * 5000
    assert cause in delivery.rejects[0].reason


KEYS = "at event user id bot items sku count tags op source before after ts_ms payload schema"
SCALARS = st.sampled_from([None, True, 1, 2**70, 1.5, "", "a", "null", "purchase", "u", "d", "\0"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=6,
)
CHANGES = st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2)
ROWS = st.builds(dict.__or__, st.sampled_from(ORDERS), CHANGES)
ENVELOPES = st.fixed_dictionaries(
    {"op": st.sampled_from("cudt"), "source": st.just({"ts_ms": 9}), "before": ROWS, "after": ROWS}
)


@settings(max_examples=120)
@given(st.lists(ROWS | VALUES | st.builds(dict.__or__, ENVELOPES, CHANGES), min_size=1, max_size=3))
def test_any_record_has_one_outcome_whatever_stands_beside_it(rows):
    book = rulebook(mapping=CONFIG["mapping"] | {"event_id": ["id", "user.id"]})

    def outcome(rows):
        delivery = deliver_table(ORDERS[:1] * len(rows) + rows, TimeBase("s"), book)
        assert delivery.records == 2 * len(rows)
        events = delivery.events[5 * len(rows) :]
        columns = [column.tolist() for name, column in vars(events).items() if name != "place"]
        return [*zip(*columns, strict=True)], [reject.reason for reject in delivery.rejects]

    apart = [outcome([row]) for row in rows]
    assert outcome(rows) == tuple([item for each in apart for item in each[n]] for n in (0, 1))


def test_paths_enter_json_that_is_held_as_text(reader):
    reader.configure(**CONFIG)
    frame = pd.DataFrame(ORDERS)
    frame[["user", "items"]] = frame[["user", "items"]].map(json.dumps)
    reader.read(frame.to_csv())
    check_orders(reader.deliveries)
    check_orders([deliver_table(frame, TimeBase(), reader.book)])


@pytest.mark.parametrize("path", ["b[]", "b[].id"])
@pytest.mark.parametrize("text", ["{x,y}", "[{'id': 'x'}]"])
def test_an_array_written_in_another_way_is_no_id(text, path):
    with pytest.raises(InputError, match="is not JSON"):
        mapped([{"time": 1, "a": 1, "b": text}], {"src": "a", "dst": path})


@pytest.mark.parametrize("part", [{"dst": ["items[].sku", "sku"]}, {"unless": {"flags[]": "bot"}}])
def test_a_rule_that_an_empty_array_would_defeat_is_refused(part):
    with pytest.raises(SettingsError, match="would lose their edge"):
        mapped([], {"src": "a", "dst": "b"} | part)


def test_a_filter_on_a_number_matches_it_as_pandas_writes_it(reader):
    reader.configure(mapping={"edges": [{"src": "a", "dst": "b", "unless": {"bot": 1}}]})
    assert reader.read("time,a,b,bot\n1,a,b,1.0\n2,a,b,\n") == [(2, "a", "b")]


def test_a_path_that_no_record_has_is_named(reader, caplog):
    reader.configure(mapping={"timestamp": "at", "edges": [BUY | {"dst": "items.sku"}]})
    with pytest.raises(InputError, match=r"no record has items\.sku\)"):
        reader.read(as_lines(ORDERS))
    reader.configure(mapping={"timestamp": "at", "edges": [BUY | {"weight": {"field": "n"}}]})
    reader.read(as_parquet(ORDERS))
    assert "the mapping names n, but no record" in caplog.text
