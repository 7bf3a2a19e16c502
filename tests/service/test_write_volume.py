"""`python -m benchmarks.writes` has the figures; these hold the rules behind them."""

import time
from types import SimpleNamespace

import pytest

from streamer.engine import committer
from streamer.service import idle_rehearsal
from streamer.service.idle_rehearsal import BYTES_PER_SECOND, MAX_ROUND_SECONDS, IdleRehearsal
from tests.helpers import engine, shop
from tests.service.daemon import Daemon, eventually

EVENTS = shop(1200).to_pylist()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    for module in committer, idle_rehearsal:
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def streamer(clock, tmp_path):
    with engine(tmp_path) as streamer:
        streamer.learn(EVENTS[:1000])
        yield streamer


def test_a_rehearsal_that_outlasts_the_interval_is_one_commit(streamer, clock):
    rehearsal, store = IdleRehearsal(streamer), streamer.commits.store
    while rehearsal.step():
        clock.now += 0.5
        assert store.commits == 1  # of the events
    streamer.commit_if_due()
    assert store.commits == 2


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_neither_records_nor_a_long_rehearsal_stay_uncommitted(streamer, clock, is_interrupted):
    rehearsal = IdleRehearsal(streamer)
    assert rehearsal.step()
    if is_interrupted:
        rehearsal.interrupt()
    clock.now += streamer.commits.interval_seconds if is_interrupted else MAX_ROUND_SECONDS
    streamer.commit_if_due()
    assert streamer.commits.store.commits == 2


def test_the_next_round_waits_by_the_size_of_the_last_but_events_do_not(streamer, clock):
    rehearsal, store = IdleRehearsal(streamer), streamer.commits.store
    assert rehearsal.step()
    before = store.committed_bytes
    streamer.commit()
    rehearsal.note_commits()
    wait_seconds = (store.committed_bytes - before) / BYTES_PER_SECOND
    streamer.learn(EVENTS[1000:1003])
    clock.now += 0.99 * wait_seconds
    assert not rehearsal.step()
    assert not streamer.commits.progress()[1]  # no batch is left open
    clock.now += 0.02 * wait_seconds
    assert rehearsal.step()


def test_a_daemon_commits_a_backlog_and_its_rehearsal_once(broker, tmp_path):
    topic = broker.create_topic()
    broker.produce(topic, EVENTS)
    with Daemon(tmp_path, broker.url(topic), "--set=commit.every=1h") as daemon:
        daemon.wait_until_learned(len(EVENTS))
        eventually((daemon.state / "commits").exists)
        last = None
        while (spent := daemon.metric("streamer_stage_seconds_total")) != last:
            last = spent
            time.sleep(0.5)
        assert daemon.stop() == 0
    assert int.from_bytes((daemon.state / "commits").read_bytes()) == 2
