import numpy as np
import pytest

from streamer.snapshots.calendar import Calendar

DAY = 86_400 * 10**6
WEEK_OF_EVENTS = np.arange(700) * DAY // 100


def cuts(times, period="day", chunk=10**6):
    calendar = Calendar(period, "us")
    return [
        (start + row, calendar.name_of(end))
        for start in range(0, len(times), chunk)
        for row, end in calendar.cuts(times[start : start + chunk])
    ]


@pytest.mark.parametrize(
    ("period", "names"),
    [
        ("hour", ["2023-12-31T23", "2024-01-01T01", "2024-02-29T13"]),
        ("day", ["2024-01-01", "2024-01-02", "2024-03-01"]),
        ("month", ["2024-01-01", "2024-02-01", "2024-03-01"]),
        ("year", ["2024-01-01"]),
    ],
)
def test_each_period_with_events_ends_before_the_first_event_past_it(period, names):
    times = np.array(["2023-12-31T22:59", "2024-01-01", "2024-02-29T12", "2024-06-01"], "M8[us]")
    assert cuts(times.astype(np.int64), period) == list(enumerate(names, 1))


@pytest.mark.parametrize("chunk", [1, 7, 700])
@pytest.mark.parametrize("row", [0, 250])
def test_a_date_far_ahead_does_not_stop_the_periods_after_it(chunk, row):
    times = WEEK_OF_EVENTS.copy()
    times[row] = 40_000 * DAY
    early = [(row, "1970-01-04")] if row else []
    assert cuts(times, chunk=chunk) == sorted(cuts(WEEK_OF_EVENTS) + early)


def test_older_events_never_end_a_period_that_the_stream_has_outgrown():
    times = np.concatenate([WEEK_OF_EVENTS, WEEK_OF_EVENTS - 100 * DAY])
    assert cuts(times) == cuts(WEEK_OF_EVENTS)


def test_with_events_out_of_order_no_period_holds_a_later_one():
    times = WEEK_OF_EVENTS + np.random.default_rng(0).integers(DAY // 2, size=700)
    found = cuts(times)
    assert len(found) == 7
    assert all(times[:row].max() < np.datetime64(name, "us").astype(int) for row, name in found)
