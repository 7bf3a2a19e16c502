import os
import stat
import subprocess
import sys

import pytest

from streamer.store import Store
from tests.formats.archives import unpack_version_1
from tests.helpers import THREE_EVENTS, command
from tests.store.helpers import commit_generation
from tests.volumes import bound_by_permissions

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to another user")


@pytest.fixture(autouse=True)
def _with_the_usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("exist", [False, True])
def test_states_and_backups_are_private_and_exports_are_not(tmp_path, exist):
    (tmp_path / "three.csv").write_text(THREE_EVENTS)
    private = [tmp_path / name for name in ("state", "backup", "restored")]
    for folder in private if exist else ():
        folder.mkdir()
    command("run", "three.csv", "--state=state", "--export=out", "--no-rehearsal")
    command("backup", "--state=state", "--out=backup")
    command("restore", "--from=backup", "--state=restored")
    command("status", "--state=restored")
    assert [modes(folder) for folder in private] == [{0o700, 0o600}] * 3
    assert modes(tmp_path / "out") == {0o755, 0o644}


def test_an_older_state_is_private_once_it_is_opened_for_writing_and_stays_so(tmp_path):
    unpack_version_1(tmp_path)
    state = tmp_path / "default"
    assert 0o644 in modes(state)
    with Store(state, create=False) as store:
        assert modes(state) == {0o700, 0o600}
        commit_generation(store, 1)
        store.purge()
        assert modes(state) == {0o700, 0o600}


@as_root
def test_what_root_writes_to_a_users_state_is_that_users(tmp_path):
    os.chown(tmp_path, NOBODY, NOBODY)
    with Store(tmp_path, create=True) as store:
        commit_generation(store, 1)
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {NOBODY}


@as_root
def test_a_volumes_root_that_only_its_group_may_use_still_takes_a_state(tmp_path):
    os.chown(tmp_path, NOBODY, os.getegid())
    tmp_path.chmod(0o775)
    script = "import pathlib, streamer.store as s; s.Store(pathlib.Path(), create=True).close()"
    line = bound_by_permissions(sys.executable, "-c", script)
    assert "stays open" in subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert modes(tmp_path / "rocksdb") == {0o700, 0o600}
