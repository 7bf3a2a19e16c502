import random
import signal
import threading
import time
from collections import Counter

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv

from streamer.config import resolve
from streamer.engine.streamer import Streamer
from streamer.evaluation.assessment import assess
from streamer.evaluation.metrics import grouped_average_precision
from streamer.events import EventBatch
from streamer.sources.kafka.address import parse_topics
from streamer.sources.kafka.source import KafkaSource
from tests.broker import encoded
from tests.helpers import bits_of, command, csv_lines, exported, shop, status_of
from tests.service.daemon import Daemon, eventually

KILLS = 20
QUICK = "--set", "model.dim=8", "--set", "commit.every=50ms"


def catch_up(folder, *sources, options=()):
    state, out = folder / "state", folder / "out"
    command("run", *sources, "--state", state, "--export", out, "--until-caught-up", *options)
    return exported(out)


def counts_in(rows):
    return Counter(
        (row[f"{end}_type"], row[end]) for row in rows for end in ("src", "dst")
    )  # a shop has no self-loops


def exported_counts(table):
    return {(row["type"], row["id"]): row["events"] for row in table.to_pylist()}


class SteadyProducer(threading.Thread):
    """Sends until told to finish, and goes on through a broker restart."""

    def __init__(self, broker, topic, rows):
        super().__init__(daemon=True)
        self._producer = broker.producer(delivery_timeout_ms=600_000, max_block_ms=600_000)
        self._topic, self._rows = topic, rows
        self._finish, self._sends = threading.Event(), []

    def run(self):
        with self._producer as producer:
            for number, row in enumerate(self._rows):
                self._sends.append(producer.send(self._topic, encoded(row), partition=number % 4))
                if number % 50 == 0 and self._finish.wait(0.05):
                    break
            producer.flush()

    def finish(self):
        """The rows that the broker has acknowledged, which must be all that were sent."""
        self._finish.set()
        self.join()
        assert all(send.succeeded() for send in self._sends)
        return self._rows[: len(self._sends)]


def test_every_count_is_exact_after_kills_and_a_broker_restart_under_load(broker, tmp_path):
    topic, draws = broker.create_topic(partitions=4), random.Random(0)
    producer = SteadyProducer(broker, topic, shop(400_000, users=3000, items=500).to_pylist())
    producer.start()
    committed = []
    for kill in range(KILLS):
        with Daemon(tmp_path, broker.url(topic), *QUICK) as daemon:
            daemon.wait_until_learned(max(committed, default=0) + 1)
            if kill == KILLS // 2:
                broker.restart()
                daemon.wait_until_learned(daemon.learned() + 1)
            time.sleep(draws.uniform(0, 0.4))
            assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL
        committed.append(status_of(daemon.state)["events"])
    rows = producer.finish()
    table = catch_up(tmp_path, broker.url(topic), options=["--no-rehearsal"])
    assert len(set(committed)) > KILLS // 2
    assert exported_counts(table) == counts_in(rows)
    assert status_of(daemon.state)["records"] == len(rows)


def test_a_backlog_gives_the_same_bits_wherever_it_is_killed(broker, tmp_path):
    topic, count = broker.create_topic(partitions=4), 60_000
    broker.produce(topic, shop(count, users=300, items=100).to_pylist(), partition=None)
    whole = catch_up(tmp_path / "whole", broker.url(topic), options=QUICK)
    for least in 1, count // 2:
        with Daemon(tmp_path, broker.url(topic), "--until-caught-up", *QUICK) as daemon:
            daemon.wait_until_learned(least)
    assert bits_of(catch_up(tmp_path, broker.url(topic))) == bits_of(whole)


