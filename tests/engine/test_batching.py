import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.engine.batching import (
    CAP,
    EVENTS_PER_BATCH_EVENT,
    LARGEST,
    OPEN_TIMES,
    SMALLEST,
    OpenBatch,
)


def boundaries(times, chunk, events_before=0):
    batch, start, found = OpenBatch(1, events_before), 0, []
    while start < len(times):
        if room := batch.room_for(times[start : start + chunk]):
            batch.extend(times[start : start + room])
            start += room
        else:
            found.append(start)
            batch = OpenBatch(1, events_before + start)
    return found


def expected_boundaries(times, events_before):
    found, start = [], 0
    for row in range(1, len(times)):
        count = min(max((events_before + start) // EVENTS_PER_BATCH_EVENT, SMALLEST), LARGEST)
        open_times = times[start : start + count][-OPEN_TIMES:]
        if row - start == CAP or (row - start >= count and times[row] not in open_times):
            found.append(row)
            start = row
    return found


@given(
    st.integers(0, 10**6),
    st.sampled_from([1.0, 0.3, 0.01]),
    st.sampled_from([1, 5, SMALLEST, 10**6]),
    st.sampled_from([0, 100 * EVENTS_PER_BATCH_EVENT, 10**9]),
)
def test_a_batch_ends_at_the_first_new_time_after_its_count(seed, changes, chunk, before):
    draws, count = np.random.default_rng(seed), LARGEST + 500
    times = np.cumsum((draws.random(count) < changes) * draws.choice([1, 2, -1], count))
    assert boundaries(times, chunk, before) == expected_boundaries(times, before)


def test_one_endless_timestamp_is_cut_at_the_cap():
    assert boundaries(np.zeros(2 * CAP + 1, np.int64), chunk=999) == [CAP, 2 * CAP]


def test_a_batch_that_outgrows_its_arrays_keeps_its_rows():
    batch = OpenBatch(1, 0)
    for row in range(10 * SMALLEST):
        rows = batch.extend(np.zeros(1, np.int64))
        assert not rows.source.any()
        rows.source[:] = row + 1
    assert batch.examples.source.tolist() == list(range(1, 10 * SMALLEST + 1))


def test_a_hurried_batch_still_ends_only_at_a_new_time():
    batch = OpenBatch(1, 0)
    batch.extend(np.array([5, 5]))
    assert batch.room_for(np.array([5, 6, 7])) == 3
    batch.hurry()
    assert batch.room_for(np.array([5, 6, 7])) == 1
