"""Which state may write to an export folder, and where an erasure is published."""

import json
import shutil
from pathlib import Path

import pytest

from streamer.errors import ExportError
from streamer.snapshots.capture import publisher_of
from streamer.snapshots.export import export
from streamer.snapshots.folder import prune
from streamer.snapshots.manifest import read_manifest
from streamer.store import Store
from tests.formats.archives import unpack_version_1
from tests.helpers import THREE_EVENTS, command, engine, exported, status_of
from tests.store.helpers import contents

OUT, OLD_OUT = Path("out"), Path("export")


@pytest.fixture(autouse=True)
def _in_a_folder_with_events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("three.csv").write_text(THREE_EVENTS)


def run(state, out=OUT, file="three.csv", *options, **expectation):
    arguments = "run", file, "--state", state, "--export", out, "--no-rehearsal", *options
    return command(*arguments, **expectation).output


def run_old(state, **expectation):
    return run(state, OLD_OUT, "events.parquet", "--set=model.dim=8", **expectation)


def latest(out=OUT):
    manifest = read_manifest(out / "latest")
    return manifest["number"], (manifest["changes"] or {}).get("since")


def ids(out=OUT):
    return exported(out)["id"].to_pylist()


def back_up_and_restore(state, new):
    command("backup", "--state", state, "--out=saved")
    command("restore", "--from=saved", "--state", new)


def test_another_state_is_refused_before_it_learns_or_writes():
    run("state")
    before = contents(OUT)
    assert "export to another folder" in run("trial", succeeds=False)
    assert status_of("trial")["events"] == 0
    run("trial", "its-own")
    refusal = command("export", "--state=trial", "--out", OUT, succeeds=False)
    assert "not written from this state" in refusal.output
    with engine() as stateless, pytest.raises(ExportError, match="not written from this state"):
        export(stateless, OUT)
    assert contents(OUT) == before


def test_a_folder_is_claimed_before_its_first_snapshot_for_as_long_as_the_state_exists():
    Path("bad.csv").write_text("nothing,useful\n1,2\n")
    run("state", OUT, "bad.csv", succeeds=False)
    assert "export folder of the state in" in run("trial", succeeds=False)
    shutil.rmtree("state")
    run("trial")


def test_an_engine_with_no_state_can_export_to_the_same_folder_in_each_run():
    for _ in range(2):
        with engine() as stateless:
            stateless.learn([{"timestamp": 1, "src": "ann", "dst": "bob"}])
            export(stateless, OUT)
    assert latest() == (2, "snapshot-000001")


def test_a_copy_is_refused_while_its_original_is_there():
    run("state")
    shutil.copytree("state", "copy")
    assert "move it away" in run("copy", succeeds=False)
    command("export", "--state=copy", "--out", OUT, succeeds=False)
    Path("state").rename("retired")
    run("copy")
    assert latest() == (2, "snapshot-000001")
    assert "copy" in run("retired", succeeds=False)


def test_a_restored_state_takes_over_from_its_original_once_that_has_stopped():
    run("state")
    back_up_and_restore("state", "restored")
    with Store(Path("state"), create=False):
        assert "stop that one" in run("restored", succeeds=False)
    run("restored")
    assert latest() == (2, "snapshot-000001")
    run("state", succeeds=False)


def test_a_version_1_state_goes_on_with_its_folder_and_prunes_its_old_snapshots():
    unpack_version_1(".")
    shutil.copytree(OLD_OUT / "snapshot-000001", OLD_OUT / "snapshot-20240131")
    command("export", "--state=default", "--out", OLD_OUT)
    with engine("default") as upgraded:
        upgraded.erase("user", "hub")
    run_old("default")
    assert latest(OLD_OUT) == (3, "snapshot-000002")
    with engine("default") as upgraded:
        prune(OLD_OUT, publisher_of(upgraded), keep=1)
    assert {path.name for path in OLD_OUT.glob("snap*")} == {"snapshot-000003", "snapshot-20240131"}


@pytest.mark.parametrize("state", ["fresh", "thine"])
def test_a_version_1_folder_refuses_other_states_and_does_not_upgrade_them(state):
    unpack_version_1(".")
    before = contents(OLD_OUT)
    assert "not written from this state" in run_old(state, succeeds=False)
    assert contents(OLD_OUT) == before
    assert json.loads(Path("thine/format.json").read_text())["version"] == 1


def test_a_version_1_state_is_refused_a_version_1_folder_of_other_inputs():
    unpack_version_1(".")
    manifest = read_manifest(OLD_OUT / "latest") | {"positions": {"kafka:events:0": {"offset": 9}}}
    (OLD_OUT / "latest" / "manifest.json").write_text(json.dumps(manifest))
    assert "not written from this state" in run_old("default", succeeds=False)


def test_a_version_1_backup_keeps_the_folder_that_its_state_has_used_since():
    unpack_version_1(".")
    back_up_and_restore("default", "restored")
    run_old("default")
    run_old("restored")
    assert latest(OLD_OUT) == (3, "snapshot-000002")


def erase_by_command(state):
    command("erase", "--state", state, "node", "ann")


def erase_in_python(state):
    with engine(state) as streamer:
        assert streamer.erase("node", "ann") is True


@pytest.mark.parametrize("erase", [erase_by_command, erase_in_python])
def test_an_erasure_is_published_from_any_working_folder(erase, tmp_path, monkeypatch):
    run("state")
    command("export", "--state=state", "--out=once")
    monkeypatch.chdir("once")
    erase(tmp_path / "state")
    assert ids(tmp_path / OUT) == ["bob", "cy"]
    assert read_manifest(tmp_path / OUT / "latest")["changes"]["deleted"] == 1
    assert "ann" in ids(Path())


@pytest.mark.parametrize("copy", [shutil.copytree, back_up_and_restore])
def test_an_erasure_in_a_copy_stays_out_of_the_originals_folder(copy):
    run("state")
    before = contents(OUT)
    copy("state", "copy")
    erase_in_python("copy")
    shutil.rmtree("state")
    erase_by_command("copy")
    assert contents(OUT) == before


@pytest.mark.parametrize("place", ["moved", "state", "elsewhere"])
def test_an_erasure_in_a_moved_or_restored_state_is_published(place):
    run("state")
    command("backup", "--state=state", "--out=saved")
    Path("state").rename("moved")
    if place != "moved":
        command("restore", "--from=saved", "--state", place)
    erase_by_command(place)
    assert ids() == ["bob", "cy"]


def test_an_erasure_leaves_alone_a_folder_that_is_gone_or_has_changed_hands(caplog):
    run("state")
    shutil.rmtree(OUT)
    erase_in_python("state")
    assert not OUT.exists()
    assert "No snapshot follows" in caplog.text
    run("successor")
    erase_by_command("state")
    assert latest() == (1, None)


def test_an_erasure_whose_snapshot_fails_says_so_and_can_be_repeated():
    run("state")
    (OUT / ".streamer-draft").touch()
    refusal = command("erase", "--state=state", "node", "ann", succeeds=False)
    assert "not in its latest snapshot" in refusal.output
    (OUT / ".streamer-draft").unlink()
    erase_by_command("state")
    assert ids() == ["bob", "cy"]
