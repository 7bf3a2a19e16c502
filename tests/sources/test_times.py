import json
import time
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamer.errors import InputError
from streamer.sources.tables import deliver_table
from streamer.sources.times import DECISIVE_LEAD, TimeBase
from tests.sources.reading import rulebook

NOON = 1_706_702_400 * 10**6


def deliver(stamps, times, **config):
    if isinstance(stamps, pa.Array):
        ids = ["a"] * len(stamps)
        return deliver_table(pa.table({"timestamp": stamps, "src": ids, "dst": ids}), times)
    return deliver_table(
        [{"timestamp": each, "src": "a", "dst": "b"} for each in stamps], times, rulebook(**config)
    )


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
def test_an_outlier_is_rejected_once_the_unit_is_settled(outlier):
    delivery = deliver([1_706_702_400] * DECISIVE_LEAD + [outlier], TimeBase())
    assert delivery.events.time.tolist() == [NOON] * DECISIVE_LEAD
    assert "time.unit" in delivery.rejects[0].reason


@pytest.mark.parametrize("odd", [0, 5, 1_706_702_400, NOON, NOON * 1000, "2024-01-31"])
@pytest.mark.parametrize("per_second", [1, 10**3, 10**9])
def test_an_odd_first_timestamp_settles_nothing_however_the_stream_is_cut(odd, per_second):
    stamps = [odd] + [(1_706_702_400 + n) * per_second for n in range(2 * DECISIVE_LEAD)]
    whole, apart, ticks = TimeBase(), TimeBase(), []
    for stamp in stamps:
        ticks += deliver([stamp], apart).events.time.tolist()
        apart = TimeBase(stored=json.loads(json.dumps(apart.to_json())))
    assert deliver(stamps, whole).events.time.tolist() == ticks
    assert whole.to_json() == apart.to_json()
    assert whole.is_settled
    assert whole.column(np.array(ticks[1:])).to_pylist() == stamps[1:]


@pytest.mark.parametrize(
    ("format", "stamp", "tick"),
    [
        ("%d/%m/%Y %H:%M", "31/01/2024 12:00", NOON),
        ("%m/%d/%Y %I %p", "1/31/2024 12 PM", NOON),
        ("%d/%b/%Y:%H:%M:%S %z", "31/Jan/2024:14:00:00 +0200", NOON),
        ("%Y%m%d%H", 2024013112, NOON),
        ("%Y", 1970, 0),
        ("%d/%m/%Y", "2024-01-31T12:00:00Z", NOON),
        ("", "2024-01-31 12:00", NOON),
    ],
)
def test_a_declared_format_is_read_in_any_zone_of_the_machine(format, stamp, tick, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")
        time.tzset()
        delivery = deliver([stamp, "31/31/2024"], TimeBase(), time={"format": format})
    time.tzset()
    assert delivery.events.time.tolist() == [tick]
    assert "time.format" in delivery.rejects[0].reason


def test_a_format_that_looks_like_iso_is_not_mixed_with_it():
    delivery = deliver(["2024-31-01", "2024-01-31"], TimeBase(), time={"format": "%Y-%d-%m"})
    assert delivery.events.place.tolist() == [0]


def test_the_unit_is_settled_once_and_survives_a_restart(caplog):
    times = TimeBase()
    with caplog.at_level("INFO"):
        deliver([1_706_702_400_000] * DECISIVE_LEAD, times)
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


@pytest.mark.parametrize(
    "stamps",
    [
        ["2024-01-31T12:00:00Z", "2024-01-31T14:00:01+02:00", "2024-01-31T07:00:02.5-05"],
        ["2024-01-31", "2024-01-31T12:00:00Z", " 2024-01-31 12:00", "1706702400"],
        [datetime(2024, 1, 31), datetime(1, 1, 2, tzinfo=timezone(timedelta(hours=-5)))],
    ],
)
def test_a_date_reads_the_same_alone_as_in_any_company(stamps):
    alone = [deliver([each], TimeBase()).events.time[0] for each in stamps]
    assert deliver(stamps, TimeBase()).events.time.tolist() == alone
    assert deliver([1_706_702_400, *stamps], TimeBase()).events.time[1:].tolist() == alone


@pytest.mark.parametrize("kind", [int, str, float])
@pytest.mark.parametrize(
    ("stamp", "format", "tick"),
    [
        (20240131, "%Y%m%d", NOON - 12 * 3600 * 10**6),
        (202401311200, "%Y%m%d%H%M", NOON),
        (20240131120000, "%Y%m%d%H%M%S", NOON),
    ],
)
def test_first_numbers_that_may_be_dates_are_refused_until_a_setting_decides(
    kind, stamp, format, tick
):
    stamps, times = [kind(stamp)] * 2, TimeBase()
    with pytest.raises(InputError, match=f'time.format = "{format}".*time.unit'):
        deliver([*stamps, 0, 99991231], times)
    assert deliver(stamps, times, time={"format": format}).events.time.tolist() == [tick] * 2
    assert deliver(stamps, TimeBase("us")).events.time.tolist() == [stamp] * 2


def test_a_file_of_such_dates_is_refused(reader):
    with pytest.raises(InputError, match=r"time\.format"):
        reader.read("timestamp,src,dst\n20240131,a,b\n20240201,a,c\n")


def test_a_count_that_passes_through_such_numbers_is_read():
    assert len(deliver(list(range(20240101, 20250101, 7)), TimeBase()).events) == 1429
    times = TimeBase()
    deliver([20240099], times)
    assert deliver([20240101], times).events.time.tolist() == [20240101 * 10**6]
