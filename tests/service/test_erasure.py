import time

from tests.helpers import command, shop, status_of
from tests.service.daemon import Daemon, eventually
from tests.traces import SECRET, files_with_secret, traces

EVENTS = 300


def test_a_daemon_erases_by_command_and_owes_a_topics_purge_across_a_restart(broker, tmp_path):
    events = shop(EVENTS).to_pylist()
    naming = events[-1] | {"src_type": "user", "src": SECRET}
    erasure = {"src_type": "user", "src": SECRET, "op": "erase"}
    topic = broker.create_topic()
    broker.produce(topic, [*events, naming, b"{" + SECRET.encode()])
    with Daemon(tmp_path, broker.url(topic), "--set=commit.every=50ms") as daemon:
        daemon.wait_until_learned(EVENTS + 1)
        eventually(lambda: files_with_secret(daemon.state))
        assert "Erased user" in command("erase", "--state", daemon.state, "user", SECRET).output
        assert files_with_secret(daemon.state) == []

        broker.produce(topic, [naming | {"timestamp": int(time.time()) + 2}])
        eventually(lambda: files_with_secret(daemon.state))
        broker.produce(topic, [erasure, erasure | {"src_type": "users"}])
        eventually(lambda: daemon.metric("streamer_erasures") == 3)
        assert daemon.metric("streamer_missed_erasures") == 1
        eventually(lambda: daemon.metric("streamer_unpurged_age_seconds") > 0)
        assert daemon.stop() == 0
        assert "found no node; the last is topic" in daemon.log_text()
        assert "Erased nodes stay in the state's files" in daemon.log_text()
    assert status_of(daemon.state)["unpurged_since"]

    with Daemon(tmp_path, broker.url(topic), "--set=erasure.purge_after=1s") as daemon:
        daemon.wait_until_ready()
        eventually(lambda: daemon.metric("streamer_unpurged_age_seconds") == 0)
        assert daemon.stop() == 0
    assert traces(daemon.state) == []
