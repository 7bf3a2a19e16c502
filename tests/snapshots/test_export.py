import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.errors import ExportError
from streamer.snapshots.export import export
from streamer.sources.tables import deliver_table
from tests.helpers import command, engine, exported, shop, vectors_of
from tests.snapshots.helpers import checked_manifest

EVENTS = shop(2000)


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    pq.write_table(EVENTS, folder / "events.parquet")
    command("run", folder / "events.parquet", "--state", folder / "state", "--no-rehearsal")
    return folder / "state"


@pytest.mark.parametrize("preset", ["hawkes", "thine", "htne"])
def test_the_top_ten_of_faiss_are_those_of_the_vector_term(preset, tmp_path):
    with engine(model={"preset": preset}) as streamer:
        streamer.learn(EVENTS)
        streamer.freeze()
        snapshot = export(streamer, tmp_path, {"relation": "buy"})
        queries, targets = (
            pq.read_table(snapshot / f"{name}.parquet") for name in ("queries", "targets")
        )
        time = checked_manifest(snapshot)["retrieval"]["time"]
        event = {"timestamp": time, "src_type": "user", "relation": "buy", "dst_type": "item"}
        events = [event | {"src": queries["id"][3].as_py(), "dst": targets["id"][0].as_py()}]
        delivery = deliver_table(events, streamer.times, streamer.rulebook)
        rivals = targets["id"].combine_chunks().cast(pa.large_string())
        terms = streamer.score_and_apply(delivery, rivals)[0, 1:, 1]
    index = faiss.IndexIDMap(faiss.IndexFlatIP(vectors_of(targets).shape[1]))
    index.add_with_ids(vectors_of(targets), targets["key"].to_numpy())
    products, keys = index.search(vectors_of(queries)[3:4], 10)
    term_of = dict(zip(targets["key"].to_pylist(), terms, strict=True))
    best = np.sort(terms)[::-1][:10]
    assert best[0] > best[-1]
    assert [term_of[key] for key in keys[0]] == pytest.approx(best, abs=1e-5)
    assert products[0] == pytest.approx(best, abs=1e-4)


def test_the_command_filters_adds_formats_and_names_the_positions(state, tmp_path):
    command("export", "--state", state, "--out", tmp_path)
    everything = exported(tmp_path).to_pylist()
    options = "--type", "item", "--min-events", 3, "--format", "npy"
    command("export", "--state", state, "--out", tmp_path, *options)
    wanted = [row for row in everything if row["type"] == "item" and row["events"] >= 3]
    assert exported(tmp_path).to_pylist() == wanted
    assert len(np.load(tmp_path / "latest" / "vectors.npy")) == len(wanted) > 0
    manifest = checked_manifest(tmp_path / "latest")
    assert manifest["changes"]["deleted"] == len(everything) - len(wanted)
    assert [each["end"] for each in manifest["positions"].values()] == [len(EVENTS)]


def test_a_filter_that_leaves_nothing_gives_empty_files(state, tmp_path):
    command("export", "--state", state, "--out", tmp_path, "--min-events=9999", "--relation=buy")
    assert exported(tmp_path).num_rows == 0
    assert pq.read_table(tmp_path / "latest" / "queries.parquet").num_rows == 0


@pytest.mark.parametrize(
    ("option", "words"),
    [("--type=usr", "'user'"), ("--relation=by", "'buy'"), ("--tolerance=2", "snapshot.tolerance")],
)
def test_a_mistaken_option_is_explained_and_publishes_nothing(state, tmp_path, option, words):
    result = command("export", "--state", state, "--out", tmp_path, option, succeeds=False)
    assert words in result.output
    assert not (tmp_path / "latest").exists()


def test_a_relation_that_joins_several_types_must_be_named_in_full(tmp_path):
    like = {"timestamp": 1, "src_type": "user", "src": "a", "relation": "like", "dst": "b"}
    with engine() as streamer:
        streamer.learn([like | {"dst_type": "song"}, like | {"dst_type": "film"}])
        with pytest.raises(ExportError, match="'user like song', 'user like film'"):
            export(streamer, tmp_path, {"relation": "like"})
        snapshot = export(streamer, tmp_path, {"relation": "user like film"})
    assert pq.read_table(snapshot / "targets.parquet")["type"].to_pylist() == ["film"]
