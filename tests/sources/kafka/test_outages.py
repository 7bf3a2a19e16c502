import os
import signal
import threading

import pytest
from kafka import KafkaAdminClient, KafkaConsumer
from kafka.errors import KafkaConnectionError

from streamer.config import KafkaSettings
from streamer.errors import GapError, InputError
from streamer.sources.kafka.address import parse_topics
from streamer.sources.kafka.clients import Cluster
from tests.sources.kafka.helpers import Run, events, first_segment, names, read_all


def topic_to_cut(broker):
    """A topic of 20 events, and the size of its log after the first 10."""
    topic = broker.create_topic()
    broker.produce(topic, events(10))
    size = first_segment(broker, topic).stat().st_size
    broker.produce(topic, events(10, 20))
    return topic, size


def cut(broker, topic, size):
    segment = first_segment(broker, topic)
    os.truncate(segment, size)
    for suffix in (".index", ".timeindex"):
        segment.with_suffix(suffix).unlink()


def test_a_broker_that_goes_away_is_waited_for(broker, caplog):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, events(10), partition=None)
    with Run(broker.url(topic), live=True) as run:
        run.until_events(10)
        broker.stop()
        try:
            run.until(lambda: not run.source.is_connected)
            assert f"Waiting for Kafka at {broker.address}" in caplog.text
            cluster = Cluster(parse_topics([broker.url(topic)]), KafkaSettings())
            threads = set(threading.enumerate())
            for kind in (KafkaAdminClient, KafkaConsumer):
                with pytest.raises(KafkaConnectionError):
                    cluster.open(kind, bootstrap_timeout_ms=200)
            assert set(threading.enumerate()) <= threads
        finally:
            broker.start()
        broker.produce(topic, events(10, 20), partition=None)
        assert sorted(run.until_events(20).sources) == sorted(names(20))
        assert run.source.is_connected
        assert "Reached Kafka" in caplog.text


def test_a_truncated_log_is_named_also_when_it_has_grown_again(broker):
    topic, size = topic_to_cut(broker)
    url = broker.url(topic)
    with Run(url, live=True) as run:
        positions = run.until_events(20).positions
        os.kill(run.source.pid, signal.SIGSTOP)
        broker.stop()
        cut(broker, topic, size)
        broker.start()

        with pytest.raises(GapError, match=r"ends at offset 10, .* up to 20; .* from offset 10"):
            read_all(url, positions)
        at_the_end = read_all(url, positions, accept_gap=True)
        assert at_the_end.offset(topic) == 10

        broker.produce(topic, events(100, 115))
        assert read_all(url, at_the_end.positions).sources == names(100, 115)
        with pytest.raises(GapError, match=r"grown again: offset 19 .* from offset 20"):
            read_all(url, positions)
        assert read_all(url, positions, accept_gap=True).sources == names(110, 115)

        os.kill(run.source.pid, signal.SIGCONT)
        with pytest.raises(GapError, match="grown again"):
            run.until(lambda: False)
        assert run.sources == names(20)


def flip_last_byte(path):
    with path.open("r+b") as file:
        last = file.read()[-1]
        file.seek(-1, os.SEEK_END)
        file.write(bytes([last ^ 1]))


def test_a_damaged_batch_is_fatal_and_is_read_once_mended(broker):
    topic, _ = topic_to_cut(broker)
    flip_last_byte(first_segment(broker, topic))
    with Run(broker.url(topic)) as run, pytest.raises(InputError, match="failed crc check"):
        run.finish()
    flip_last_byte(first_segment(broker, topic))
    assert run.sources + read_all(broker.url(topic), run.positions).sources == names(20)


def test_closing_does_not_wait_for_a_frozen_broker(broker):
    topic = broker.create_topic()
    with Run(broker.url(topic), live=True) as run:
        run.until(lambda: run.positions)
        os.kill(broker.pid, signal.SIGSTOP)
        try:
            run.source.mirror(run.positions)
            run.source.close()
        finally:
            os.kill(broker.pid, signal.SIGCONT)
    assert not run.source.is_connected
