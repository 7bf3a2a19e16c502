import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.snapshots.helpers import batch_of, checked_manifest, write, write_batches

TOLERANCE = 0.05


def rows_of(file):
    return pq.read_table(file).to_pylist()


def vectors_by_id(snapshot):
    return {row["id"]: row["vector"] for row in rows_of(snapshot / "embeddings.parquet")}


def changed(snapshot):
    rows = rows_of(snapshot / "changes.parquet")
    assert len({row["key"] for row in rows}) == len(rows)
    return {row["id"]: None if row["deleted"] else row["vector"] for row in rows}


def applied(held, snapshot):
    return {name: vector for name, vector in (held | changed(snapshot)).items() if vector}


def worst_error(held, snapshot):
    true = vectors_by_id(snapshot)
    assert held.keys() == true.keys()
    ours, theirs = np.array([held[name] for name in true]), np.array(list(true.values()))
    return (np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max()


def test_changes_keep_a_reader_within_the_tolerance_while_nodes_creep_come_and_go(tmp_path):
    random = np.random.default_rng(0)
    vectors, creep = random.normal(size=(2, 200, 4))
    held = last = None
    for _ in range(15):
        vectors += 0.01 * creep + random.normal(0, 0.02, vectors.shape)
        numbers = np.flatnonzero(random.random(200) < 0.95)
        batch, size = batch_of(vectors[numbers], numbers), random.integers(5, 90)
        parts = [batch[start : start + size] for start in range(0, len(batch), size)]
        snapshot = write_batches(tmp_path, parts, tolerance=TOLERANCE)
        if last:
            held = applied(held, snapshot)
            assert 0 < worst_error(held, snapshot) <= TOLERANCE
            assert worst_error(applied(vectors_by_id(last), snapshot), snapshot) <= TOLERANCE
            counts = checked_manifest(snapshot)["changes"]
            assert counts["since"] == last.name
            assert counts["added"] + counts["moved"] + counts["deleted"] == len(changed(snapshot))
        else:
            held = vectors_by_id(snapshot)
            assert not (snapshot / "changes.parquet").exists()
        last = snapshot


def test_a_row_is_published_when_its_small_moves_add_up_and_not_before(tmp_path):
    snapshots = [write(tmp_path, value) for value in (1, 1.02, 1.04, 1.06, 1.08, 1.08)]
    assert [len(changed(each)) for each in snapshots[1:]] == [0, 0, 3, 0, 0]


def test_a_node_that_is_back_under_another_number_is_not_deleted(tmp_path):
    write_batches(tmp_path, [batch_of([[1, 0], [2, 0], [3, 0]], [1, 2, 3], ["a", "b", "c"])])
    snapshot = write_batches(tmp_path, [batch_of([[2, 0], [5, 0]], [2, 4], ["d", "a"])])
    assert changed(snapshot) == {"a": [5, 0], "b": None, "c": None, "d": [2, 0]}


def test_when_every_node_is_gone_all_are_deleted(tmp_path):
    write(tmp_path)
    snapshot = write_batches(tmp_path, [batch_of(np.zeros((0, 4)))])
    assert list(changed(snapshot).values()) == [None] * 3


def test_drift_is_the_mean_cosine_distance_of_the_nodes_in_both(tmp_path):
    write_batches(tmp_path, [batch_of([[1, 0], [1, 0], [0, 0]])])
    snapshot = write_batches(tmp_path, [batch_of([[0, 1], [3, 0], [0, 0], [1, 1]])])
    assert checked_manifest(snapshot)["drift"] == {
        "nodes": 3,
        "mean_cosine_distance": pytest.approx(1 / 3),
    }


@pytest.mark.parametrize("name", ["embeddings.parquet", "baseline.arrow", "manifest.json"])
def test_after_a_damaged_snapshot_the_changes_start_anew(tmp_path, name):
    (write(tmp_path) / name).write_text("damaged")
    assert checked_manifest(write(tmp_path))["changes"] is None
    assert changed(write(tmp_path)) == {}
