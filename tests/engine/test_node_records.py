import numpy as np
import pyarrow as pa
import pytest

from streamer.engine import learner, node_records, rehearsal
from streamer.events import NOT_DATED, NodeBatch, NodeRecords
from streamer.models.model import Model
from streamer.snapshots.export import export
from tests.helpers import engine, exported, shop, vectors_of

ENCODERS = ["mean", "evolution", "ie-hgcn", "hetsann"]


@pytest.fixture(autouse=True)
def _short_rehearsal(monkeypatch):
    monkeypatch.setattr(rehearsal, "LEAST_STEPS", 40)
    monkeypatch.setattr(rehearsal, "MOST_WALKS_PER_NODE", 4)


def learn_nodes(engine, nodes):
    """Past the readers, whose own checks would hide some refusals. Returns the rows refused."""

    def column(name, kind):
        is_given = name in nodes.column_names
        return nodes[name].combine_chunks().cast(kind) if is_given else pa.nulls(len(nodes), kind)

    text = {name: column(name, pa.large_string()) for name in ("type", "id", "label")}
    features = column("features", pa.large_list(pa.float32()))
    engine.commits.has_changes = True
    places = np.arange(len(nodes))
    batch = NodeBatch(**text, features=features, dated=np.full(len(nodes), NOT_DATED), place=places)
    return engine._learner.learn_nodes(NodeRecords("nodes", batch, 0 * places))


def clustered(node_type, count, width, seed=0):
    """Three clusters, in columns of very different units."""
    draws, cluster = np.random.default_rng(seed), np.arange(count) % 3
    features = 3 * np.eye(3, width)[cluster] + 0.3 * draws.normal(size=(count, width))
    features = (features + 5) * 10.0 ** (np.arange(width) % 4)
    columns = {"id": np.arange(count), "features": features.tolist(), "label": cluster}
    return pa.table({"type": [node_type] * count, **columns})


@pytest.mark.parametrize("encoder", ENCODERS)
def test_features_give_nodes_with_no_edge_vectors_and_labels(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "LEAST_STEPS", 100)
    kinds = {"book": clustered("book", 90, 4), "film": clustered("film", 60, 7)}
    with engine(model={"encoder": encoder}) as streamer:
        for name, nodes in kinds.items():
            assert learn_nodes(streamer, nodes.drop_columns("label")) == []
            vectors = vectors_of(streamer.embeddings(name))
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            nearest = np.argsort(-vectors @ vectors.T)[:, 1]
            assert np.mean(nearest % 3 == np.arange(len(nodes)) % 3) > 0.9
        assert "predicted_label" not in streamer.embeddings().column_names
        for nodes in kinds.values():
            learn_nodes(streamer, nodes[:30].drop_columns("features"))
        streamer.learn([{"timestamp": 1, "src": "a", "dst": "b"}])
        streamer.rehearse()
        export(streamer, tmp_path)
    rows = exported(tmp_path).to_pylist()
    known, others = rows[:150], rows[150:]
    assert np.mean([row["predicted_label"] == str(int(row["id"]) % 3) for row in known]) > 0.9
    assert all(1 / 3 < row["confidence"] <= 1 for row in known)
    assert {(row["events"], row["last_seen"]) for row in known} == {(0, None)}
    assert [(row["predicted_label"], row["confidence"]) for row in others] == [(None, None)] * 2


@pytest.mark.parametrize("encoder", ["mean", "evolution"])
def test_chunks_questions_and_reopening_change_no_bit(encoder, tmp_path, monkeypatch):
    for module in learner, node_records:
        monkeypatch.setattr(module, "MOST_WAITING", 32)
    events, config = shop(300), {"model": {"encoder": encoder}}
    users = clustered("user", 100, 5).set_column(1, "id", events["src"][:100])
    parts = [clustered("planet", 50, 3), events[:150], users, events[150:], users[::-1]]

    def feed(streamer, part):
        return learn_nodes(streamer, part) if "id" in part.column_names else streamer.learn(part)

    with engine(**config) as streamer:
        for part in parts:
            feed(streamer, part)
        streamer.rehearse()
        expected = streamer.embeddings(), streamer.status(), streamer.vitals.explanations()
    for part in parts:
        for start in range(0, len(part), 45):
            with engine(tmp_path, **config) as streamer:
                feed(streamer, part[start : start + 1])
                streamer.embeddings()
                feed(streamer, part[start + 1 : start + 45])
    with engine(tmp_path) as streamer:
        streamer.rehearse()
        assert (
            streamer.embeddings(),
            streamer.status(),
            streamer.vitals.explanations(),
        ) == expected


def test_a_record_after_the_edges_moves_the_vector():
    with engine(rehearsal={"enabled": False}) as streamer:
        edge = {"timestamp": 0, "src_type": "book", "dst": "shelf"}
        streamer.learn([edge | {"src": number} for number in range(6)])
        streamer.rehearse()
        learn_nodes(streamer, clustered("book", 6, 3).drop_columns("label"))
        streamer.rehearse()
        vectors = vectors_of(streamer.embeddings("book"))
    assert np.argsort(-vectors @ vectors.T)[:, :2].sum(1).tolist() == [3, 5, 7, 3, 5, 7]


def test_a_refused_record_has_a_reason_and_leaves_no_trace(monkeypatch):
    monkeypatch.setattr(node_records, "MOST_TYPES", 2)
    monkeypatch.setattr(node_records, "MOST_LABELS", 1)
    rows = [
        ("a", [1, 2], "x"),
        ("a", [1], None),
        ("a", None, "y"),
        ("b", [], "x"),
        ("c", [3e38], None),
        ("d", None, "x"),
        ("c", [-3e38], "z"),
    ]
    columns = dict(zip(("type", "features", "label"), zip(*rows, strict=True), strict=True))
    with engine() as streamer:
        refused = dict(learn_nodes(streamer, pa.table(columns | {"id": range(len(rows))})))
        streamer.rehearse()
        assert streamer.status()["types"] == {"a": 1, "c": 2}
        assert np.isfinite(vectors_of(streamer.embeddings())).all()
    causes = {1: "of its type have 2", 2: "1 labels", 3: "has 0 features", 5: "2 types"}
    assert {row: cause for row, cause in causes.items() if cause in refused.pop(row)} == causes
    assert not refused


def test_the_papers_presets_refuse_records():
    with engine(model={"preset": "htne"}) as streamer:
        ((_, reason),) = learn_nodes(streamer, clustered("a", 1, 3))
        assert ("takes no features" in reason, streamer.status()["nodes"]) == (True, 0)


def test_a_node_is_published_only_once_its_newest_neighbours_have_rows(monkeypatch):
    margins, publish = [], Model.publish

    def checked(model, sample):
        margins.append(len(model.preset.published.values) - sample.neighbours.max())
        publish(model, sample)

    monkeypatch.setattr(Model, "publish", checked)
    with engine() as streamer:
        streamer.learn([{"id": "hub", "features": [1]}])
        streamer.learn([{"timestamp": 0, "src": "hub", "dst": number} for number in range(500)])
        streamer.rehearse()
    assert min(margins) > 0
