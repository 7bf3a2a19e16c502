import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.errors import StateError
from streamer.packed import ROWS_PER_RUN
from streamer.store import Store
from streamer.store.compaction import MAX_UNMERGED_COMMITS
from streamer.store.store import RUN_BYTES
from tests.store.helpers import commit_generation, pack, read, whole_generation

NAMES = ["", "a", "ab", "a\x01", "b", "é"]
KEYS = st.sampled_from([0, 1, 255, 256, 2**32, 2**63 - 1]) | st.integers(0, 2**63 - 1)
COMMITS = st.tuples(
    st.dictionaries(st.sampled_from(NAMES), st.dictionaries(KEYS, st.binary())),
    st.dictionaries(st.sampled_from(NAMES), st.binary()),
)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path, create=True) as store:
        yield store


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(COMMITS, max_size=4))
def test_a_reopened_store_holds_what_dictionaries_would(commits):
    rows, blobs = {name: {} for name in NAMES}, {}
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder), create=True) as store:
            for tables, new_blobs in commits:
                store.commit({name: [pack(table)] for name, table in tables.items()}, new_blobs)
                blobs |= new_blobs
                for name, table in tables.items():
                    rows[name] |= table
        with Store(Path(folder), create=False) as store:
            for name in NAMES:
                assert list(read(store, name).items()) == sorted(rows[name].items())
                assert store.blob(name) == blobs.get(name)


@pytest.mark.parametrize("last_run", [1, ROWS_PER_RUN])
def test_rows_come_back_in_full_runs_of_writable_arrays(store, last_run):
    count = ROWS_PER_RUN + last_run
    store.commit({"t": [pack({0: b"x"}), pack({}), pack(dict.fromkeys(range(1, count), b"y"))]}, {})
    runs = list(store.rows("t"))
    assert [len(run.keys) for run in runs] == [ROWS_PER_RUN, last_run]
    assert np.array_equal(np.concatenate([run.keys for run in runs]), np.arange(count))
    for run in runs:
        assert [array.dtype for array in run] == [np.int64, np.int64, np.uint8]
        assert all(array.flags.writeable and array.flags.c_contiguous for array in run)


def test_large_rows_come_back_in_shorter_runs(store):
    rows = {key: bytes([key]) * (RUN_BYTES // 4) for key in range(10)}
    store.commit({"t": [pack(rows)]}, {})
    assert [len(run.keys) for run in store.rows("t")] == [4, 4, 2]
    assert read(store, "t") == rows


def test_the_producer_of_runs_may_reuse_its_buffer(store):
    def runs():
        buffer = np.zeros(3, np.uint8)
        for key in range(3):
            buffer[:] = key
            yield pack({key: b"..."})._replace(data=buffer)

    store.commit({"t": runs()}, {})
    assert read(store, "t") == {key: bytes([key] * 3) for key in range(3)}


def test_a_commit_is_on_its_way_to_disk_before_its_last_run_is_made(store, tmp_path):
    def runs():
        yield from (pack({key: bytes(2**20)}) for key in range(8))
        assert (tmp_path / "commit.sst").stat().st_size > 4 * 2**20

    store.commit({"t": runs()}, {})


def test_an_error_in_the_producer_passes_through_and_commits_nothing(store, tmp_path):
    def runs():
        yield pack({0: b"new"})
        raise KeyError("from the producer")

    commit_generation(store, 1)
    with pytest.raises(KeyError):
        store.commit({"first": runs()}, {"generation": b"2"})
    assert whole_generation(store) == 1
    assert not (tmp_path / "commit.sst").exists()
    commit_generation(store, 3)
    assert whole_generation(store) == 3


@pytest.mark.parametrize(
    "runs",
    [
        [pack({2: b"x"}), pack({1: b"x"})],
        [pack({1: b"x"}), pack({1: b"x"})],
        [pack({-1: b"x"})],
        [pack({1: b"x"})._replace(offsets=np.array([0, 9]))],
        [pack({1: b"x"})._replace(offsets=np.array([0]))],
    ],
)
def test_malformed_runs_commit_nothing(store, runs):
    with pytest.raises((ValueError, StateError)):
        store.commit({"t": runs}, {"blob": b"x"})
    assert read(store, "t") == {}
    assert store.blob("blob") is None


def test_many_small_commits_leave_few_files_and_bytes(tmp_path):
    with Store(tmp_path, create=True) as store:
        for generation in range(300):
            commit_generation(store, generation, rows=100)
    for _ in range(6):
        with Store(tmp_path, create=False) as store:
            assert whole_generation(store, rows=100) == 299
    tables = list(tmp_path.rglob("*.sst"))
    assert len(tables) < 2 * MAX_UNMERGED_COMMITS
    assert sum(table.stat().st_size for table in tables) < 2 * MAX_UNMERGED_COMMITS * 45_000
    assert len(list(tmp_path.rglob("*"))) - len(tables) < 16


def test_the_store_loads_neither_torch_nor_numba():
    script = "import sys, streamer.store; assert not {'torch', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
