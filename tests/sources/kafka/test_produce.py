import socket

import pytest

from streamer.config import Settings, resolve
from streamer.errors import InputError
from streamer.events import EventBatch
from streamer.sources.files import FileSource
from streamer.sources.kafka.address import parse_topics
from streamer.sources.kafka.produce import produce
from streamer.sources.times import TimeBase
from tests.sources.kafka.helpers import read_all
from tests.sources.reading import json_lines


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "events.csv"
    rows = "".join(f"{time},u{time % 10},i{time}\n" for time in range(3000))
    path.write_text(f"timestamp,src,dst\n{rows}never,u,i\n")
    return path


def send(path, url, **options):
    return produce(path, parse_topics([url]), Settings(), **options)


@pytest.mark.parametrize(
    "stamps",
    [
        ("-3", "1700000000.000001", "1700000000.25"),
        ("1700000000000", "1700000000000.001", "1700000000002"),
        ("1700000000000000001", "1700000000000000002", "1700000000000000003"),
        ("0001-01-02", "2024-01-31T12:00:00.000001+01:00", "2024-02-01 00:00:00"),
    ],
)
def test_events_mean_what_they_did_in_the_file(broker, tmp_path, stamps):
    path = tmp_path / "events.csv"
    rests = ["user,042,buys,item,42,0.1", ",é,,,1e3,", "user,NA,buys,item,1.50,2"]
    rows = "".join(f"{stamp},{rest}\n" for stamp, rest in zip(stamps, rests, strict=True))
    path.write_text(f"timestamp,src_type,src,relation,dst_type,dst,weight\n{rows}", "utf-8")
    url = broker.url(broker.create_topic())
    assert send(path, url) == (3, 0)

    run, times = read_all(url), TimeBase()
    with FileSource(path, times, {}) as source:
        expected = vars(EventBatch.joined([delivery.events for delivery in source]))
    assert run.times.column(expected["time"]) == times.column(expected["time"])
    for name in expected.keys() - {"place"}:
        assert run.column(name) == expected[name].tolist()


def test_an_erasure_is_sent_and_read_with_no_dst(broker, tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("timestamp,src_type,src,dst,op\n1,user,ann,tea,\n2,user,ann,,erase\n")
    url = broker.url(broker.create_topic())
    assert send(path, url) == (2, 0)
    run = read_all(url)
    assert run.column("is_erasure") == [False, True]
    assert (run.column("src_type"), run.column("src")) == (["user"] * 2, ["ann"] * 2)


def test_a_paced_send_spreads_over_partitions_and_counts_its_records(broker, file):
    topic, progress = broker.create_topic(partitions=3), []
    options = {"rate": 20_000, "report_progress": lambda *counts: progress.append(counts)}
    assert send(file, broker.url(topic), **options) == (3000, 1)
    assert progress[-1] == (3001, 3001)
    run = read_all(broker.url(topic))
    assert run.column("dst") == [f"i{time}" for time in range(3000)]
    # Each source has 300 events, and keeps to one partition.
    assert all(run.offset(topic, partition) in range(300, 3000, 300) for partition in range(3))


def test_a_topic_that_the_broker_will_not_create_is_named(broker, file):
    with pytest.raises(InputError, match="there is no topic absent"):
        send(file, broker.url("absent"))


def test_a_failed_send_fails_the_whole(broker, file):
    topic = broker.create_topic(configs={"max.message.bytes": "70"})
    with pytest.raises(InputError, match="sending failed after 0 events"):
        send(file, broker.url(topic))


def test_an_unreachable_broker_is_waited_for_and_then_named(file, monkeypatch, caplog):
    monkeypatch.setattr("streamer.sources.kafka.sending.BROKER_WAIT_SECONDS", 8)
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{address}.*check that the broker runs"):
            send(file, f"kafka://{address}/t")
    assert "Waiting for Kafka" in caplog.text


def test_a_mapped_records_edges_are_sent_with_their_op_and_ids_of_their_own(broker, tmp_path):
    rule = {"src": "user", "dst": "items[]", "op": "remove"}
    settings = resolve({"mapping": {"event_id": "id", "edges": [rule]}})
    (tmp_path / "orders").write_text('{"time": 1, "id": "o", "user": "u", "items": [1, 2]}')
    url = broker.url(broker.create_topic())
    assert produce(tmp_path / "orders", parse_topics([url]), settings) == (2, 0)
    run = read_all(url)
    assert (run.column("event_id"), run.column("is_removal")) == (["o", "o#1"], [True, True])


def test_a_databases_changes_mean_what_they_did_in_the_file(broker, tmp_path):
    row, path = {"timestamp": 1, "src": "ann", "dst": "tea"}, tmp_path / "changes"
    path.write_text(
        json_lines(
            {"op": op, side: row, "source": {"ts_ms": 5000}}
            for op, side in [("r", "after"), ("d", "before")]
        )
    )
    url = broker.url(broker.create_topic())
    assert send(path, url) == (2, 0)
    run = read_all(url)
    with FileSource(path, TimeBase(), {}) as source:
        [keys] = [delivery.events.row_key.tolist() for delivery in source]
    assert (run.column("is_single"), run.column("row_key")) == ([False, True], keys)
