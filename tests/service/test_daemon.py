import os
import signal
import stat
import subprocess
from pathlib import Path

import psutil
import pytest

from streamer.service.metrics import MOST_RELATIONS
from tests.broker import PASSWORD, USER
from tests.helpers import THREE_EVENTS, bits_of, command, exported, shop, status_of
from tests.service.daemon import Daemon, eventually

EVENTS = 6000
KEEP = 2


@pytest.fixture(scope="module")
def daemon(broker, tmp_path_factory):
    """Has learned a shop over SASL and TLS, in a very deep state folder."""
    folder = tmp_path_factory.mktemp("daemon") / ("deep" * 30)
    folder.mkdir()
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, [*shop(EVENTS).to_pylist(), b"{", None], partition=None)
    settings = {
        "snapshot.every": "300ms",
        "snapshot.keep": KEEP,
        "kafka.tls": "true",
        "kafka.ca_file": broker.certificate,
        "kafka.sasl": "PLAIN",
        "kafka.username": USER,
    }
    options = [f"--set={key}={value}" for key, value in settings.items()]
    url = f"kafka://{broker.sasl_address}/{topic}"
    environment = os.environ | {"STREAMER_KAFKA_PASSWORD": PASSWORD}
    with Daemon(folder, url, "--export", folder / "out", *options, env=environment) as daemon:
        daemon.wait_until_learned(EVENTS)
        daemon.folder, daemon.topic = folder, topic
        yield daemon


def test_probes_answer_on_loopback_only(daemon):
    daemon.wait_until_ready()
    assert daemon.get("/healthz") == (200, "ok\n")
    assert daemon.get("/other")[0] == 404
    sockets = psutil.Process(daemon.process.pid).net_connections("inet")
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


def test_metrics_account_for_every_record(daemon):
    eventually(lambda: daemon.metric("streamer_records_total") == EVENTS + 2)
    for outcome in "rejected", "filtered":
        assert daemon.metric("streamer_records_total", outcome=outcome) == 1
    assert daemon.metric("streamer_nodes") == status_of(daemon.state)["nodes"]
    eventually(lambda: daemon.metric("streamer_kafka_lag_records") == 0)
    assert len(daemon.samples("streamer_kafka_lag_records")) == 2


def test_an_idle_daemon_trains_on_its_last_events_and_outranks_popularity(daemon):
    eventually(lambda: daemon.metric("streamer_ranked_events_total") == EVENTS)
    model, popularity = (
        daemon.metric("streamer_reciprocal_rank_total", relation="user buy item", ranker=ranker)
        for ranker in ("model", "popularity")
    )
    assert model > popularity > 0
    assert daemon.metric("streamer_metapath_weight", relation="user buy item") == pytest.approx(1)


def test_status_and_export_reach_a_running_daemon_through_a_private_socket(daemon, tmp_path):
    status = status_of(daemon.state)
    command("export", "--state", daemon.state, "--out", tmp_path, "--relation", "buy")
    assert (tmp_path / "latest" / "queries.parquet").exists()
    assert status["events"] == EVENTS
    assert exported(tmp_path).num_rows == status["nodes"]
    assert stat.S_IMODE((daemon.state / "control.sock").stat().st_mode) == 0o600


def test_an_export_that_fails_tells_the_caller_and_spares_the_daemon(daemon, tmp_path):
    (tmp_path / "latest").write_text("someone's file")
    result = command("export", "--state", daemon.state, "--out", tmp_path, succeeds=False)
    assert "will not be replaced" in result.output
    assert daemon.get("/healthz")[0] == 200


def send_one(broker, daemon):
    """An idle daemon writes no snapshots."""
    broker.produce(daemon.topic, shop(EVENTS)[-1:].to_pylist())


def test_snapshots_come_on_a_schedule_and_only_the_newest_stay(daemon, broker):
    out = daemon.folder / "out"
    eventually(
        lambda: send_one(broker, daemon) or (out / "latest").resolve().name > "snapshot-000005"
    )
    eventually(lambda: len(list(out.glob("snapshot-*"))) == KEEP)
    assert not (out / "snapshot-000001").exists()
    assert (out / "latest" / "changes.parquet").exists()


def test_a_failing_snapshot_is_counted_and_learning_goes_on(daemon, broker):
    blocker = daemon.folder / "out" / ".streamer-lock"
    eventually(lambda: blocker.unlink(missing_ok=True) or try_to_make_folder(blocker))
    eventually(
        lambda: send_one(broker, daemon) or daemon.metric("streamer_snapshot_failures_total")
    )
    blocker.rmdir()
    assert daemon.get("/readyz")[0] == 200


