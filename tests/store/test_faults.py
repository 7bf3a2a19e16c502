import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from streamer.errors import StateError
from streamer.store import Store
from tests.store.helpers import commit_generation, contents, flip_a_byte, read, whole_generation

ROOT = Path(__file__).parents[2]
PRELUDE = """
import itertools, os, pathlib, signal, sys
from streamer.store import Store
from tests.store.helpers import commit_generation

folder = pathlib.Path(sys.argv[1])

def die_after(step):
    original = getattr(Store, step)
    def then_die(*arguments):
        original(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)
    setattr(Store, step, then_die)
"""


def start(script, folder):
    command = [sys.executable, "-c", PRELUDE + script, folder]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)


def run_until_killed(script, folder):
    with start(script, folder) as process:
        assert process.wait() == -signal.SIGKILL


@pytest.fixture
def state(tmp_path):
    with Store(tmp_path, create=True) as store:
        commit_generation(store, 1)
    return tmp_path


@pytest.mark.parametrize(
    ("step", "survivor"),
    [
        ("_wait_for_compaction", 1),
        ("_open_staged", 1),
        ("_write_blobs", 1),
        ("_write_tables", 1),
        ("_seal_staged", 1),
        ("_ingest_staged", 2),
        ("_discard_staged", 2),
        ("_note_commit", 2),
    ],
)
def test_a_kill_after_any_step_of_a_commit_leaves_one_whole_state(state, step, survivor):
    script = f"s = Store(folder, create=False); die_after({step!r}); commit_generation(s, 2)"
    run_until_killed(script, state)
    with Store(state, create=False) as store:
        assert not (state / "commit.sst").exists()
        assert whole_generation(store) == survivor
        commit_generation(store, 3)
        assert whole_generation(store) == 3


def test_kills_at_random_moments_lose_no_commit_that_returned(state):
    script = """
store = Store(folder, create=False)
for generation in itertools.count(int(store.blob("generation")) + 1):
    commit_generation(store, generation)
    os.write(1, b"%d\\n" % generation)
"""
    delays = random.Random(0)
    for _ in range(5):
        with start(script, state) as process:
            first = process.stdout.readline()
            time.sleep(delays.uniform(0, 0.1))
            process.kill()
            returned = int((first + process.stdout.read()).split()[-1])
        with Store(state, create=False) as store:
            assert whole_generation(store) in (returned, returned + 1)


def test_a_staged_name_left_on_a_live_table_does_not_harm_it(state):
    (table,) = state.rglob("*.sst")
    (state / "commit.sst").hardlink_to(table)
    with Store(state, create=False) as store:
        store.commit({}, {"other": b""})
        assert whole_generation(store) == 1


@pytest.mark.parametrize("unwritten", ["nothing", "CURRENT", "the database and the claim's text"])
def test_a_kill_during_creation_leaves_a_folder_that_opens(tmp_path, unwritten):
    run_until_killed("die_after('_make_database'); Store(folder, create=True)", tmp_path)
    if unwritten == "CURRENT":
        for file in [*tmp_path.rglob("CURRENT"), *tmp_path.rglob("*.log")]:  # RocksDB's last two
            file.unlink()
    elif unwritten != "nothing":
        shutil.rmtree(tmp_path / "rocksdb")
        (tmp_path / "format.json.creating").write_bytes(b"")
    with Store(tmp_path, create=True) as store:
        commit_generation(store, 1)
    with Store(tmp_path, create=False) as store:
        assert whole_generation(store) == 1


def test_a_damaged_block_stops_reading_with_an_error(state):
    (table,) = state.rglob("*.sst")
    flip_a_byte(table, table.stat().st_size // 4)
    for _ in range(2):  # the first error must not leave the database locked
        with (
            Store(state, create=False) as store,
            pytest.raises(StateError, match="damaged") as kept,
        ):
            read(store, "first")
        assert table.name in str(kept.value)


def test_a_damaged_keyed_row_is_not_taken_for_a_missing_one(state):
    keys = [b"%04d" % number for number in range(1000)]
    with Store(state, create=False) as store:
        store.commit({}, {}, keyed={"spilled": dict.fromkeys(keys, bytes(200))})
    flip_a_byte(max(state.rglob("*.sst")), 100_000)
    with Store(state, create=False) as store, pytest.raises(StateError, match="damaged"):
        store.get("spilled", keys)


def test_a_damaged_blob_is_not_taken_for_a_missing_one(state):
    with Store(state, create=False) as store:
        store.commit({}, {"large": bytes(10**6)})
    flip_a_byte(max(state.rglob("*.sst")), 1000)
    with Store(state, create=False) as store, pytest.raises(StateError, match="damaged"):
        store.blob("large")


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("CURRENT", Path.unlink),
        ("MANIFEST-*", Path.unlink),
        ("MANIFEST-*", lambda path: flip_a_byte(path, -5)),
        ("MANIFEST-*", lambda path: path.write_bytes(path.read_bytes()[:-10])),
        ("*.sst", Path.unlink),
        ("*.sst", lambda path: path.write_bytes(path.read_bytes()[:-100])),
        ("rocksdb", shutil.rmtree),
    ],
)
def test_a_state_that_lost_a_part_is_refused_and_its_tables_kept(state, pattern, damage):
    damage(*state.rglob(pattern))
    tables = {path: data for path, data in contents(state).items() if path.suffix == ".sst"}
    with pytest.raises(StateError, match="damaged"):
        Store(state, create=True)
    assert tables.items() <= contents(state).items()


def test_a_lost_commit_is_given_up_only_when_the_user_says_so(state):
    with Store(state, create=False) as store:
        commit_generation(store, 2)
    (manifest,) = state.rglob("MANIFEST-*")
    manifest.write_bytes(manifest.read_bytes()[:-10])
    with pytest.raises(StateError, match=r"holds 1 of its 2 commits.*delete .*commits"):
        Store(state, create=False)
    (state / "commits").unlink()
    with Store(state, create=False) as store:
        assert whole_generation(store) == 1


def test_a_write_that_fails_keeps_the_last_commit_and_can_be_retried(state):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Store(state, create=False) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        try:
            with pytest.raises(StateError, match=r"cannot commit.*too large"):
                commit_generation(store, 2)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert whole_generation(store) == 1
        commit_generation(store, 3)
        assert whole_generation(store) == 3


@pytest.mark.parametrize("size", ["2m", "4m"])
def test_commits_that_fill_a_disk_end_in_an_error_and_the_last_one_stands(volume, size):
    volume.remount(f"size={size}")
    state, returned = volume.path / "state", []

    def commit_until_full(store):
        for generation in range(1, 100):
            commit_generation(store, generation, rows=1500)
            returned.append(generation)

    with Store(state, create=True) as store, pytest.raises(StateError, match="free some"):
        commit_until_full(store)
    volume.remount("size=32m")
    with Store(state, create=False) as store:
        assert whole_generation(store, rows=1500) == returned[-1]


def test_damage_that_a_compaction_meets_stops_the_commits_and_is_not_merged_away(state):
    with Store(state, create=False) as store:
        store.commit({}, {"a": b""}, keyed={"idle": {b"%04d" % n: bytes(200) for n in range(1000)}})
        table = max(state.rglob("*.sst"))
        flip_a_byte(table, 100_000)

        def keep_committing():
            for generation in range(2, 1000):
                commit_generation(store, generation)

        with pytest.raises(StateError, match=f"{table.name}.*damaged"):
            keep_committing()
    assert table.exists()
