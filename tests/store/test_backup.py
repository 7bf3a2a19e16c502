import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from streamer.errors import StateError
from streamer.store import Store
from streamer.store.backup import Source, back_up, restore, verify
from streamer.store.compaction import MAX_UNMERGED_COMMITS
from streamer.store.disk import fingerprint
from tests.store.helpers import commit_generation, flip_a_byte, whole_generation

KEYS = [b"%04d" % number for number in range(1000)]
SUMMARY = {"events": 0, "nodes": 0}


def source_of(store):
    commits = store.commits
    return Source(store.open_files(), commits, SUMMARY, store.version, store.identity)


def generation_in(backup):
    state = backup.with_name(f"from-{backup.name}")
    restore(backup, state)
    with Store(state, create=False) as store:
        return whole_generation(store)


@pytest.fixture
def store(tmp_path):
    """Its first table file has keyed rows alone, which no start-up reads."""
    with Store(tmp_path / "state", create=True) as store:
        store.commit({}, {}, keyed={"spilled": dict.fromkeys(KEYS, bytes(200))})
        commit_generation(store, 1)
        yield store


def test_every_kind_of_row_is_counted_and_comes_back(store, tmp_path):
    manifest = back_up(store.folder, tmp_path / "backup", lambda: source_of(store))
    assert manifest.rows == len(KEYS) + 2 * 3000 + 2  # with the blob and the count of commits
    assert restore(tmp_path / "backup", tmp_path / "new") == manifest
    with Store(tmp_path / "new", create=False) as restored:
        assert restored.get("spilled", KEYS) == [bytes(200)] * len(KEYS)
        assert whole_generation(restored) == 1


def test_damage_to_rows_that_nobody_has_read_is_not_copied_into_a_backup(store, tmp_path):
    flip_a_byte(min(store.folder.rglob("*.sst")), 100_000)
    with pytest.raises(StateError, match="state is damaged, so no backup was made"):
        back_up(store.folder, tmp_path / "backup", lambda: source_of(store))
    assert list(tmp_path.iterdir()) == [store.folder]


def test_a_manifest_cut_short_under_a_running_store_gives_no_older_backup(store, tmp_path):
    source = source_of(store)
    (name,) = (name for name in source.files if name.startswith("MANIFEST"))
    with source.files[name] as whole:
        (tmp_path / "cut").write_bytes(whole.read()[:-10])
    source.files[name] = (tmp_path / "cut").open("rb")
    with pytest.raises(StateError, match="hold 1 of 2 commits"):
        back_up(store.folder, tmp_path / "backup", lambda: source)


def test_rows_are_read_even_where_the_checksums_agree(store, tmp_path):
    backup = tmp_path / "backup"
    back_up(store.folder, backup, lambda: source_of(store))
    table = min(backup.rglob("*.sst"))
    flip_a_byte(table, 100_000)
    manifest = json.loads((backup / "backup.json").read_text())
    manifest["files"][table.name] = fingerprint(table)
    (backup / "backup.json").write_text(json.dumps(manifest))
    with pytest.raises(StateError, match=f"checksum mismatch.*{table.name}.*another backup"):
        verify(backup)


def test_a_backup_outlasts_compaction_and_the_state_and_leaves_no_link_there(store, tmp_path):
    source = source_of(store)
    commit_generation(store, 2)
    store._database.compact_range(None, None)
    assert not {table.name for table in store.folder.rglob("*.sst")} & set(source.files)
    store.close()
    shutil.rmtree(store.folder)
    back_up(store.folder, tmp_path / "backup", lambda: source)
    assert generation_in(tmp_path / "backup") == 1


def test_rocksdb_has_no_write_stall_that_a_checkpoint_would_wait_out(store):
    options = max(store.folder.glob("rocksdb/OPTIONS-*")).read_text()
    triggers = re.findall(r"level0_(?:slowdown|stop)_writes_trigger=(\d+)", options)
    assert min(map(int, triggers)) > 2 * MAX_UNMERGED_COMMITS


def test_backups_among_commits_each_hold_one_whole_commit(store, tmp_path):
    stop, returned = threading.Event(), [1]

    def keep_committing():
        for generation in count(2):
            commit_generation(store, generation)
            returned.append(generation)
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        committing = pool.submit(keep_committing)
        try:
            for number in range(6):
                before = returned[-1]
                back_up(store.folder, tmp_path / str(number), lambda: source_of(store))
                assert generation_in(tmp_path / str(number)) >= before
        finally:
            stop.set()
        committing.result()
    assert returned[-1] > 2


def test_links_left_by_a_kill_are_gone_once_the_state_is_opened(store):
    store.close()
    script = """
import os, pathlib, signal, sys
from streamer.store import Store, database
database._open_with_manifest = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
Store(pathlib.Path(sys.argv[1]), create=False).open_files()
"""
    killed = subprocess.run(
        [sys.executable, "-c", script, store.folder], cwd=Path(__file__).parents[2]
    )
    assert killed.returncode == -signal.SIGKILL
    assert list(store.folder.glob("lending/*/*.sst"))
    Store(store.folder, create=False).close()
    assert not (store.folder / "lending").exists()


def test_a_name_that_is_taken_during_a_backup_is_not_overwritten(store, tmp_path):
    backup = tmp_path / "backup"

    def overtaken():
        back_up(store.folder, backup, lambda: source_of(store))
        commit_generation(store, 2)
        return source_of(store)

    with pytest.raises(StateError, match="taken that name"):
        back_up(store.folder, backup, overtaken)
    assert generation_in(backup) == 1


def test_a_backup_does_not_sweep_away_one_that_is_being_written(store, tmp_path):
    def beside_another():
        back_up(store.folder, tmp_path / "second", lambda: source_of(store))
        return source_of(store)

    back_up(store.folder, tmp_path / "first", beside_another)
    assert generation_in(tmp_path / "first") == generation_in(tmp_path / "second") == 1
