from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.edge_rules import DEFAULT_RELATION, DEFAULT_TYPE, MAX_TEXT_BYTES
from streamer.errors import InputError
from streamer.sources.cells import typed
from streamer.sources.rulebook import DEFAULT_RULES
from streamer.sources.tables import deliver_table, read_candidates
from streamer.sources.times import TimeBase
from streamer.sources.values import FEW_ROWS, read_names
from tests.sources.reading import rulebook, triples

GOOD = {"timestamp": 1, "src": "a", "dst": "b"}


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).astype("category"),
        lambda rows: pd.DataFrame(rows).convert_dtypes(),
        pa.Table.from_pylist,
        pa.RecordBatch.from_pylist,
        lambda rows: pa.concat_tables(pa.Table.from_pylist([row]) for row in [rows[1], *rows])[1:],
    ],
)
def test_every_kind_of_table_gives_its_rows_in_their_own_order(convert):
    rows = [{"timestamp": 9, "src": "007", "Dst ": 1}, {"timestamp": 3, "src": "NA", "Dst ": 2}]
    times = TimeBase()
    events = deliver_table(convert(rows), times).events
    assert triples(events, times) == [(9, "007", "1"), (3, "NA", "2")]
    assert events.src.type == pa.large_string()


@pytest.mark.parametrize("empty", [[], pd.DataFrame(), pa.table({})])
def test_an_empty_table_gives_no_events(empty):
    assert len(deliver_table(empty, TimeBase()).events) == 0


@pytest.mark.parametrize("convert", [list, pd.DataFrame])
def test_ids_of_mixed_types_come_back_exactly(convert):
    ids = [42, "42", "042", 42.0, np.int32(42), Decimal("42.0"), 2**63 + 1, " a, b ", UUID(int=1)]
    events = deliver_table(convert([GOOD | {"src": each} for each in ids]), TimeBase()).events
    expected = ["42", "42", "042", "42", "42", "42", str(2**63 + 1), " a, b ", str(UUID(int=1))]
    assert events.src.to_pylist() == expected


AWKWARD = ["", " ", "\u3000", "\x1c", "\x85", "a\0", "null", "\ud800", "é" * MAX_TEXT_BYTES, None]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.text(max_size=2) | st.sampled_from(AWKWARD), min_size=1, max_size=3)
    | st.lists(st.integers(-2, 2) | st.integers() | st.booleans(), min_size=1, max_size=3)
)
def test_a_name_reads_the_same_among_few_rows_as_among_many(cells):
    def first_rows(column):
        text, is_blank, flaws = read_names(column, ("null", "-1"))
        rows = range(len(cells))
        blanks = [is_blank is not None and is_blank[row] for row in rows]
        return text[: len(cells)].to_pylist(), blanks, [flaws.get(row) for row in rows]

    assert first_rows(cells) == first_rows(typed(cells)) == first_rows(cells * (FEW_ROWS + 1))


def test_a_long_integer_beside_blanks_is_exact_or_refused():
    frame = pd.DataFrame([GOOD] * 3).assign(src=pd.array([2**62 + 1, None, 7], "Int64"))
    assert deliver_table(frame, TimeBase()).events.src.to_pylist() == [str(2**62 + 1), "7"]
    delivery = deliver_table(frame.astype({"src": float}), TimeBase())
    assert (delivery.events.src.to_pylist(), len(delivery.rejects)) == (["7"], 1)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("void", ["", "  ", None, "undefined", "null", UUID(int=0)])
def test_an_empty_id_or_a_placeholder_is_filtered_and_counted(void, alone):
    delivery = deliver_table([GOOD | {"dst": void}] + [GOOD] * (not alone), TimeBase())
    assert delivery.events.dst.to_pylist() == ["b"] * (not alone)
    assert (delivery.filtered, delivery.skipped_edges, delivery.rejects) == (1, 1, [])


