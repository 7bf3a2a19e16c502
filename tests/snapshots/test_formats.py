import json
from urllib.parse import unquote

import duckdb
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from tests.snapshots.helpers import batch_of, checked_manifest, write_batches

TYPE = "a b:c"
IDS = ["42", "042", "a b", "a%20b", " x\t", "a\nb\r", 'é,"\\', "x:y", "\u2028\xa0", "NA", "😀"]
VECTORS = (np.random.default_rng(0).normal(size=(len(IDS), 3)) * [1e-20, 1, 1e9]).astype("f4")


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    batch = batch_of(VECTORS, ids=IDS, node_type=TYPE)
    folder = tmp_path_factory.mktemp("out")
    return write_batches(folder, [batch[:2], batch[2:4], batch[4:]], formats=("npy", "word2vec"))


def test_duckdb_reads_the_ids_the_vectors_and_keys_that_depend_on_the_name_alone(snapshot):
    table = duckdb.read_parquet(str(snapshot / "embeddings.parquet"))
    ids, vectors, keys = zip(*table.select("id, vector, key").fetchall(), strict=True)
    assert list(ids) == IDS
    assert np.array_equal(vectors, VECTORS)
    assert list(keys) == [xxh3_64_intdigest(f"{TYPE}\0{name}".encode()) >> 1 for name in IDS]


def test_numpy_reads_the_matrix_with_a_line_of_ids_for_each_row(snapshot):
    assert np.array_equal(np.load(snapshot / "vectors.npy", mmap_mode="r"), VECTORS)
    with (snapshot / "ids.jsonl").open(encoding="utf-8") as lines:
        nodes = [json.loads(line) for line in lines]
    assert [(node["type"], node["id"]) for node in nodes] == [(TYPE, name) for name in IDS]


def test_word2vec_text_has_every_bit_and_each_word_gives_back_its_id(snapshot):
    header, *rows = map(str.split, (snapshot / "vectors.txt").read_text().splitlines())
    assert tuple(map(int, header)) == VECTORS.shape
    names = [tuple(map(unquote, row[0].split(":", 1))) for row in rows]
    assert names == [(TYPE, name) for name in IDS]
    assert np.array_equal(np.array([row[1:] for row in rows], "f4"), VECTORS)
    assert "percent-encoded" in checked_manifest(snapshot)["ids"]["word2vec"]
