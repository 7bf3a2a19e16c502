import pytest

from streamer.errors import InputError
from streamer.events import place_name
from streamer.sources.times import TimeBase
from tests.broker import encoded
from tests.sources.kafka.helpers import Run, event, events, names, read_all, wait_until


def test_a_second_run_reads_only_what_is_new_even_by_another_host_name(broker):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, events(10), partition=None)
    first = read_all(broker.url(topic))
    broker.produce(topic, events(10, 14), partition=None)
    second = read_all(broker.url(topic).replace("127.0.0.1", "localhost"), first.positions)
    assert (first.sources, second.sources) == (names(10), names(10, 14))
    assert set(second.positions) == {f"kafka:{topic}:0", f"kafka:{topic}:1"}


def test_each_codec_is_read(broker):
    topic = broker.create_topic()
    for n, codec in enumerate([None, "gzip", "snappy", "lz4", "zstd"]):
        broker.produce(topic, events(200 * n, 200 * n + 200), compression_type=codec)
    assert read_all(broker.url(topic)).sources == names(1000)


def test_arrays_are_unpacked_and_empty_messages_are_filtered(broker):
    topic = broker.create_topic()
    broker.produce(topic, [events(3), None, b" [ ] ", event(3), [event(4), 5, event(5)], None])
    run = read_all(broker.url(topic))
    assert run.sources == names(6)
    assert run.column("place") == [0, 0, 0, 3, 4, 4]
    assert [reject.place for reject in run.rejects] == [f"topic {topic} partition 0 offset 4"]
    assert sum(delivery.filtered for delivery in run.deliveries) == 3


def test_poison_is_rejected_once_with_its_place(broker):
    poison = [
        b"",
        b"\xff\xfe",
        b'{"timestamp": 1, "src"',
        b"null",
        b"[" * 200_000,
        b'{"a":' * 100_000,
        event(1e300),
        event(10**25),
        event(1, "\ud800"),
        event(1, "x" * 2**21),
    ]
    topic = broker.create_topic(partitions=2)
    options = {"compression_type": "gzip", "max_request_size": 2**23}
    broker.produce(topic, [*poison, *events(20)], partition=1, **options)
    run = read_all(broker.url(topic))
    assert run.sources == names(20)
    places = [f"topic {topic} partition 1 offset {n}" for n in range(len(poison))]
    assert [reject.place for reject in run.rejects] == places
    assert not read_all(broker.url(topic), run.positions).deliveries


def test_a_header_name_that_is_not_text_harms_nothing(broker):
    class RawName(str):
        def encode(self, *_):
            return b"\xff\xfe"

    topic = broker.create_topic()
    with broker.producer() as producer:
        for each in events(3):
            producer.send(topic, encoded(each), headers=[(RawName("xx"), b"")]).get()
    assert read_all(broker.url(topic)).sources == names(3)


def test_mostly_rejects_fails_after_delivering_but_only_the_run_that_met_them(broker):
    topic = broker.create_topic()
    broker.produce(topic, [event(0), b"a", b"b"])
    with Run(broker.url(topic)) as run, pytest.raises(InputError, match="2 of 3 records"):
        run.finish()
    assert (run.sources, run.offset(topic)) == (names(1), 3)
    assert read_all(broker.url(topic), run.positions).source.is_finished


def test_a_lone_new_reject_is_weighed_against_the_whole_topic(broker):
    topic = broker.create_topic()
    broker.produce(topic, events(5))
    first = read_all(broker.url(topic))
    broker.produce(topic, [b"poison"])
    assert len(read_all(broker.url(topic), first.positions).rejects) == 1


def test_the_topic_settles_the_time_base_unless_the_state_has(broker):
    topic = broker.create_topic()
    broker.produce(topic, [event(5), *events(1_700_000_000_000, 1_700_000_000_020)])
    fresh = read_all(broker.url(topic))
    assert fresh.times.to_json()["unit"] == "ms"
    assert fresh.column("time")[:2] == [5000, 1_700_000_000_000_000]
    assert read_all(broker.url(topic), times=TimeBase("us")).column("time")[1] == 1_700_000_000_000


def test_a_record_with_no_time_gets_the_producers_or_the_brokers(broker):
    topics = [
        broker.create_topic(configs={"message.timestamp.type": kind})
        for kind in ("CreateTime", "LogAppendTime")
    ]
    with broker.producer() as producer:
        message = encoded({"src": "a", "dst": "b"})
        sent = [producer.send(topic, message, timestamp_ms=1234).get() for topic in topics]
    assert sent[1].timestamp > 1234
    run = read_all(broker.url(*topics))
    assert run.column("time") == [1_234_000, sent[1].timestamp * 1000]
    places = [
        place_name(d.origin, d.events.place, n)
        for d in run.deliveries
        for n in range(len(d.events))
    ]
    assert places == [f"topic {topic} partition 0 offset 0" for topic in topics]


def test_aborted_transactions_are_skipped_and_lag_still_reaches_zero(broker):
    topic = broker.create_topic()
    with (
        Run(broker.url(topic), live=True) as run,
        broker.producer(transactional_id=topic) as sender,
    ):
        sender.init_transactions()
        for n, is_kept in enumerate([False, True, False]):
            sender.begin_transaction()
            for each in events(5 * n, 5 * n + 5):
                sender.send(topic, encoded(each))
            sender.flush()
            sender.commit_transaction() if is_kept else sender.abort_transaction()
        run.until(lambda: run.offset(topic) == 18)
        assert run.sources == names(5, 10)
        assert run.source.lag == {(topic, 0): 0}
    broker.produce(topic, [event(99)])
    assert read_all(broker.url(topic), run.positions).sources == ["s99"]


def test_neither_an_open_transaction_nor_an_empty_partition_holds_back_the_rest(broker):
    topic = broker.create_topic(partitions=3)
    with broker.producer(transactional_id=topic) as sender:
        sender.init_transactions()
        sender.begin_transaction()
        sender.send(topic, encoded(event(0)), partition=0).get()
        broker.produce(topic, events(1, 50), partition=1)
        assert read_all(broker.url(topic)).sources == names(1, 50)
        with Run(broker.url(topic), live=True) as run:
            run.until_events(49)
            assert not any(run.source.lag.values())
            sender.commit_transaction()
            assert run.until_events(50).sources == [*names(1, 50), "s0"]


def test_added_partitions_are_found(broker):
    topic = broker.create_topic()
    broker.produce(topic, events(3))
    with Run(broker.url(topic), live=True) as run:
        run.until_events(3)
        broker.add_partitions(topic, 3)
        wait_until(lambda: len(run.source.lag) == 3)
        broker.produce(topic, events(3, 9), partition=None)
        assert sorted(run.until_events(9).sources) == names(9)


def test_a_missing_topic_is_waited_for_unless_the_run_is_to_end(broker, caplog):
    with pytest.raises(InputError, match="there is no topic late"):
        read_all(broker.url("late"))
    with Run(broker.url("late"), live=True) as run:
        run.until(lambda: "Waiting for topic late" in caplog.text)
        broker.produce(broker.create_topic("late"), events(3))
        assert run.until_events(3).sources == names(3)
