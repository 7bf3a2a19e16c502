import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamer.errors import StateError
from streamer.store import Store, purging
from tests.traces import SECRET, files_with_secret, traces


@pytest.fixture
def store(tmp_path):
    """Its secret is deleted, and still in several files."""
    with Store(tmp_path, create=True) as store:
        for number in range(3):
            rows = {b"gone": SECRET.encode(), b"%d" % number: b"kept"}
            store.commit({}, {"header": SECRET.encode()}, keyed={"ids": rows})
        store.commit({}, {"header": b"clean"}, keyed={"ids": {b"gone": None}})
        assert len(files_with_secret(tmp_path)) == 3
        yield store


def test_a_purge_beside_commits_and_their_merges_leaves_only_live_values(store):
    done = threading.Event()

    def commit_until_done():
        while not done.is_set():
            store.commit({}, {"other": bytes(100_000)})

    with ThreadPoolExecutor() as threads:
        committing = threads.submit(commit_until_done)
        try:
            for _ in range(10):
                store.purge()
                assert files_with_secret(store.folder) == []
        finally:
            done.set()
        committing.result()
    assert store.get("ids", [b"0", b"2", b"gone"]) == [b"kept", b"kept", None]
    store.close()
    assert traces(store.folder) == []


def test_a_purge_does_not_succeed_while_a_reader_keeps_an_old_file(store, monkeypatch):
    cursor = store._database.iter()
    monkeypatch.setattr(purging, "READERS_SECONDS", 0.05)
    with pytest.raises(StateError, match="is still there"):
        store.purge()
    monkeypatch.undo()
    assert files_with_secret(store.folder)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(store.purge)
        del cursor
        waiting.result()
    assert files_with_secret(store.folder) == []


def test_a_purge_that_was_abandoned_says_so(store):
    store.abandon_purge()
    with pytest.raises(StateError, match="cannot purge the state: it was closed"):
        store.purge()


def test_a_purge_that_would_fill_the_disk_is_not_begun(store, monkeypatch):
    usage = shutil.disk_usage(store.folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    with pytest.raises(StateError, match="100 free; free some space"):
        store.purge()
    store.commit({}, {"header": b"later"})
