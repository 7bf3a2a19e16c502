import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.sources.json_columns import LEAST_LINES, json_columns
from streamer.sources.json_format import decode_each, json_blocks
from streamer.sources.lines import MAX_RECORD_BYTES, split_lines
from streamer.sources.records import from_dicts
from streamer.sources.rulebook import DEFAULT_RULES
from streamer.sources.rules import to_events
from streamer.sources.times import TimeBase
from tests.sources.reading import rulebook

MAPPED = rulebook(mapping={"edges": [{"src": "src", "dst": ["note", "dst"], "weight": 2.0}]})
USUAL = '{"timestamp":%d,"src":"é%d","dst":%d,"weight":1.5,"note":null,"seen":true}'
RENAMED = '{"Time": %d, "source": "s%d", "target": %d}'
NESTED = '{"ts":%d,"user":{"id":"u%d","more":{}},"items":[{"sku":%d,"n":1.5},{"n":2}],"tags":[]}'
NESTED_RULES = [
    {"src": "user.id", "dst": "items[].sku", "weight": {"field": "items[].n"}},
    {"src": ["user.login", "user.id"], "dst": "tags[]", "unless": {"user.id": "u3"}},
]
START = b'{"timestamp":1,"src":"a","dst":2'
ODD_LINES = [
    *(START + b',"weight":%s}' % each for each in b"NaN Inf -Infinity 1e999 01 2 -0.5 .5".split()),
    *(START + b',"note":"%s"}' % each for each in (b"\xff", b"\t", b"\0", b"}", b"\xed\xa0\x80")),
    *(START + b',"note":"\\%s"}' % each for each in (b"ud800", b"udc00", b"u0000", b"x", b"n")),
    *(
        START + each
        for each in (
            b"",
            b",}",
            b"} 7",
            b"} null {}",
            b"},{}",
            b"}\0}",
            b"} ",
            b"}" + START + b"}",
            b".0}",
        )
    ),
    *(START + each for each in (b',"src":"b"}', b',"op":"remove"}', b',"SRC":"b"}', b"/**/}")),
    START + b"0" * 30 + b"}",
    START + b',"note":' + b"[" * 200 + b"]" * 200 + b"}",
    START + b',"note":"' + b"x" * MAX_RECORD_BYTES + b'"}',
    START + b',"\xff":1}',
    b'{"timestamp":1,"src":"a"}',
    b'{"timestamp":1,"src":"a","dst":null}',
    b'{"timestamp":1,"src":"a","dst":"2"}',
    b'{"timestamp":1,"src":7,"dst":true}',
    b'{"Time":1,"source":"a"}',
    b"{}",
    b"null",
]


def lines_of(form, odd=(), at=1):
    texts = [(form % (n, n, n)).encode() for n in range(LEAST_LINES)]
    texts[at:at] = odd
    [(lines, _)] = split_lines([b"\n".join(texts) + b"\n"])
    return lines


def outcome_of(records, book):
    outcome = to_events(records, TimeBase("s"), book)
    events = {name: column.tolist() for name, column in vars(outcome.events).items()}
    return events, outcome.rejects, outcome.skipped.tolist(), outcome.nodes.batch.id.to_pylist()


def assert_read_as_one_by_one(lines, book=DEFAULT_RULES):
    [block] = json_blocks([(lines, False)], "e", book)
    texts = lines.to_pylist()
    rows, undecoded = decode_each(texts)
    place = np.arange(1, len(texts) + 1)
    one_by_one = from_dicts("e line", place, rows, book, texts.__getitem__, undecoded)
    assert outcome_of(block.records, book) == outcome_of(one_by_one, book)


@pytest.mark.parametrize("form", [USUAL, RENAMED])
def test_objects_of_one_form_become_columns_with_no_python_values(form):
    [block] = json_blocks([(lines_of(form), False)], "e", DEFAULT_RULES)
    assert block.records.columns["dst"] == pa.array(range(LEAST_LINES))


@pytest.mark.parametrize(
    ("form", "book"), [(USUAL, DEFAULT_RULES), (RENAMED, DEFAULT_RULES), (USUAL, MAPPED)]
)
@pytest.mark.parametrize("at", [0, 1, LEAST_LINES], ids=["sampled", "not sampled", "last"])
def test_an_odd_line_is_read_as_if_alone(form, book, at):
    for line in ODD_LINES:
        assert_read_as_one_by_one(lines_of(form, [line], at), book)


def test_an_object_on_two_lines_does_not_make_up_for_two_on_one():
    odd = [START + b"}" + START + b"}", START + b',"note":', b'"}"}']
    assert json_columns(lines_of(USUAL, odd), DEFAULT_RULES) is None


def test_a_large_integer_among_floats_keeps_its_digits():
    odd = [b'{"timestamp":1,"src":"a","dst":9007199254740993}']
    lines = lines_of('{"timestamp":%d,"src":"%d","dst":%d.0}', odd)
    [block] = json_blocks([(lines, False)], "e", DEFAULT_RULES)
    assert outcome_of(block.records, DEFAULT_RULES)[0]["dst"][1] == "9007199254740993"


@pytest.mark.parametrize("form", ['{"id":%d,"type":"t%d","label":%d}', USUAL[:-1] + ',"op":"c"}'])
def test_other_kinds_of_record_keep_their_meaning(form):
    assert_read_as_one_by_one(lines_of(form))


@settings(max_examples=60)
@given(
    st.dictionaries(
        st.sampled_from(["timestamp", "src", "dst", "relation", "note", "event_id", "Dst"]),
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        max_size=2,
    ),
    st.integers(0, 1),
)
def test_any_scalar_is_read_as_if_alone(changes, at):
    line = json.dumps(json.loads(USUAL % (1, 1, 1)) | changes).encode()
    assert_read_as_one_by_one(lines_of(USUAL, [line], at))


@pytest.mark.parametrize("at", [0, 1], ids=["sampled", "not sampled"])
def test_nested_records_are_mapped_as_if_alone(at):
    book, usual = rulebook(mapping={"edges": NESTED_RULES}), json.loads(NESTED % (1, 1, 1))
    assert json_columns(lines_of(NESTED), book)
    users = [None, {}, "u", {"id": None}, {"id": "a", "login": "b"}, {"id": {"x": 1}}, [1]]
    items = [None, [], [None], [{}], {}, {"sku": 1}, [{"sku": "a"}], [{"sku": 1, "n": np.nan}]]
    items += [[{"sku": 1, "n": -0.5}], [{"sku": 1}] * 10_001, [[{"sku": 1}]]]
    tags = ["a", ["a", None, ""], [1, 2.5], [1, "a"], '["a"]', [["a"]], [True]]
    for key, values in {"user": users, "items": items, "tags": tags}.items():
        for value in values:
            line = json.dumps(usual | {key: value}).encode()
            assert_read_as_one_by_one(lines_of(NESTED, [line], at), book)


@pytest.mark.parametrize("rule", [{"dst": "user"}, {"dst": "user.more[].id"}, {"dst": "items[]"}])
def test_a_path_that_meets_an_object_is_left_to_the_decoder(rule):
    book = rulebook(mapping={"edges": [{"src": "user.id"} | rule]})
    assert json_columns(lines_of(NESTED), book) is None
