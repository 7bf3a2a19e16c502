"""One daemon lives through a bad export volume, and stops when its state's disk is full."""

import time

import pyarrow.parquet as pq

from tests.helpers import command, shop, status_of
from tests.service.daemon import Daemon, eventually
from tests.volumes import small_volume

STEP = 300


def latest_rows(out):
    """Opened once. Given a path, pyarrow opens it again, by when `latest` may have moved."""
    with (out / "latest" / "embeddings.parquet").open("rb") as file:
        return pq.read_table(file).num_rows


def test_a_full_export_volume_is_outlived_and_a_full_state_volume_loses_nothing(
    broker, volume, tmp_path
):
    topic, events = broker.create_topic(), shop(2 * STEP).to_pylist()
    state, url = volume.path / "state", broker.url(topic)
    (tmp_path / "state").symlink_to(state)
    state.mkdir()
    volume.remount("size=128m")
    options = "--set=snapshot.every=100ms", "--set=commit.every=100ms", "--no-rehearsal"
    with (
        small_volume(tmp_path / "exports") as exports,
        Daemon(tmp_path, url, "--export", exports.path / "out", *options) as daemon,
    ):
        out = exports.path / "out"
        broker.produce(topic, events[:STEP])
        daemon.wait_until_learned(STEP)
        eventually((out / "latest").exists)

        with exports.full():
            # Topped up, because a snapshot that was under way may yet free some space.
            unsent = events[STEP:]
            while not daemon.metric("streamer_snapshot_failures_total"):
                exports.fill()
                broker.produce(topic, [unsent.pop(0)])  # an idle daemon writes no snapshots
                time.sleep(0.1)
            broker.produce(topic, unsent)
            daemon.wait_until_learned(2 * STEP)
            assert latest_rows(out)
            assert daemon.get("/readyz")[0] == 200
        nodes = status_of(state)["nodes"]
        eventually(lambda: latest_rows(out) == nodes)
        command("backup", "--state", state, "--out", tmp_path / "backup")

        with volume.full():
            sent = 2 * STEP
            while daemon.process.poll() is None:
                assert sent < 100 * STEP
                volume.fill()
                broker.produce(topic, events[:STEP])
                sent += STEP
                time.sleep(0.2)
            assert daemon.wait() == 1
        errors = [line for line in daemon.log_lines() if line["level"] in ("error", "critical")]
    assert "cannot write a snapshot: [Errno 28]" in errors[0]["message"]
    assert "free some space and run again" in errors[-1]["message"]
    assert "Traceback" not in daemon.log_text()
    command("restore", "--from", tmp_path / "backup", "--state", tmp_path / "restored")
    for folder in state, tmp_path / "restored":
        assert status_of(folder)["events"] >= 2 * STEP
        command("run", url, "--state", folder, "--until-caught-up", "--no-rehearsal")
        assert status_of(folder)["events"] == sent
