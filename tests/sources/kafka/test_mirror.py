from kafka import KafkaConsumer

from tests.sources.kafka.helpers import Run, events, names, read_all, wait_until


def test_only_committed_offsets_are_mirrored_and_they_are_never_read_back(broker):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, events(5), partition=None)
    with Run(broker.url(topic), live=True, group=topic) as run:
        committed = dict(run.until_events(5).positions)
        broker.produce(topic, events(5, 9), partition=None)
        run.until_events(9)
        run.source.mirror(committed | {"file:other": {}, "kafka:other:0": {}})
        expected = {(topic, 0): 3, (topic, 1): 2}
        wait_until(lambda: broker.group_offsets(topic) == expected)
        run.source.mirror(run.positions)
    assert broker.group_offsets(topic) == {(topic, 0): 5, (topic, 1): 4}
    assert read_all(broker.url(topic), group=topic).sources == names(9)


def test_a_group_in_use_only_warns(broker, caplog):
    topic = broker.create_topic()
    with (
        KafkaConsumer(topic, bootstrap_servers=broker.address, group_id=topic) as member,
        Run(broker.url(topic), live=True, group=topic) as run,
    ):
        wait_until(member.assignment, lambda: member.poll(100))
        run.source.mirror(run.until(lambda: run.positions).positions)
        run.until(lambda: "cannot be mirrored" in caplog.text)
        broker.produce(topic, events(3))
        assert run.until_events(3).sources == names(3)
