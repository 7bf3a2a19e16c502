import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.errors import ExportError
from streamer.snapshots import periods
from tests.helpers import bits_of, command, engine, exported, shop, status_of
from tests.snapshots.helpers import checked_manifest

DAY, EVENTS_PER_DAY, START = 86_400, 400, 1_704_067_200
TIMES = START + np.arange(4 * EVENTS_PER_DAY) * DAY // EVENTS_PER_DAY
EVENTS = shop(len(TIMES)).drop_columns("timestamp").append_column("timestamp", pa.array(TIMES))
NAMES = ["until=2024-01-02", "until=2024-01-03", "until=2024-01-04"]
DAILY = "--set=snapshot.period=day", "--set=snapshot.relation=view", "--set=commit.every=0ms"


def run(folder, *options, events=EVENTS, state="state", **expectation):
    pq.write_table(events, folder / "events.parquet")
    places = "--state", folder / state, "--export", folder / "out"
    arguments = "run", folder / "events.parquet", *places, "--no-rehearsal", *options
    return command(*arguments, **expectation)


def progress(folder):
    return status_of(folder / "state") | {"settings": None}


def contents(folder):
    files = (folder / "out" / "periods").glob("until=*/*.parquet")
    return {(file.parent.name, file.name): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daily")
    run(folder, *DAILY)
    return folder


@pytest.mark.parametrize("days", [1, 3])
def test_a_period_holds_what_an_engine_that_saw_nothing_later_holds(daily, days):
    snapshot = daily / "out" / "periods" / NAMES[days - 1]
    with engine(rehearsal={"enabled": False}) as streamer:
        streamer.learn(EVENTS[: days * EVENTS_PER_DAY])
        expected = bits_of(streamer.embeddings())
    assert bits_of(pq.ParquetFile(snapshot / "embeddings.parquet").read()) == expected
    manifest = checked_manifest(snapshot)
    assert manifest["events"] == days * EVENTS_PER_DAY
    assert manifest["period"]["until"] == manifest["retrieval"]["time"] == START + days * DAY
    assert manifest["period"]["misdated_nodes"] == 0
    assert manifest["positions"]["before"].endswith(f"row {days * EVENTS_PER_DAY + 1}")


def test_duckdb_reads_a_vector_per_node_per_period(daily):
    table = duckdb.read_parquet(
        str(daily / "out/periods/until=*/embeddings.parquet"), hive_partitioning=True
    )
    days = table.aggregate("until::text").order("1").fetchall()
    assert [f"until={day}" for (day,) in days] == NAMES


def test_periods_do_not_change_what_is_learned(daily, tmp_path):
    run(tmp_path)
    assert bits_of(exported(tmp_path / "out")) == bits_of(exported(daily / "out"))
    assert progress(tmp_path) == progress(daily)


def test_a_run_that_fails_between_periods_goes_on_to_the_same_files(daily, tmp_path, monkeypatch):
    write = periods.write_snapshot

    def fail_at_the_second(folder, rows, until, **options):
        if until in NAMES[1]:
            raise ExportError("the disk is full")
        return write(folder, rows, until, **options)

    with monkeypatch.context() as patch:
        patch.setattr(periods, "write_snapshot", fail_at_the_second)
        assert "disk is full" in run(tmp_path, *DAILY, succeeds=False).output
    assert {name for name, _ in contents(tmp_path)} == {NAMES[0]}
    run(tmp_path, *DAILY)
    assert contents(tmp_path) == contents(daily)
    assert progress(tmp_path) == progress(daily)


def test_periods_can_begin_in_a_state_that_has_learned_without_them(tmp_path):
    run(tmp_path, events=EVENTS[: 2 * EVENTS_PER_DAY])
    run(tmp_path, *DAILY)
    assert sorted({name for name, _ in contents(tmp_path)}) == NAMES[1:]


def test_the_periods_of_another_state_are_neither_replaced_nor_passed_off(daily):
    before = contents(daily)
    assert "not written from this state" in run(daily, *DAILY, state="new", succeeds=False).output
    assert contents(daily) == before


def test_a_run_that_would_miss_periods_is_refused(daily):
    result = command("run", daily / "events.parquet", "--state", daily / "state", succeeds=False)
    assert "give --export" in result.output
