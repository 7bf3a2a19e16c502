import pytest

from streamer.sources.kafka.buffer import MAX_DELIVERY_RECORDS
from tests.sources.kafka.helpers import Run, event, events, read_all, wait_until

COUNT = 120_000


@pytest.fixture(scope="module")
def topics(broker):
    """More than the buffer holds, in partitions of unequal density, with ties between them."""
    first, second = sorted(broker.create_topic(partitions=2) for _ in range(2))
    padding = {"note": "x" * 100}
    broker.produce(first, (event(t, f"a{t}") | padding for t in range(0, 80_000, 2)))
    broker.produce(first, (event(t, f"b{t}") | padding for t in range(50_000, 80_000)), partition=1)
    arrays = ([event(t, f"c{t}")] * 10 for t in range(0, 80_000, 16))
    broker.produce(second, arrays, compression_type="lz4")
    return first, second


@pytest.fixture(scope="module")
def whole(broker, topics):
    return read_all(broker.url(*topics))


def test_partitions_and_topics_are_merged_by_time_then_by_name(whole):
    order = list(zip(whole.column("time"), whole.sources, strict=True))
    assert len(order) == COUNT
    assert order == sorted(order)


def test_deliveries_are_bounded_and_split_no_message(whole):
    for delivery in whole.deliveries:
        assert len(delivery.events) <= MAX_DELIVERY_RECORDS
        assert sum(src[0] == "c" for src in delivery.events.src.to_pylist()) % 10 == 0


def test_restarts_do_not_change_the_order(broker, topics, whole):
    sources, positions = [], {}
    for count in (1, 30_000):
        with Run(broker.url(*topics), positions) as run:
            sources += run.until_events(count).sources
            positions = run.positions
    last = read_all(broker.url(*topics), positions)
    assert sources + last.sources == whole.sources
    assert last.positions == whole.positions


def test_a_live_run_merges_a_backlog_too_and_reports_it(broker, topics, whole):
    with Run(broker.url(*topics), live=True) as run:
        wait_until(lambda: run.source.has_backlog)
        assert sum(run.source.lag.values()) == 75_000
        assert run.until_events(COUNT).sources == whole.sources
        assert not run.source.has_backlog
        assert not any(run.source.lag.values())


def test_lag_stays_fresh_while_nothing_is_received_and_the_end_stays_put(broker):
    topic = broker.create_topic()
    # More than the reader may run ahead by; one that has finished no longer asks for the end.
    broker.produce(topic, [events(1000)] * 400, compression_type="lz4")
    with Run(broker.url(topic)) as run:
        run.until_events(1)
        before = run.source.lag[topic, 0]
        broker.produce(topic, events(7))
        wait_until(lambda: run.source.lag[topic, 0] == before + 7)
        assert len(run.finish().sources) == 400_000
        assert run.offset(topic) == 400
