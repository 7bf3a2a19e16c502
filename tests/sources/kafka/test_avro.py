import json
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.config import CREDENTIALS_VARIABLE, resolve
from streamer.errors import InputError, SettingsError
from streamer.sources.kafka.messages import Decoder
from streamer.sources.kafka.registry import RegistryAwayError
from streamer.sources.times import TimeBase
from tests.broker import encoded
from tests.registry import FakeRegistry, avro, framed, record_schema
from tests.sources.kafka.helpers import Run, event, events, fetched, names, read_all
from tests.sources.reading import edges_of

FLAT = record_schema("Event", timestamp="long", src="string", dst="string")
USER = record_schema("User", id={"type": "string", "logicalType": "uuid"})
ORDER = record_schema(
    "Order",
    at={"type": "long", "logicalType": "timestamp-millis"},
    user=["null", "User"],
    skus={"type": "array", "items": "long"},
    total={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    extras={"type": "map", "values": "string"},
    earlier=["null", "Order"],
)
AN_ORDER = {
    "at": datetime(2024, 1, 31, 12, tzinfo=UTC),
    "user": {"id": UUID(int=7)},
    "skus": [2**62 + 1, 2],
    "total": Decimal("2.50"),
    "extras": {},
    "earlier": None,
}
RULE = {"src": "user.id", "dst": "skus[]", "weight": {"field": "total"}}
MAPPING = {"timestamp": "at", "edges": [RULE]}


@pytest.fixture(scope="module")
def registry():
    with FakeRegistry() as server:
        yield server


@pytest.fixture(scope="module")
def order_id(registry):
    registry.register(USER, "shop%2Fuser")
    return registry.register(
        ORDER, references=[{"name": "User", "subject": "shop/user", "version": 1}]
    )


@pytest.fixture(scope="module")
def orders(registry):
    return decoder(registry={"url": registry.url}, mapping=MAPPING)


def decoder(**config):
    own = Decoder(TimeBase("s"), resolve(config))
    return lambda *values: own.decode({0: fetched(values)}, [("t", 0)])


def test_logical_types_and_references_are_read_and_mapped(orders, order_id):
    events = orders(framed(order_id, avro(ORDER, AN_ORDER, [USER]))).events
    assert edges_of(events) == [f"{UUID(int=7)} link {sku}" for sku in AN_ORDER["skus"]]
    assert (events.time.tolist(), events.weight.tolist()) == (
        [1_706_702_400 * 10**6] * 2,
        [2.5] * 2,
    )


@pytest.mark.parametrize("has_header", [False, True])
def test_a_schema_file_stands_in_for_a_registry(tmp_path, has_header):
    (tmp_path / "event.avsc").write_text(json.dumps(FLAT))
    decode = decoder(avro={"schema_file": str(tmp_path / "event.avsc"), "header": has_header})
    # The first of these starts with a zero byte, and the second with "{".
    bare = [avro(FLAT, event(time)) for time in (0, -62)]
    right, wrong = [framed(1, each) for each in bare], bare
    right, wrong = (right, wrong) if has_header else (wrong, right)
    assert decode(*right).events.src.to_pylist() == ["s0", "s-62"]
    reasons = [reject.reason for reject in decode(*wrong).rejects]
    assert ["does not fit" in reason for reason in reasons] == [True, True]
    assert has_header or "avro.header" in reasons[0]


def test_json_behind_the_header_is_read_with_or_without_a_registry(registry):
    message = framed(registry.register({}, schemaType="JSON"), encoded(events(2)))
    for decode in decoder(), decoder(registry={"url": registry.url}):
        assert decode(message, encoded(event(2))).events.src.to_pylist() == names(3)


def test_what_cannot_be_read_is_named(registry, orders, order_id):
    endless = registry.register({"type": "array", "items": record_schema("Empty", a="null")})
    start = b"\0\0\0"  # of an order: its time, no user and no skus
    causes = {
        framed(registry.register("", schemaType="PROTOBUF"), b"\0\n\1a"): "is Protobuf",
        framed(999, b"a"): "no schema with the id 999",
        framed(registry.register({"type": "what"}), b"a"): "not valid Avro",
        framed(endless, avro("long", 2**62)): "take no bytes",
        framed(order_id, start + avro("bytes", b"\x7f" * 900_000) + b"\0\0"): "does not fit",
        framed(order_id, (start + b"\2\1\0\2") * 100_000): "nested more than",
        framed(order_id, (start + b"\2\1\0\2") * 101 + start + b"\2\1\0\0"): "nested more than",
        b"\n\1a\x12\1b": "Protobuf is not supported",
    }
    for reject, cause in zip(orders(*causes).rejects, causes.values(), strict=True):
        assert cause in reject.reason


@settings(max_examples=200)
@given(st.integers(0, 70), st.binary(max_size=10), st.integers(0, 70))
def test_damaged_avro_is_one_record_and_harms_no_other(orders, order_id, start, noise, end):
    body = avro(ORDER, AN_ORDER, [USER])
    messages = orders(framed(order_id, body[:start] + noise + body[end:]), framed(order_id, body))
    assert messages.rows["records"].tolist() == [1, 1]
    assert messages.rows["events"][1] == 2


def test_a_schema_that_was_not_there_is_asked_for_again():
    with FakeRegistry() as server:
        decode, message = decoder(registry={"url": server.url}), framed(1, avro(FLAT, event(1)))
        assert len(decode(message).rejects) == 1
        server.register(FLAT)
        assert len(decode(message).events) == 1


def test_a_refusal_stops_the_run_and_an_outage_does_not(monkeypatch, tmp_path):
    (tmp_path / "credentials").write_text("key:secret\n")
    with FakeRegistry("key:secret") as server:
        message = framed(server.register(FLAT), avro(FLAT, event(1)))
        allowed = {"url": server.url, "credentials_file": str(tmp_path / "credentials")}
        assert len(decoder(registry=allowed)(message).events) == 1
        with pytest.raises(SettingsError, match="not a schema registry"):
            decoder(registry=allowed | {"url": f"{server.url}/other"})(message)
        monkeypatch.setenv(CREDENTIALS_VARIABLE, "key:hunter2")
        with pytest.raises(SettingsError, match="refuses access") as error:
            decoder(registry=allowed)(message)
        assert "hunter2" not in str(error.value)
    with pytest.raises(RegistryAwayError):
        decoder(registry=allowed)(message)


def test_a_registry_that_is_down_is_waited_for(broker, caplog):
    topic = broker.create_topic()
    with FakeRegistry() as server:
        schema_id, server.status = server.register(FLAT), 503
        broker.produce(topic, [framed(schema_id, avro(FLAT, each)) for each in events(5)])
        with Run(broker.url(topic), config={"registry.url": server.url}) as run:
            run.until(lambda: "Waiting for the schema registry" in caplog.text)
            assert not run.offset(topic)
            server.status = 200
            assert (run.finish().sources, run.rejects) == (names(5), [])


def test_a_topic_of_unreadable_messages_is_not_used_up_but_poison_is_passed(broker, caplog):
    topic = broker.create_topic()
    broker.produce(topic, [framed(1, avro(FLAT, event(1)))])
    with pytest.raises(InputError, match=r"offset 0: .*set registry\.url.*Protobuf"):
        read_all(broker.url(topic))
    with Run(broker.url(topic), live=True) as run:
        run.until(lambda: "Waiting for a message in a format" in caplog.text)
        assert not run.offset(topic)
        broker.produce(topic, events(3))
        assert (run.until_events(3).sources, len(run.rejects)) == (names(3), 1)
