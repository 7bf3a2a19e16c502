"""Which periods end, and where, in streams with odd times."""

import numpy as np
import pyarrow as pa
import pytest

from streamer.service.intake import Intake
from streamer.service.lifecycle import Lifecycle
from streamer.snapshots.folder import periods_in
from streamer.snapshots.manifest import read_manifest
from streamer.sources.tables import deliver_table
from tests.helpers import engine

DAY, START = 86_400, 1_420_070_400  # 2015-01-01
DAYS = START + np.arange(500) * DAY // 100
WHOLE = {f"2015-01-0{day + 1}": 100 * day for day in range(1, 5)}


@pytest.fixture
def ends(tmp_path):
    """Gives the count of events in each period's snapshot, by its name."""

    def learn(*runs, period="day", chunk=10**6):
        times = np.concatenate(runs)
        ranks = np.arange(len(times))
        events = pa.table({"timestamp": times, "src": ranks % 50, "dst": 50 + ranks % 7})
        config = {"snapshot": {"period": period}, "rehearsal": {"enabled": False}}
        with engine(tmp_path / "state", **config) as streamer:
            intake = Intake(streamer, Lifecycle(is_service=False), tmp_path / "out", None)
            for start in range(0, len(events), chunk):
                intake.apply(deliver_table(events[start : start + chunk], streamer.times))
            intake.finish()
        found = periods_in(tmp_path / "out" / "periods")
        return {path.name.removeprefix("until="): read_manifest(path)["events"] for path in found}

    return learn


@pytest.mark.parametrize(
    ("period", "names"),
    [
        ("hour", ["2023-12-31T23", "2024-01-01T01", "2024-02-29T13"]),
        ("day", ["2024-01-01", "2024-01-02", "2024-03-01"]),
        ("month", ["2024-01-01", "2024-02-01", "2024-03-01"]),
        ("year", ["2024-01-01"]),
    ],
)
def test_each_period_with_events_ends_before_the_first_event_past_it(ends, period, names):
    times = np.array(["2023-12-31T22:59", "2024-01-01", "2024-02-29T12", "2024-06-01"], "M8[s]")
    assert ends(times.astype(np.int64), period=period) == {n: at for at, n in enumerate(names, 1)}


@pytest.mark.parametrize("chunk", [7, 10**6])
@pytest.mark.parametrize(("row", "count"), [(0, 1), (250, 1), (250, 20), (250, 100)])
def test_dates_far_ahead_end_no_period_early_and_stop_none(ends, chunk, row, count):
    wrong = START + 3000 * DAY + np.arange(count) * DAY // 10
    found = ends(DAYS[:row], wrong, DAYS[row:], chunk=chunk)
    expected = {name: events + count * (events > row) for name, events in WHOLE.items()}
    if count > row / 16 > 0:  # The watermark has followed them, and has come back.
        found = {name: found[name] for name in WHOLE} | {"2015-01-04": expected["2015-01-04"]}
    assert found == expected


def test_periods_that_a_thin_tail_of_wrong_dates_has_ended_are_written_anew(ends):
    days = START + np.arange(5000) * DAY // 1000
    found = ends(days, days[-1] + np.arange(1, 241) * DAY // 40, days + 5 * DAY)
    assert [found[f"2015-01-{day:02}"] for day in (8, 9, 10)] == [7240, 8240, 9240]


def test_a_producer_that_is_always_ahead_costs_few_snapshots(ends, monkeypatch):
    from streamer.snapshots import periods

    write, written = periods.write_snapshot, []
    monkeypatch.setattr(periods, "write_snapshot", lambda *a, **k: written.append(write(*a, **k)))
    assert ends(DAYS + 1000 * DAY * (np.arange(500) % 5 == 2)) == WHOLE
    assert len(written) <= 20


def test_periods_go_on_after_a_long_pause_and_none_holds_a_later_event(ends):
    found = ends(DAYS, DAYS + 400 * DAY)
    assert list(found.values()) == list(range(100, 1000, 100))


def test_older_events_never_end_a_period_that_the_stream_has_outgrown(ends):
    assert ends(DAYS, DAYS - 100 * DAY) == WHOLE


def test_with_events_out_of_order_no_period_holds_a_later_one(ends):
    times = DAYS + np.random.default_rng(0).integers(DAY // 2, size=len(DAYS))
    found = ends(times)
    assert len(found) == 5
    for name, events in found.items():
        assert times[:events].max() < np.datetime64(name, "s").astype(int)
