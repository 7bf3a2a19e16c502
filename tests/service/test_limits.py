"""A topic whose records pass the limit on relations."""

from streamer.graph.layout import MAX_RELATIONS
from tests.helpers import command, status_of
from tests.service.daemon import Daemon, eventually

COUNT = MAX_RELATIONS + 10


def orders(start, stop):
    return [
        {"timestamp": n, "src": f"u{n % 7}", "dst": f"i{n % 5}", "relation": f"o{n}"}
        for n in range(start, stop)
    ]


def test_a_run_until_caught_up_stops_at_the_limit_and_loses_nothing(broker, tmp_path):
    topic, state = broker.create_topic(), tmp_path / "state"
    arguments = "run", broker.url(topic), "--state", state, "--until-caught-up", "--no-rehearsal"
    broker.produce(topic, orders(0, 100))
    command(*arguments)
    broker.produce(topic, orders(100, COUNT))
    result = command(*arguments, succeeds=False)
    assert result.exit_code == 1
    assert "values of the column relation" in result.stderr
    assert status_of(state)["rejected"] == 0
    command(*arguments, '--set=mapping.edges=[{"src": "src", "dst": "dst"}]')
    assert status_of(state)["events"] == COUNT


def test_a_daemon_shows_and_logs_the_limit_goes_on_and_does_not_exit_0(broker, tmp_path):
    topic = broker.create_topic()
    broker.produce(topic, orders(0, 900))
    with Daemon(tmp_path, broker.url(topic), "--no-rehearsal") as daemon:
        eventually(lambda: daemon.metric("streamer_relations") == 900)
        assert daemon.metric("streamer_max_relations") == MAX_RELATIONS
        eventually(lambda: "of at most 1024 relations" in daemon.log_text())
        broker.produce(topic, [*orders(900, COUNT), orders(0, 1)[0] | {"timestamp": COUNT}])
        daemon.wait_until_learned(MAX_RELATIONS + 1)
        assert daemon.metric("streamer_relations") == MAX_RELATIONS
        assert daemon.metric("streamer_records_total", outcome="rejected") == 10
        assert "values of the column relation" in daemon.log_text()
        refusal = command("drop-relation", "--state", daemon.state, "--all", succeeds=False)
        assert "stop it" in refusal.stderr
        assert daemon.stop() == 1
    assert status_of(daemon.state)["events"] == MAX_RELATIONS + 1
