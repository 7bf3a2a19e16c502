from streamer.config import resolve
from streamer.events import place_name
from streamer.sources.kafka.address import parse_topics
from streamer.sources.kafka.produce import produce
from streamer.sources.kafka.source import _joined
from tests.sources.kafka.helpers import event, events, names, read_all
from tests.sources.reading import arrivals, json_lines


def node(number):
    return {"id": number, "features": [number]}


def learned(number):
    return ("node", str(number), [number], None)


def test_nodes_keep_their_places_among_events_and_are_read_once(broker):
    topic = broker.create_topic()
    bad = {"id": 9, "features": ["x"]}
    broker.produce(topic, [node(0), event(1), [event(2), node(1), bad, event(3)], node(2)])
    first = read_all(broker.url(topic))
    broker.produce(topic, [event(4), node(3)])
    second = read_all(broker.url(topic), first.positions)
    deliveries = first.deliveries + second.deliveries
    expected = [learned(0), "s1", "s2", learned(1), "s3", learned(2), "s4", learned(3)]
    whole = _joined(deliveries)
    assert arrivals(deliveries) == arrivals([whole]) == expected
    assert (whole.records, whole.filtered) == (9, 0)
    places = [place_name(whole.nodes.origin, whole.nodes.batch.place, 1), whole.rejects[0].place]
    assert places == [f"topic {topic} partition 0 offset 2"] * 2


def test_a_run_of_nodes_does_not_hold_back_its_partition(broker):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, events(100, 140), partition=0)
    broker.produce(topic, [*map(node, range(40)), *events(40)], partition=1)
    found = arrivals(read_all(broker.url(topic)).deliveries)
    assert found == [*map(learned, range(40)), *names(40), *names(100, 140)]


def test_produce_sends_a_files_nodes_before_its_events(broker, tmp_path):
    topic, path = broker.create_topic(), tmp_path / "mixed.jsonl"
    path.write_text(json_lines([event(1), node(7), {"type": "t", "id": "a", "label": 1}]))
    produce(path, parse_topics([broker.url(topic)]), resolve({}))
    found = arrivals(read_all(broker.url(topic)).deliveries)
    assert found == [learned(7), ("t", "a", None, "1"), "s1"]
