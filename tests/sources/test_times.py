import json
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamer.errors import InputError
from streamer.sources.tables import deliver_table
from streamer.sources.times import TimeBase

NOON = 1_706_702_400 * 10**6


def deliver(stamps, times):
    if isinstance(stamps, pa.Array):
        ids = ["a"] * len(stamps)
        return deliver_table(pa.table({"timestamp": stamps, "src": ids, "dst": ids}), times)
    return deliver_table([{"timestamp": each, "src": "a", "dst": "b"} for each in stamps], times)


@pytest.mark.parametrize(
    ("stamp", "tick"),
    [
        (2024, 2024 * 10**6),
        (-5, -5 * 10**6),
        (1_706_702_400, NOON),
        (1_706_702_400_000, NOON),
        (NOON, NOON),
        (NOON * 1000 + 1, NOON * 1000 + 1),
        (f" {NOON * 1000 + 1} ", NOON * 1000 + 1),
        (Decimal(f"{NOON * 1000 + 1}.0"), NOON * 1000 + 1),
        (1_706_702_400.000123, NOON + 123),
        ("1706702400.000123", NOON + 123),
        ("1.7067024e9", NOON),
        ("2024-01-31T12:00:00", NOON),
        ("2024-01-31 12:00:00Z", NOON),
        ("2024-01-31 12:00:00 UTC", NOON),
        ("2024-01-31T14:00:00+02:00", NOON),
        ("2024-01-31T12:00:00.000001999Z", NOON + 1),
        (datetime(2024, 1, 31, 12), NOON),
        (datetime(2024, 1, 31, 7, tzinfo=timezone(timedelta(hours=-5))), NOON),
        (pd.Timestamp("2024-01-31 13:00", tz="Europe/Paris"), NOON),
        (np.datetime64("2024-01-31T12:00:00"), NOON),
        (date(2024, 1, 31), NOON - 12 * 3600 * 10**6),
    ],
)
def test_a_timestamp_gives_one_tick_alone_and_beside_a_bad_one(stamp, tick):
    assert deliver([stamp], TimeBase()).events.time.tolist() == [tick]
    assert deliver([stamp, "soon"], TimeBase()).events.time.tolist() == [tick]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_arrow_timestamps_of_every_unit_agree(unit):
    stamps = pa.array([datetime(2024, 1, 31, 12, tzinfo=UTC)], pa.timestamp(unit, "Asia/Tokyo"))
    assert deliver(stamps, TimeBase()).events.time.tolist() == [NOON]


@pytest.mark.parametrize("stamp", ["01/02/2024", "2024-02-30", "0x10", "nan", True, [1], None])
def test_what_is_not_a_time_is_rejected(stamp):
    [reject] = deliver(["1", stamp], TimeBase()).rejects
    assert reject.reason.startswith("timestamp")


@pytest.mark.parametrize("outlier", [1_706_702_400_000, 2**63, -(2**63), 10**30, 1e300, "9" * 19])
def test_an_outlier_is_rejected_and_does_not_set_the_unit(outlier):
    delivery = deliver([outlier, 1_706_702_400, 1_706_702_400], TimeBase())
    assert delivery.events.time.tolist() == [NOON, NOON]
    assert "time.unit" in delivery.rejects[0].reason


def test_the_unit_is_settled_once_and_survives_a_restart(caplog):
    times = TimeBase()
    with caplog.at_level("INFO"):
        deliver([1_706_702_400_000], times)
        deliver([7], times)
    assert caplog.text.count("milliseconds") == 1
    restored = TimeBase(stored=json.loads(json.dumps(times.to_json())))
    assert deliver([5], restored).events.time.tolist() == [5000]


def test_a_declared_unit_overrides_the_magnitude():
    assert deliver([5], TimeBase("ms")).events.time.tolist() == [5000]


def test_a_failed_input_settles_nothing():
    times = TimeBase()
    with pytest.raises(InputError):
        deliver([1_706_702_400_000, "x", "y"], times)
    assert times.to_json() == TimeBase().to_json()


@pytest.mark.parametrize("order", [1, -1])
def test_dates_and_nanoseconds_share_one_scale(order):
    times = TimeBase()
    ticks = [
        deliver([each], times).events.time[0] for each in ["2024-01-31T12", NOON * 1000][::order]
    ]
    assert ticks[0] == ticks[1]


def test_times_come_back_in_the_terms_of_the_input():
    numbers, dates = TimeBase(), TimeBase()
    assert numbers.column(np.empty(0, np.int64)).type == pa.int64()
    assert numbers.column(deliver([2024], numbers).events.time).to_pylist() == [2024]
    ticks = deliver(["2024-01-31T12:00:00"], dates).events.time
    assert dates.column(ticks).to_pylist() == [datetime(2024, 1, 31, 12, tzinfo=UTC)]
    assert dates.show(ticks[0]) == "2024-01-31T12:00:00Z"