def try_to_make_folder(path):
    return subprocess.run(["mkdir", path], capture_output=True).returncode == 0


def test_logs_are_json_and_the_password_is_nowhere(daemon):
    assert all({"time", "level", "message"} <= line.keys() for line in daemon.log_lines())
    daemon.process.send_signal(signal.SIGSTOP)  # so that no file changes while it is read
    try:
        contents = [path.read_bytes() for path in daemon.folder.rglob("*") if path.is_file()]
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert any(USER.encode() in each for each in contents)
    assert not any(PASSWORD.encode() in each for each in contents)
    assert PASSWORD not in daemon.get("/metrics")[1] + str(status_of(daemon.state))


def test_sigterm_commits_writes_a_snapshot_and_exits_zero(broker, tmp_path):
    topic, out = broker.create_topic(), tmp_path / "out"
    broker.produce(topic, shop(500).to_pylist())
    with Daemon(tmp_path, broker.url(topic), "--export", out, "--set=commit.every=1h") as daemon:
        daemon.wait_until_learned(500)
        children = psutil.Process(daemon.process.pid).children()
        assert daemon.stop() == 0
    assert status_of(daemon.state)["events"] == 500
    command("export", "--state", daemon.state, "--out", tmp_path / "later")
    assert bits_of(exported(out)) == bits_of(exported(tmp_path / "later"))
    assert children
    assert not any(child.is_running() for child in children)


def test_a_broker_that_goes_away_is_waited_for_visibly(broker, tmp_path):
    topic, rows = broker.create_topic(), shop(200).to_pylist()
    broker.produce(topic, rows[:100])
    with Daemon(tmp_path, broker.url(topic)) as daemon:
        daemon.wait_until_learned(100)
        broker.stop()
        try:
            eventually(lambda: daemon.get("/readyz") == (503, "not connected to Kafka\n"))
            assert daemon.get("/healthz")[0] == 200
            assert daemon.metric("streamer_kafka_connected") == 0
        finally:
            broker.start()
        broker.produce(topic, rows[100:])
        daemon.wait_until_learned(200)
        daemon.wait_until_ready()
    assert any(line["level"] == "warning" for line in daemon.log_lines())


def test_a_reader_that_dies_ends_the_daemon(broker, tmp_path):
    with Daemon(tmp_path, broker.url(broker.create_topic())) as daemon:
        daemon.wait_until_ready()
        (reader,) = psutil.Process(daemon.process.pid).children()
        reader.kill()
        assert daemon.wait() == 1
    assert daemon.log_lines()[-1]["level"] == "critical"


def test_it_starts_with_no_home_and_keeps_labels_bounded(tmp_path):
    # Under a file, no cache folder can be made, whoever runs the test.
    nowhere = str(Path(__file__, "nowhere"))
    environment = os.environ | {"HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    environment.pop("NUMBA_CACHE_DIR", None)
    lines = "".join(f'{row},a,b,"kind ""{row % 100}"" \\"\n' for row in range(2000))
    with Daemon(tmp_path, "-", stdin=subprocess.PIPE, env=environment) as daemon:
        assert eventually(lambda: daemon.get("/readyz")[1]) == "restoring the state and compiling\n"
        daemon.process.stdin.write(f"timestamp,src,dst,relation\n{lines}".encode())
        daemon.process.stdin.flush()
        daemon.wait_until_learned(2000)
        labels = [
            each.labels["relation"] for each in daemon.samples("streamer_ranked_events_total")
        ]
        daemon.process.stdin.close()
        assert daemon.wait() == 0
    assert len(labels) == MOST_RELATIONS + 1
    assert labels[0] == 'node kind "0" \\ node'


def test_an_interrupted_run_over_a_pipe_commits_and_does_not_claim_success(tmp_path):
    with Daemon(tmp_path, "-", "--export", tmp_path / "out", stdin=subprocess.PIPE) as daemon:
        daemon.process.stdin.write(THREE_EVENTS.encode())
        daemon.process.stdin.flush()
        daemon.wait_until_learned(3)
        assert daemon.stop(signal.SIGINT) == 128 + signal.SIGINT
    assert status_of(daemon.state)["events"] == 3
    assert not (tmp_path / "out" / "latest").exists()
