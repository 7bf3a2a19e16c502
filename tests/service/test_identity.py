import re
import shutil

from tests.helpers import command, exported, shop, status_of
from tests.service.daemon import Daemon, eventually

EVENTS = shop(300).to_pylist()


def test_each_state_and_each_copy_mirrors_to_a_group_of_its_own(broker, tmp_path):
    def catch_up(name):
        options = "--state", tmp_path / name, "--until-caught-up", "--no-rehearsal"
        log = command("run", broker.url(topic), *options).stderr
        return re.search(r"consumer group (streamer-\w+)", log)[1]

    topic = broker.create_topic()
    broker.produce(topic, EVENTS[:100])
    with Daemon(tmp_path, broker.url(topic), "--no-rehearsal", "--set=commit.every=1s") as daemon:
        daemon.wait_until_ready()
        first = eventually(lambda: re.search(r"group (streamer-\w+)", daemon.log_text()))[1]
        eventually(lambda: broker.group_offsets(first) == {(topic, 0): 100})
        assert daemon.stop() == 0
    shutil.copytree(daemon.state, tmp_path / "copy")
    broker.produce(topic, EVENTS[100:])
    assert len({first, catch_up("copy"), catch_up("other")}) == 3
    assert broker.group_offsets(first) == {(topic, 0): 100}
    assert catch_up("state") == first
    assert status_of(daemon.state)["settings"]["kafka"]["group"] == "auto"


def test_a_daemon_publishes_an_erasure_and_then_stays_fresh_with_no_snapshots(broker, tmp_path):
    topic, out = broker.create_topic(), tmp_path / "out"
    user = next(row["src"] for row in EVENTS if row["src_type"] == "user")
    broker.produce(topic, EVENTS)
    arguments = broker.url(topic), "--export", out, "--no-rehearsal"
    with Daemon(tmp_path, *arguments) as daemon:
        daemon.wait_until_learned(len(EVENTS))
        eventually(lambda: daemon.metric("streamer_ranked_events_total") == len(EVENTS))
        assert "Export: " in command("erase", "--state", daemon.state, "user", user).stdout
        assert user not in exported(out)["id"].to_pylist()
        assert daemon.stop() == 0
    with Daemon(tmp_path, *arguments, "--set=snapshot.every=300ms") as daemon:
        daemon.wait_until_ready()
        ages = [0.0]

        def age_has_fallen():
            ages.append(daemon.metric("streamer_snapshot_age_seconds"))
            return ages[-1] < ages[-2]

        eventually(age_has_fallen)
        assert daemon.stop() == 0
    assert [path.name for path in out.glob("snapshot-*")] == ["snapshot-000001"]
