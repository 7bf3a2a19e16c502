"""The format in which events arrive leaves no trace in the vectors."""

import json

import pyarrow.parquet as pq

from streamer.config import CREDENTIALS_VARIABLE
from tests.helpers import bits_of, command, csv_lines, engine, exported, shop
from tests.registry import FakeRegistry, avro, framed, record_schema


def test_every_format_gives_the_same_vectors(broker, tmp_path, monkeypatch):
    events, topic = shop(600), broker.create_topic()
    rows = events.to_pylist()
    (tmp_path / "csv").write_text("".join(csv_lines(events)))
    (tmp_path / "jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pq.write_table(events, tmp_path / "parquet")
    kinds = {int: "long", str: "string", float: "double"}
    schema = record_schema("Event", **{name: kinds[type(value)] for name, value in rows[0].items()})
    with engine(rehearsal={"enabled": False}) as streamer:
        streamer.learn(events.to_pandas())
        streamer.rehearse()
        expected = bits_of(streamer.embeddings())

    monkeypatch.setenv(CREDENTIALS_VARIABLE, "key:hunter2")
    with FakeRegistry("key:hunter2") as registry:
        schema_id = registry.register(schema)
        broker.produce(topic, [framed(schema_id, avro(schema, row)) for row in rows])
        options = "--set", f"registry.url={registry.url}"
        sources = [tmp_path / "csv", tmp_path / "jsonl", tmp_path / "parquet", broker.url(topic)]
        for n, source in enumerate(sources):
            state, out = tmp_path / f"state-{n}", tmp_path / f"out-{n}"
            flags = "--state", state, "--export", out, "--until-caught-up", "--no-rehearsal"
            assert "hunter2" not in command("run", source, *flags, *options).output
            assert bits_of(exported(out)) == expected, source
        report = json.loads(command("check", source, "--limit", 50, "--json", *options).stdout)
    assert (report["records"], report["events"]) == (50, 50)
    assert report["first_records"][0]["place"] == f"topic {topic} partition 0 offset 0"
    assert not any(
        b"hunter2" in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()
    )
