"""A record with an event_id is learned once within the window, however it arrives."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from streamer.engine.repeats import IDS_PER_PAGE, Repeats
from streamer.sources.tables import deliver_table
from streamer.sources.times import TimeBase
from tests.helpers import bits_of, engine
from tests.sources.reading import rulebook

MAPPING = {"event_id": "id", "edges": [{"src": "user", "dst": "items[]"}]}
BOOK = rulebook(mapping=MAPPING)


def orders(ids):
    return [{"time": 1, "id": each, "user": f"u{each}", "items": ["a", "b"]} for each in ids]


def events_of(ids):
    return deliver_table(orders(ids), TimeBase(), BOOK).events


def store(repeats, pages):
    """Returns the keys written."""
    written = {
        key: run._replace(data=run.data[start:end])
        for run in repeats.changed_rows()
        for key, start, end in zip(run.keys.tolist(), run.offsets, run.offsets[1:], strict=False)
    }
    repeats.mark_stored()
    pages |= written
    return list(written)


@given(st.lists(st.lists(st.none() | st.integers(0, 6), max_size=9), max_size=4), st.integers(0, 5))
def test_the_window_holds_the_last_ids_learned_across_restarts(runs, window):
    pages, count, learned = {}, 0, []
    for ids in runs:
        repeats = Repeats(window)
        repeats.restore(count, [pages[key] for key in sorted(pages)])
        expected = []
        for row, each in enumerate(ids):
            if each is None or each not in learned[::-1][:window]:
                learned += [] if each is None else [each]
                expected += [row, row]
        assert repeats.without_repeats(events_of(ids)).place.tolist() == expected
        store(repeats, pages)
        count = repeats.count


def test_a_commit_writes_only_the_pages_that_changed():
    repeats, pages = Repeats(4 * IDS_PER_PAGE), {}
    repeats.admit(events_of(range(5 * IDS_PER_PAGE)))
    assert (store(repeats, pages), store(repeats, pages)) == ([0, 1, 2, 3], [])
    repeats.admit(events_of(["new"]))
    assert store(repeats, pages) == [1]


def test_a_removal_is_no_repeat_of_the_edge_that_it_removes():
    rows = [{"time": 1, "src": 1, "dst": 2, "event_id": 5, "op": op} for op in ("add", "remove")]
    with engine() as streamer:
        streamer.learn(rows * 2)
        status = streamer.status()
    assert [status[key] for key in ("events", "removals", "learned", "duplicates")] == [1, 1, 2, 2]


def test_retries_change_nothing_but_the_count_of_duplicates(tmp_path):
    with engine(mapping=MAPPING) as once:
        once.learn(orders(range(600)))
        expected = bits_of(once.embeddings())
    for ids in range(300), [0, 0], [*range(100, 600), 599]:
        with engine(tmp_path, mapping=MAPPING) as streamer:
            streamer.learn(orders(ids))
            streamer.commit_in_background()
    with engine(tmp_path) as streamer:
        status = streamer.status()
        assert [status[key] for key in ("records", "duplicates", "events")] == [803, 203, 1200]
        assert bits_of(streamer.embeddings()) == expected
        delivery = deliver_table(orders([5, "new"]), streamer.times, streamer.rulebook)
        scores = streamer.apply(delivery, pa.array(["a"] * 4, pa.large_string()))
        assert np.isnan(scores).all(1).tolist() == [True, True, False, False]
        assert streamer.vitals.outcomes()["duplicate"] == 1
