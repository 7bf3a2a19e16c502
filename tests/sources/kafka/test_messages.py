import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamer.config import Settings
from streamer.sources.json_columns import LEAST_LINES
from streamer.sources.kafka.messages import Decoder
from streamer.sources.rulebook import DEFAULT_RULES
from streamer.sources.times import TimeBase
from tests.broker import encoded
from tests.sources.kafka.helpers import event, events, fetched, names

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
RECORDS = st.builds(
    lambda time, changes: event(time) | changes,
    st.integers(0, 10**9),
    st.dictionaries(st.sampled_from([*DEFAULT_RULES.columns, "SRC"]), SCALARS | VALUES, max_size=2),
)
JSON = (RECORDS | st.lists(RECORDS | SCALARS, max_size=4)).map(encoded)
FRAMED = (JSON | st.binary()).map(lambda body: b"\0\0\0\0\1" + (body or b""))
MESSAGES = st.none() | st.binary() | JSON | FRAMED | JSON.map(lambda text: text and text[:-2])


def decode(values):
    return Decoder(TimeBase("s"), Settings()).decode({0: fetched(values)}, [("t", 0)])


def content(messages):
    columns = {name: column.tolist() for name, column in vars(messages.events).items()}
    return columns, [reject.place for reject in messages.rejects], messages.rows.tolist()


@settings(max_examples=200)
@given(st.lists(MESSAGES, min_size=1, max_size=6))
@example([b"[" * 100_000, b'{"a":' * 100_000, b"[" + b"[" * 900 + b"]" * 900 + b"]"])
@example([b'[{"timestamp":1,"src":"\xff","dst":1}]', b'{"timestamp":' + b"9" * 5000 + b"}"])
@example([None, b"[]", b"", b" "])
def test_every_record_is_accounted_for_whatever_its_neighbours(values):
    decoder, together = Decoder(TimeBase("s"), Settings()), decode(values)
    apart = [decoder.decode({0: [each]}, [("t", 0)]) for each in fetched(values)]
    assert content(together) == content(sum(apart[1:], apart[0]))
    rows = together.rows
    assert (rows["learned"].sum(), rows["rejected"].sum()) == (
        len(together.events),
        len(together.rejects),
    )
    assert (rows["records"] == rows["learned"] + rows["rejected"] + rows["skipped"]).all()
    json.dumps([vars(reject) for reject in together.rejects], ensure_ascii=False).encode()


def test_chosen_messages_bring_their_own_events_and_rejects():
    messages = decode(list(map(encoded, [events(3), None, [7, event(5), {}], event(9), b"x"])))
    chosen = messages[np.array([4, 2, 1, 0])]
    assert chosen.events.src.to_pylist() == ["s5", "s0", "s1", "s2"]
    assert chosen.events.place.tolist() == [2, 0, 0, 0]
    assert [reject.record for reject in chosen.rejects] == ["x", "7", "{}"]


def test_rejects_do_not_settle_the_unit_of_time():
    decoder = Decoder(TimeBase(), Settings())
    for message in ({"timestamp": 5}, event(1_700_000_000_000)):
        decoder.decode({0: fetched([encoded(message)] * 20)}, [("t", 0)])
    assert decoder.times.to_json()["unit"] == "ms"


def test_the_unit_of_time_does_not_depend_on_which_partition_answers_first():
    odd = fetched([encoded(event(5))] * 9)
    usual = fetched([encoded(event(1_700_000_000_000))] * 20)
    for by_lane in {0: usual, 1: odd}, {1: odd, 0: usual}:
        decoder = Decoder(TimeBase(), Settings())
        decoder.decode(by_lane, [("t", 0), ("t", 1)])
        assert decoder.times.to_json()["unit"] == "ms"


def test_a_filtered_message_keeps_its_time_for_the_merge():
    messages = decode([encoded(event(7, "undefined"))])
    assert (len(messages.events), messages.rows["time"].tolist()) == (0, [7 * 10**6])


@pytest.mark.parametrize("odd", [b'{"src":"a","dst":""}', b'{"src":\n"a"}', None, b"", b"[{},{}]"])
def test_many_flat_messages_are_read_as_a_few_are(odd):
    values = [*map(encoded, events(LEAST_LINES)), odd]
    decoder, messages = Decoder(TimeBase("s"), Settings()), fetched(values)
    first, rest = (decoder.decode({0: part}, [("t", 0)]) for part in (messages[:9], messages[9:]))
    assert content(decode(values)) == content(first + rest)
    assert content(decode(values[:-1]))[0]["src"] == names(LEAST_LINES)
