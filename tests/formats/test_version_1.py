"""Every release opens what format version 1 wrote. The fixtures are never written again."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from streamer.snapshots.export import export
from streamer.snapshots.manifest import is_intact, read_manifest
from tests.helpers import bits_of, command, engine, exported, status_of, vectors_of

each_state = pytest.mark.parametrize("state", ["default", "hetsann", "thine"])


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_fixtures(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "version-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def facts_of(name):
    return json.loads(Path(f"{name}.expected/facts.json").read_text())


def assert_whole(state, name):
    facts, expected = facts_of(name), pq.read_table(f"{name}.expected/embeddings.parquet")
    with engine(state) as streamer:
        status = streamer.status()
        assert {key: status[key] for key in facts["status"]} == facts["status"]
        assert [reject.place for reject in streamer.rejects()] == facts["rejects"]
        embeddings = streamer.embeddings()
        assert bits_of(embeddings)[0] == bits_of(expected)[0]
        assert_allclose(vectors_of(embeddings), vectors_of(expected), rtol=1e-5, atol=1e-6)
        if "predicted_label" in expected.column_names:
            assert embeddings["predicted_label"] == expected["predicted_label"]
        assert_allclose(streamer.score(facts["candidates"]), facts["scores"], rtol=1e-4, atol=1e-4)
        assert streamer.embedding("erased-user", "user") is None


@each_state
def test_a_state_opens_whole(state):
    assert_whole(state, state)


@each_state
def test_a_state_goes_on_learning_and_learns_nothing_twice(state):
    facts, events = facts_of(state), "events.parquet"
    before = facts["status"]
    command("run", events, "--state", state, "--no-rehearsal")
    assert status_of(state)["records"] == before["records"]
    later = [row | {"timestamp": 1_790_000_000 + n} for n, row in enumerate(facts["candidates"])]
    with engine(state) as streamer:
        streamer.suspend_rehearsal()
        streamer.learn(pq.read_table(events)[1:11])  # by their event ids
        streamer.learn(later)
        assert streamer.erase("user", "hub")
        learned = streamer.embeddings()
    with engine(state) as streamer:
        after = streamer.status()
        assert bits_of(streamer.embeddings()) == bits_of(learned)
    assert np.isfinite(vectors_of(learned)).all()
    assert after["duplicates"] == before["duplicates"] + 10
    assert after["events"] == before["events"] + len(later)
    assert after["steps"] > before["steps"]
    assert not after["skipped_steps"]


def test_a_backup_is_restored_whole():
    command("verify", "--from", "backup")
    command("restore", "--from", "backup", "--state", "restored")
    assert_whole("restored", "thine")


def test_the_changes_of_the_next_snapshot_lead_on_from_an_old_one():
    folder = Path("export")
    old, manifest = exported(folder), read_manifest(folder / "latest")
    assert is_intact(folder / "latest", *manifest["files"])
    assert len(old) == manifest["rows"] == manifest["nodes"]
    assert np.array_equal(np.load(folder / "latest" / "vectors.npy"), vectors_of(old))
    with engine("default") as streamer:
        streamer.erase("user", "hub")
        changes = pq.read_table(export(streamer, folder, {"tolerance": 0}) / "changes.parquet")
    rows = {row["key"]: row["vector"] for row in old.to_pylist()}
    for row in changes.to_pylist():
        rows[row["key"]] = None if row["deleted"] else row["vector"]
    assert 0 < len(changes) < len(old)
    assert {key: vector for key, vector in rows.items() if vector} == {
        row["key"]: row["vector"] for row in exported(folder).to_pylist()
    }


def test_a_state_of_a_version_that_is_not_known_is_refused_with_a_remedy():
    Path("default/format.json").write_text('{"format": "streamer-state", "version": 99}')
    output = command("status", "--state", "default", succeeds=False).output
    assert "format version 99" in output
    assert "use the release" in output


def test_a_clock_that_misdated_events_had_moved_comes_back_and_expires_nothing():
    facts = facts_of("hetsann")
    true_time = facts["status"]["clock"] - 100 * 86_400
    rows = [row | {"timestamp": true_time + n} for n, row in enumerate(facts["candidates"])]
    with engine("hetsann", ttl={"user": "30d"}) as streamer:
        streamer.learn(rows)
        status = streamer.status()
    assert (status["clock"], status["expired_nodes"]) == (rows[-1]["timestamp"], 0)
