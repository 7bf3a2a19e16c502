import json

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamer.sources.kafka.messages import Decoder
from streamer.sources.records import COLUMNS
from streamer.sources.times import TimeBase
from tests.broker import encoded
from tests.sources.kafka.helpers import event, events, fetched

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
RECORDS = st.builds(
    lambda time, changes: event(time) | changes,
    st.integers(0, 10**9),
    st.dictionaries(st.sampled_from([*COLUMNS, "SRC"]), SCALARS | VALUES, max_size=2),
)
JSON = (RECORDS | st.lists(RECORDS | SCALARS, max_size=4)).map(encoded)
MESSAGES = st.none() | st.binary() | JSON | JSON.map(lambda text: text and text[:-2])


def decode(values):
    return Decoder(TimeBase("s")).decode({0: fetched(values)}, [("t", 0)])


def content(messages):
    columns = {name: column.tolist() for name, column in vars(messages.events).items()}
    return columns, [reject.place for reject in messages.rejects], messages.rows.tolist()


@settings(max_examples=200)
@given(st.lists(MESSAGES, min_size=1, max_size=6))
@example([b"[" * 100_000, b'{"a":' * 100_000, b"[" + b"[" * 900 + b"]" * 900 + b"]"])
@example([b'[{"timestamp":1,"src":"\xff","dst":1}]', b'{"timestamp":' + b"9" * 5000 + b"}"])
@example([None, b"[]", b"", b" "])
def test_every_record_is_accounted_for_whatever_its_neighbours(values):
    decoder, together = Decoder(TimeBase("s")), decode(values)
    apart = [decoder.decode({0: [each]}, [("t", 0)]) for each in fetched(values)]
    assert content(together) == content(sum(apart[1:], apart[0]))
    assert together.rows["records"].sum() == len(together.events) + len(together.rejects)
    json.dumps([vars(reject) for reject in together.rejects], ensure_ascii=False).encode()


def test_chosen_messages_bring_their_own_events_and_rejects():
    messages = decode(list(map(encoded, [events(3), None, [7, event(5), {}], event(9), b"x"])))
    chosen = messages[np.array([4, 2, 1, 0])]
    assert chosen.events.src.to_pylist() == ["s5", "s0", "s1", "s2"]
    assert chosen.events.place.tolist() == [2, 0, 0, 0]
    assert [reject.record for reject in chosen.rejects] == ["x", "7", "{}"]


def test_rejects_do_not_settle_the_unit_of_time():
    decoder = Decoder(TimeBase())
    for message in ({"timestamp": 5}, event(1_700_000_000_000)):
        decoder.decode({0: fetched([encoded(message)])}, [("t", 0)])
    assert decoder.times.to_json()["unit"] == "ms"
