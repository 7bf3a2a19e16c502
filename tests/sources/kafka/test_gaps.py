import os
import signal

import pytest

from streamer.errors import GapError
from tests.sources.kafka.helpers import Run, events, names, read_all, wait_until


def topic_read_to_ten(broker, **options):
    topic = broker.create_topic(**options)
    broker.produce(topic, events(10))
    return topic, read_all(broker.url(topic)).positions


def test_lost_retention_is_named_and_can_be_accepted(broker, caplog):
    topic, positions = topic_read_to_ten(broker)
    broker.produce(topic, events(10, 20))
    broker.delete_records(topic, before=15)
    gap = f"topic {topic} partition 0: offsets 10 to 14 were deleted"
    with pytest.raises(GapError, match=f"{gap}.*--accept-gap goes on from offset 15"):
        read_all(broker.url(topic), positions)
    assert read_all(broker.url(topic), positions, accept_gap=True).sources == names(15, 20)
    assert gap in caplog.text


def test_losing_only_what_was_read_or_never_owed_is_no_gap(broker):
    topic, positions = topic_read_to_ten(broker)
    broker.produce(topic, events(10, 12))
    broker.delete_records(topic, before=10)
    assert read_all(broker.url(topic), positions).sources == names(10, 12)
    assert read_all(broker.url(topic)).sources == names(10, 12)


def test_compacting_away_the_last_message_read_is_no_gap(broker):
    configs = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic, positions = topic_read_to_ten(broker, configs=configs)
    # All have one key, and each call starts a segment, so the first two are cleaned to s11.
    broker.produce(topic, events(10, 12))
    broker.produce(topic, events(12, 13))
    wait_until(lambda: read_all(broker.url(topic)).sources == names(11, 13))
    assert read_all(broker.url(topic), positions).sources == names(11, 13)


def test_a_gap_after_start_up_is_not_accepted(broker):
    topic, positions = topic_read_to_ten(broker)
    with Run(broker.url(topic), positions, live=True, accept_gap=True) as run:
        broker.produce(topic, events(10, 11))
        run.until_events(1)
        os.kill(run.source.pid, signal.SIGSTOP)
        # The first of these may yet answer a fetch that is under way.
        for start in (11, 21):
            broker.produce(topic, events(start, start + 10))
            broker.delete_records(topic, before=start + 9)
        os.kill(run.source.pid, signal.SIGCONT)
        with pytest.raises(GapError, match="to 29 were deleted"):
            run.until(lambda: False)
    assert run.sources == names(10, run.offset(topic))


def test_a_recreated_topic_is_named_and_can_be_accepted_once(broker):
    topic, positions = topic_read_to_ten(broker, partitions=2)
    broker.delete_topic(topic)
    broker.produce(broker.create_topic(topic), events(100, 120))
    with pytest.raises(GapError, match=r"partition 0: .*created again.*goes on from offset 0"):
        read_all(broker.url(topic), positions)
    accepted = read_all(broker.url(topic), positions, accept_gap=True)
    assert accepted.sources == names(100, 120)
    broker.add_partitions(topic, 2)
    assert read_all(broker.url(topic), accepted.positions).sources == []


def test_a_topic_recreated_between_two_polls_delivers_nothing(broker):
    topic = broker.create_topic()
    broker.produce(topic, events(10))
    with Run(broker.url(topic), live=True) as run:
        run.until_events(10)
        os.kill(run.source.pid, signal.SIGSTOP)
        broker.delete_topic(topic)
        broker.produce(broker.create_topic(topic), events(100, 150))
        os.kill(run.source.pid, signal.SIGCONT)
        with pytest.raises(GapError, match="created again"):
            run.until(lambda: False)
    assert run.sources == names(10)


def test_a_deleted_topic_is_waited_for_visibly(broker, caplog):
    topic = broker.create_topic()
    with Run(broker.url(topic), live=True) as run:
        wait_until(lambda: run.source.is_connected)
        broker.delete_topic(topic)
        run.until(lambda: f"Waiting for topic {topic}" in caplog.text)
