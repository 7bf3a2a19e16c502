import threading
import time

import pytest

from streamer.service import schedule as scheduling
from streamer.service.schedule import SnapshotSchedule
from streamer.snapshots.export import export, export_lock
from tests.helpers import engine, exported, shop

EVENTS = shop(400).to_pylist()
HANG_SECONDS = 180


def count(out):
    return len(list(out.glob("snapshot-*")))


def start_and_stop(streamer, out):
    """Returns how many snapshots there are then."""
    with SnapshotSchedule(streamer, out) as schedule:
        started = schedule.fresh_at
        schedule.begin_if_due()
        schedule.finish_by(time.monotonic() + HANG_SECONDS)
    assert not schedule.failures
    assert schedule.fresh_at > started
    return count(out)


@pytest.fixture
def streamer(tmp_path):
    with engine(tmp_path / "state", snapshot={"every": "0ms"}) as streamer:
        streamer.learn(EVENTS[:300])
        yield streamer


def test_an_idle_state_gets_no_second_snapshot_even_after_a_restart(streamer, tmp_path):
    out = tmp_path / "out"
    assert start_and_stop(streamer, out) == 1
    streamer.learn([EVENTS[300] | {"src": None}])
    assert start_and_stop(streamer, out) == 1
    streamer.close()
    with engine(tmp_path / "state") as restarted:
        assert start_and_stop(restarted, out) == 1
    with engine(tmp_path / "state", snapshot={"min_events": 2}) as filtering:
        assert start_and_stop(filtering, out) == 2


def test_each_kind_of_change_gets_a_snapshot(streamer, tmp_path):
    out, user = tmp_path / "out", next(row for row in EVENTS if row["src_type"] == "user")
    changes = [
        lambda: streamer.learn(EVENTS[300:301]),
        lambda: next(streamer.rehearsing()),  # trains on the open batch
        streamer.rehearse_one_step,
        lambda: streamer.learn([{"type": "user", "id": user["src"], "features": [1.0, 2.0]}]),
        lambda: next(streamer.rehearsing()),  # refreshes that node's vector
        lambda: streamer.learn([user | {"op": "remove"}]),
        lambda: streamer.erase("user", user["src"]),
    ]
    for number, change in enumerate(changes, 1):
        change()
        start_and_stop(streamer, out)
        assert (out / "latest").resolve().name == f"snapshot-{number:06d}"


def test_a_filtered_export_is_not_taken_for_the_scheduled_one(streamer, tmp_path):
    export(streamer, tmp_path / "out", {"types": ["item"]})
    assert start_and_stop(streamer, tmp_path / "out") == 2


def test_a_capture_from_before_an_erasure_is_not_published_after_it(
    streamer, tmp_path, monkeypatch
):
    out, may_write, write = tmp_path / "out", threading.Event(), scheduling.write_snapshot
    user = next(row["src"] for row in EVENTS if row["src_type"] == "user")
    streamer.commits.store.identify(export=out)
    monkeypatch.setattr(
        scheduling, "write_snapshot", lambda *given, **named: may_write.wait() and write(*given)
    )
    with SnapshotSchedule(streamer, out) as schedule:
        schedule.begin_if_due()
        erasing = threading.Thread(target=streamer.erase, args=("user", user))
        erasing.start()
        is_held_back = export_lock(streamer).locked()
        may_write.set()
        erasing.join()
    assert is_held_back
    assert count(out) == 2
    assert user not in exported(out)["id"].to_pylist()
