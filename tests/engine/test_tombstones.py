"""What was erased or removed stays so when older records come again."""

import logging
import time

import pytest

from tests.helpers import command, engine, status_of

SECRET = "secret-person-4711"
OLD = [
    {"timestamp": 100, "src": SECRET, "dst": "tea"},
    {"timestamp": 101, "src": "bob", "dst": SECRET},
    {"timestamp": 102, "src": "bob", "dst": "tea"},
]


def files_hold_the_secret(folder):
    return any(SECRET.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("is_by_record", [False, True])
def test_old_events_do_not_recreate_an_erased_node_and_later_ones_do(tmp_path, is_by_record):
    with engine(tmp_path) as streamer:
        streamer.learn(OLD)
        if is_by_record:
            streamer.learn([{"timestamp": 103, "src": SECRET, "op": "erase"}])
        else:
            streamer.erase("node", SECRET)
    with engine(tmp_path) as streamer:
        streamer.learn([*OLD, {"timestamp": 50, "id": SECRET, "label": "a"}])
        assert streamer.embedding(SECRET) is None
        assert (streamer.status()["filtered"], streamer.embedding("tea")["events"]) == (3, 3)
    assert not files_hold_the_secret(tmp_path)
    with engine(tmp_path) as streamer:
        streamer.learn([OLD[0] | {"timestamp": 200}])
        assert streamer.embedding(SECRET)["events"] == 1


def test_on_a_live_stream_an_erasure_covers_the_events_that_are_still_on_their_way():
    now = int(time.time())
    with engine() as streamer:
        streamer.learn([OLD[2] | {"timestamp": now - 7200}])
        assert not streamer.erase("node", SECRET)
        streamer.learn([OLD[0] | {"timestamp": now - 60}])
        assert streamer.embedding(SECRET) is None


def test_an_old_file_brings_back_neither_a_record_nor_a_reject_of_an_erased_node(tmp_path):
    state, events, nodes = tmp_path / "state", tmp_path / "events.csv", tmp_path / "nodes.csv"
    lines = [f"100,{SECRET},tea\n", "101,bob,tea\n", f"never,{SECRET},tea\n"]
    nodes.write_text(f"id,label\n{SECRET},a\nbob,b\n")
    events.write_text("timestamp,src,dst\n" + "".join(lines))
    command("run", events, "--state", state, "--no-rehearsal")
    command("erase", "--state", state, "node", SECRET)
    events.write_text("timestamp,src,dst\n" + "".join(lines[::-1]) + f"99,{SECRET},jam\n")
    command("run", events, "--nodes", nodes, "--state", state, "--no-rehearsal")
    status = status_of(state)
    assert (status["nodes"], status["rejected"], status["filtered"]) == (2, 2, 2)
    assert SECRET not in str(status)
    assert not files_hold_the_secret(state)


def test_an_erasure_takes_the_records_that_wait_for_their_time(tmp_path):
    with engine(tmp_path) as streamer:
        streamer.learn([{"timestamp": 500, "id": SECRET, "label": "a"}, OLD[2]])
        streamer.commit()
        assert streamer.status()["waiting_node_records"] == 1
        assert streamer.erase("node", SECRET)
        streamer.learn([OLD[2] | {"timestamp": 1000}])
        streamer.rehearse()
        assert streamer.embedding(SECRET) is None
    assert not files_hold_the_secret(tmp_path)


@pytest.mark.parametrize("is_reopened", [False, True])
def test_a_late_event_does_not_undo_a_later_removal(tmp_path, is_reopened):
    rows = [*OLD, OLD[2] | {"timestamp": 200, "op": "remove"}, OLD[2] | {"timestamp": 150}]
    for part in (rows[:-1], rows[-1:]) if is_reopened else (rows,):
        with engine(tmp_path) as streamer:
            streamer.learn(part)
            unmet = streamer.recommend("bob", only_new=True)["targets"]
    assert "tea" in [each["id"] for each in unmet]
    assert status_of(tmp_path)["filtered"] == 1


def test_the_log_of_a_reject_quotes_no_value(caplog):
    caplog.set_level(logging.DEBUG)
    with engine() as streamer:
        streamer.learn([*OLD, OLD[2] | {"timestamp": SECRET}])
    assert "events row 3: timestamp (...)" in caplog.text
    assert SECRET not in caplog.text


def test_an_erasure_during_a_backfill_covers_the_files_that_were_waiting(tmp_path):
    state, first, second = (tmp_path / name for name in ("state", "first.csv", "second.csv"))
    for path, when in (first, 100), (second, 200):
        path.write_text(f"timestamp,src,dst\n{when},{SECRET},tea\n{when},bob,tea\n")
    command("run", first, "--state", state, "--no-rehearsal")
    command("erase", "--state", state, "node", SECRET)
    command("run", second, "--state", state, "--no-rehearsal")
    assert (status_of(state)["events"], files_hold_the_secret(state)) == (3, False)