def test_a_topic_follows_a_backfill_in_one_command_or_two(broker, tmp_path):
    events, topic, file = shop(3000), broker.create_topic(partitions=2), tmp_path / "past.csv"
    file.write_text("".join(csv_lines(events[:2000])))
    (tmp_path / "new.csv").write_text("".join(csv_lines(events[2000:])))
    assert "Sent 1,000" in command("produce", tmp_path / "new.csv", broker.url(topic)).output
    command("run", file, "--state", tmp_path / "two" / "state")
    in_two = catch_up(tmp_path / "two", broker.url(topic))
    in_one = catch_up(tmp_path / "one", file, broker.url(topic))
    again = catch_up(tmp_path / "one", file, broker.url(topic))
    assert exported_counts(in_one) == exported_counts(in_two) == counts_in(events.to_pylist())
    assert bits_of(again) == bits_of(in_one)


def test_the_group_mirrors_what_is_committed(broker, tmp_path):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, shop(100).to_pylist(), partition=None)
    catch_up(tmp_path, broker.url(topic), options=["--set", f"kafka.group={topic}"])
    assert broker.group_offsets(topic) == {(topic, 0): 50, (topic, 1): 50}


def test_a_gap_stops_the_daemon_with_its_state_intact_until_it_is_accepted(broker, tmp_path):
    topic, rows = broker.create_topic(), shop(300).to_pylist()
    broker.produce(topic, rows[:100])
    before = catch_up(tmp_path, broker.url(topic))
    broker.produce(topic, rows[100:])
    broker.delete_records(topic, before=150)
    with Daemon(tmp_path, broker.url(topic)) as daemon:
        assert daemon.wait() == 3
    last = daemon.log_lines()[-1]
    assert last["level"] == "critical"
    assert all(words in last["message"] for words in (topic, "100", "--accept-gap"))
    command("export", "--state", daemon.state, "--out", tmp_path / "after")
    assert bits_of(exported(tmp_path / "after")) == bits_of(before)
    table = catch_up(tmp_path, broker.url(topic), options=["--accept-gap"])
    assert exported_counts(table) == counts_in(rows[:100] + rows[150:])


def test_a_poison_message_is_rejected_once(broker, tmp_path):
    topic = broker.create_topic()
    broker.produce(topic, [*shop(10).to_pylist(), b"[" * 100_000, None])
    for _ in range(2):
        catch_up(tmp_path, broker.url(topic))
    status = status_of(tmp_path / "state")
    assert [status[key] for key in ("records", "events", "rejected", "filtered")] == [12, 10, 1, 1]


def test_wikipedia_over_four_partitions_is_predicted_as_well_as_from_its_file(broker, data_folder):
    file, topic = data_folder / "wikipedia" / "events.csv.gz", broker.create_topic(partitions=4)
    rows = pyarrow.csv.read_csv(file).to_pylist()
    for partition in range(4):  # by user, as a producer with keys would
        broker.produce(
            topic, [row for row in rows if row["src"] % 4 == partition], partition=partition
        )
    topics, settings = parse_topics([broker.url(topic)]), resolve({})
    with (
        Streamer() as engine,
        KafkaSource(topics, settings, until_caught_up=True, accept_gap=False) as source,
    ):
        source.start(engine.times, {})
        deliveries = []
        eventually(lambda: deliveries.append(source.receive(1)) or source.is_finished)
        deliveries = [each for each in deliveries if each and len(each.events)]
        events = EventBatch.joined([each.events for each in deliveries])
        pages, draws = pc.unique(events.dst), np.random.default_rng(0)
        scores = np.concatenate(
            [
                engine.apply(each, pages.take(draws.integers(len(pages), size=len(each.events))))
                for each in deliveries
            ]
        )
    tested = scores[events.time > np.quantile(events.time, 0.85)]
    from_topic, from_file = (
        100 * grouped_average_precision(*tested.T),
        assess(file, {}).figures["ap"],
    )
    print(f"AP from the topic {from_topic:.2f}, from the file {from_file:.2f}")
    assert len(events) == len(rows)
    assert abs(from_topic - from_file) <= 0.2
