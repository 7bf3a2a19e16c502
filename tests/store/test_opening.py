import json
import subprocess
import sys
from pathlib import Path

import pytest
from rocksdict import Options, Rdict

from streamer.errors import StateError
from streamer.store import StateInUseError, Store
from tests.store.helpers import commit_generation, contents, whole_generation


def assert_refused_untouched(folder, message):
    before = contents(folder)
    for create in (False, True):
        with pytest.raises(StateError, match=message):
            Store(folder, create=create)
    assert contents(folder) == before


def test_a_mistyped_path_makes_no_folder(tmp_path):
    for folder in (tmp_path / "missing" / "state", tmp_path):
        with pytest.raises(StateError, match="no state here"):
            Store(folder, create=False)
    assert contents(tmp_path) == {}


def test_a_new_volume_becomes_a_state(tmp_path):
    (tmp_path / "lost+found").mkdir()
    Store(tmp_path, create=True).close()
    Store(tmp_path, create=False).close()


def test_a_newer_format_is_refused_with_both_versions(tmp_path):
    Store(tmp_path, create=True).close()
    marker = tmp_path / "format.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"version": 3, "more": 0}))
    assert_refused_untouched(tmp_path, "format version 3.*format version 2")


@pytest.mark.parametrize("marker", [b"", b"\xff", b"[]", b'{"format": "other", "version": 1}'])
def test_a_foreign_or_damaged_marker_is_refused(tmp_path, marker):
    (tmp_path / "format.json").write_bytes(marker)
    assert_refused_untouched(tmp_path, "not a streamer state")


def test_the_database_of_another_program_is_refused(tmp_path):
    Rdict(str(tmp_path), Options(raw_mode=True)).close()
    assert_refused_untouched(tmp_path, "another program's RocksDB.*not a streamer state")


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "commit.sst").write_text("not ours")
    assert_refused_untouched(tmp_path, "other files, such as 'commit.sst'")


def test_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StateError, match="name a folder, not a file"):
        Store(tmp_path / "file", create=True)


def test_a_second_store_is_refused_until_the_first_closes(tmp_path):
    with Store(tmp_path, create=True) as first:
        with pytest.raises(StateInUseError):
            Store(tmp_path, create=True)
        script = (
            "import pathlib, streamer.store; streamer.store.Store(pathlib.Path(), create=False)"
        )
        second = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
        assert b"StateInUseError" in second.stderr
        commit_generation(first, 1)
    with Store(tmp_path, create=False) as store:
        assert whole_generation(store) == 1


def test_a_half_read_table_does_not_keep_the_state_open(tmp_path):
    with Store(tmp_path, create=True) as store:
        commit_generation(store, 1, rows=5000)
        runs = store.rows("first")
        next(runs)
    store.close()
    Store(tmp_path, create=False).close()
    with pytest.raises(StateError, match="closed"):
        next(runs)


def test_a_relative_path_survives_a_change_of_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Store(Path("state"), create=True) as store:
        monkeypatch.chdir(tmp_path.parent)
        commit_generation(store, 1)
        assert whole_generation(store) == 1