def test_the_placeholders_can_be_replaced():
    rows = [GOOD | {"src": each} for each in (-1, "null")]
    delivery = deliver_table(rows, TimeBase(), rulebook(input={"placeholders": ["-1"]}))
    assert delivery.events.src.to_pylist() == ["null"]


def test_the_op_column_marks_removals():
    events = deliver_table([GOOD, GOOD | {"op": " Remove"}], TimeBase()).events
    assert events.is_removal.tolist() == [False, True]


def test_blank_optional_fields_take_their_defaults():
    blanks = {"src_type": " ", "relation": None, "weight": "", "op": "", "event_id": ""}
    given = {"src_type": "user", "relation": "buy", "weight": 2, "op": "ADD"}
    events = deliver_table([GOOD | blanks, GOOD | given], TimeBase()).events
    assert events.src_type.to_pylist() == [DEFAULT_TYPE, "user"]
    assert events.relation.to_pylist() == [DEFAULT_RELATION, "buy"]
    assert events.weight.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("src", "a\0", "NUL"),
        ("src", "é" * MAX_TEXT_BYTES, "longer"),
        ("src", {"id": 1}, "nested"),
        ("relation", ["a"], "nested"),
        ("src", b"\xff", "UTF-8"),
        ("src", "\ud800", "UTF-8"),
        ("src", 1.5, "whole"),
        ("src", 2.0**53, "exact"),
        ("src", np.float32(2**24), "exact"),
        ("src", True, "neither"),
        ("src", object(), "cannot be read"),
        *[("weight", bad, "above 0") for bad in (0, -1, 1e-60, 1e10, float("nan"), "heavy")],
        ("op", "upsert", "not add, remove or erase"),
        ("event_id", [1], "nested"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_malformed_row_is_rejected_with_its_place_and_cause(name, value, cause):
    delivery = deliver_table([GOOD, GOOD | {name: value}, GOOD], TimeBase())
    [reject] = delivery.rejects
    assert delivery.events.place.tolist() == [0, 2]
    assert reject.place == "events row 1"
    assert reject.reason.startswith(name)
    assert cause in reject.reason


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pa.table({"timestamp": [1], "user": [1], "dst": [1]}), "no column src"),
        ([{"timestamp": 1, "user": 1, "dst": 1}], "src is missing"),
        ([GOOD, 5, 6], "not an object"),
        (GOOD, "in a list"),
    ],
)
def test_an_unreadable_table_is_refused_with_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        deliver_table(data, TimeBase())


def test_candidates_need_no_timestamp_and_settle_nothing():
    times = TimeBase()
    assert read_candidates([{"src": 1, "dst": 2}], times, 77).time.tolist() == [77]
    assert read_candidates([GOOD, {"src": 1, "dst": 2}], times, 77).time.tolist() == [10**6, 77]
    assert times.to_json() == TimeBase().to_json()


def test_one_malformed_candidate_is_an_error():
    with pytest.raises(InputError, match="candidates row 2: dst"):
        read_candidates([GOOD, GOOD, {"src": 1}], TimeBase(), 0)


values = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.decimals(),
    st.text(),
    st.text("0123456789.-+eT: "),
    st.binary(),
    st.datetimes(),
    st.dates(),
    st.timedeltas(),
    st.lists(st.integers(), max_size=1),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(DEFAULT_RULES.columns), st.lists(values, min_size=1, max_size=4))
def test_a_row_reads_the_same_whatever_stands_beside_it(name, cells):
    def outcome(rows):
        times = TimeBase("s")
        delivery = deliver_table([GOOD] * len(rows) + rows, times)
        assert delivery.records == 2 * len(rows)
        events = delivery.events[len(rows) :]
        columns = [column.tolist() for key, column in vars(events).items() if key != "place"]
        return list(zip(*columns, strict=True))

    rows = [GOOD | {name: cell} for cell in cells]
    assert outcome(rows) == [event for row in rows for event in outcome([row])]
