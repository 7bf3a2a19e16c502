import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from streamer.edge_rules import MAX_TEXT_BYTES
from streamer.examples import BLANK
from streamer.graph.ids import IdTable, texts_of
from streamer.graph.layout import MAX_RELATIONS

LAST_TYPE = 2 * MAX_RELATIONS - 1
TEXTS = st.sampled_from(["42", "042", "4", "é", "é", "x" * MAX_TEXT_BYTES]) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=5
)
IDS = st.tuples(st.sampled_from([0, 1, 256, LAST_TYPE]), TEXTS)


def texts(ids):
    """As a slice of a longer array, which is how chunks of a file arrive."""
    padded = pa.array(["before", *(text for _, text in ids), "after"], pa.large_string())
    return texts_of(np.array([kind for kind, _ in ids], np.int32), padded[1:-1])


def contents(table):
    slots = np.arange(BLANK + 1, table.used)
    return list(zip(table.types[slots].tolist(), table.text(slots).to_pylist(), strict=True))


@given(st.lists(st.lists(st.tuples(IDS, IDS), min_size=1), max_size=4), st.lists(IDS, min_size=1))
def test_the_table_acts_as_a_dictionary_that_numbers_ids_by_first_mention(chunks, asked):
    table, slots = IdTable(), {}
    for rows in chunks:
        expected = [[slots.setdefault(each, len(slots) + 1) for each in row] for row in rows]
        sources, targets = zip(*rows, strict=True)
        assert table.intern(texts(sources), texts(targets)).T.tolist() == expected
    asked = [*asked, *slots]
    assert table.look_up(texts(asked)).tolist() == [slots.get(each, BLANK) for each in asked]
    assert contents(table) == list(slots)


def test_ids_keep_their_slots_while_the_table_grows():
    # So many that some pairs of them share a hash.
    table, ids = IdTable(), [(number % 2, str(number // 2)) for number in range(300_000)]
    for start in range(0, len(ids), 10_000):
        table.intern(texts(ids[start : start + 10_000]))
    assert table.look_up(texts(ids)).tolist() == list(range(1, len(ids) + 1))


@given(st.lists(IDS, min_size=2, unique=True), st.randoms())
def test_packed_ids_come_back_with_their_types_and_numbers(ids, draws):
    table, restored = IdTable(), IdTable()
    (slots,) = table.intern(texts(ids))
    draws.shuffle(slots)
    runs = [table.pack(part, 1000 + part.astype(np.int64)) for part in np.array_split(slots, 2)]
    new_slots, numbers = map(np.concatenate, zip(*restored.restore(runs), strict=True))
    assert contents(restored) == [ids[number - 1001] for number in numbers]
    assert numbers.tolist() == (1000 + slots).tolist()
    assert restored.look_up(texts(contents(restored))).tolist() == new_slots.tolist()
