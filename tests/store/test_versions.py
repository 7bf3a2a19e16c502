import json

import pytest

from streamer.store import Store
from tests.formats.archives import unpack_version_1
from tests.helpers import command
from tests.store.helpers import commit_generation, contents


@pytest.fixture
def state(tmp_path):
    unpack_version_1(tmp_path)
    return tmp_path / "default"


def version_in(file):
    return json.loads(file.read_text())["version"]


def test_reading_a_version_1_state_changes_no_file_and_no_mode(state):
    def everything():
        paths = [state, *state.rglob("*")]
        return contents(state), [(path.stat().st_mode, path.stat().st_mtime_ns) for path in paths]

    before = everything()
    with Store(state, create=False, read_only=True) as store:
        assert store.blob("header")
        assert store.identify().id is None
    assert everything() == before


def test_a_version_1_state_is_marked_before_its_first_commit_begins(state, monkeypatch):
    seen, open_staged = [], Store._open_staged

    def noting(store):
        seen.append(version_in(state / "format.json"))
        return open_staged(store)

    monkeypatch.setattr(Store, "_open_staged", noting)
    with Store(state, create=False) as store:
        assert version_in(state / "format.json") == 1
        commit_generation(store, 1)
        identity = store.identity
    assert seen == [2]
    with Store(state, create=False) as store:
        assert identity.id
        assert store.identity == identity


def test_a_backup_and_its_restored_state_have_the_version_and_the_id_of_the_original(state):
    for version in 1, 2:
        backup, restored = state.with_name(f"b{version}"), state.with_name(f"r{version}")
        command("backup", "--state", state, "--out", backup)
        output = command("restore", "--from", backup, "--state", restored).stdout
        assert "Erasures made after this backup are undone" in output
        assert version_in(backup / "backup.json") == version_in(restored / "format.json") == version
        with Store(state, create=False) as original, Store(restored, create=False) as copy:
            assert copy.identity.id == original.identity.id
            commit_generation(original, 1)
