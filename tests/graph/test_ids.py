import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from streamer.edge_rules import MAX_TEXT_BYTES
from streamer.examples import BLANK
from streamer.graph.ids import IdTable, texts_of, unpacked_ids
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
        assert table.intern(texts(sources), texts(targets))[0].T.tolist() == expected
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
def test_packed_ids_come_back_into_their_slots(ids, draws):
    table, restored = IdTable(), IdTable()
    _, slots = table.intern(texts(ids))
    draws.shuffle(slots)
    table.remove(slots[:1])
    restored.restore(
        table.used, [(slots[1:], texts_of(*unpacked_ids(table.pack(slots[1:], slots))))]
    )
    assert contents(restored) == contents(table)
    assert restored.look_up(texts(ids)).tolist() == table.look_up(texts(ids)).tolist()
    assert restored.intern(texts([(3, "new")]))[1].tolist() == slots[:1].tolist()


def test_removed_ids_are_gone_and_new_ones_take_the_lowest_vacant_slots():
    table, slots, draws = IdTable(), {}, np.random.default_rng(0)
    everyone = [(number % 2, "x" * (number % 40) + str(number)) for number in range(900)]
    for _ in range(60):
        named = [everyone[at] for at in draws.integers(len(everyone), size=100)]
        vacant = iter(sorted(set(range(1, 1000)) - set(slots.values())))
        expected = [slots.get(each) or slots.setdefault(each, next(vacant)) for each in named]
        assert table.intern(texts(named))[0].tolist() == [expected]
        leaving = [each for each in slots if draws.random() < 0.15]
        table.remove(np.array([slots.pop(each) for each in leaving], np.int32))
        assert table.look_up(texts(everyone)).tolist() == [slots.get(x, BLANK) for x in everyone]
    assert table.text(np.array([*slots.values()])).to_pylist() == [text for _, text in slots]
