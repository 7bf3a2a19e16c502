"""Real faults, met through the command line. Each is explained, and loses nothing committed."""

import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import bits_of, command, csv_lines, exported, shop, status_of
from tests.store.helpers import contents, flip_a_byte
from tests.volumes import bound_by_permissions

EVENTS = 700
# The real command, which kills itself just after its first call of a function.
DOOMED = """
import os, pkgutil, signal, sys
from streamer.cli import main

owner, name = sys.argv[1].rsplit(".", 1)
owner = pkgutil.resolve_name(owner)
original = getattr(owner, name)
def then_die(*arguments):
    original(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, then_die)
main(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    header, *lines = csv_lines(shop(2 * EVENTS))
    (folder / "first.csv").write_text("".join([header, *lines[:EVENTS]]))
    (folder / "rest.csv").write_text("".join([header, *lines[EVENTS:]]))
    # One commit, so that no block of its table has been replaced, and a start reads them all.
    learn(
        folder / "first.csv", folder / "state", "--export", folder / "out", "--set=commit.every=1h"
    )
    command("backup", "--state", folder / "state", "--out", folder / "backup")
    return folder


@pytest.fixture(autouse=True)
def _with_a_state_an_export_and_a_backup(learned, tmp_path):
    shutil.copytree(learned, tmp_path, symlinks=True, dirs_exist_ok=True)


def learn(file, state, *options, **expectations):
    return command("run", file, "--state", state, "--no-rehearsal", *options, **expectations)


def refusal(*arguments):
    return command(*arguments, succeeds=False).stderr


def assert_intact(state):
    command("export", "--state", state, "--out", "again")
    assert bits_of(exported(Path("again"))) == bits_of(exported(Path("out")))


def kill_after(function, *arguments):
    result = subprocess.run([sys.executable, "-c", DOOMED, function, *arguments])
    assert result.returncode == -signal.SIGKILL


def names(folder):
    return sorted(entry.name for entry in Path(folder).iterdir())


@pytest.mark.parametrize(("spare", "action"), [(0, "open"), (200_000, "commit to")])
def test_a_full_disk_stops_a_run_and_the_same_command_goes_on_later(volume, spare, action):
    state = shutil.copytree("state", volume.path / "state")
    with volume.full(spare):
        message = learn("rest.csv", state, succeeds=False).stderr
        assert f"cannot {action} the state" in message
        assert "No space left on device; free some space" in message
        assert_intact(state)
    learn("rest.csv", state, "--export=after")
    learn("rest.csv", "state", "--export=expected")
    assert bits_of(exported(Path("after"))) == bits_of(exported(Path("expected")))


@pytest.mark.parametrize("fault", ["full", "read_only"])
def test_a_state_can_be_rescued_from_a_disk_that_takes_no_writes(volume, fault):
    state = shutil.copytree(
        "state", volume.path / "state", ignore=shutil.ignore_patterns("rocksd*.*")
    )
    with getattr(volume, fault)():
        command("backup", "--state", state, "--out=rescued")
    command("restore", "--from=rescued", "--state=new")
    assert_intact("new")


def test_a_read_only_volume_refuses_a_run_and_serves_all_that_only_reads(volume):
    state, backup = (shutil.copytree(name, volume.path / name) for name in ("state", "backup"))
    with volume.read_only():
        assert "on a writable volume" in learn("rest.csv", state, succeeds=False).stderr
        assert status_of(state)["events"] == EVENTS
        assert_intact(state)
        command("verify", "--from", backup)
        command("restore", "--from", backup, "--state=new")
    assert_intact("new")


@pytest.mark.parametrize(
    ("folder", "arguments", "words"),
    [
        ("state", "run rest.csv --state=state", "give this user the right"),
        ("out", "run rest.csv --state=state --export=out", "a folder that this user can write"),
        ("out", "export --state=state --out=out", "a folder that this user can write"),
        ("out", "backup --state=state --out=out/backup", "give this user the right"),
        ("out", "restore --from=backup --state=out/state", "give this user the right"),
    ],
)
def test_a_folder_that_the_user_may_not_write_is_named(folder, arguments, words):
    before = contents(Path(folder))
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    line = bound_by_permissions(sys.executable, "-m", "streamer", *arguments.split())
    result = subprocess.run(line, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert all(part in message for part in (folder, "Permission denied", words))
    assert contents(Path(folder)) == before
    assert status_of("state")["events"] == EVENTS


@pytest.mark.parametrize("spare", [0, 20_000, 40_000])
def test_a_full_export_folder_keeps_its_latest_snapshot_and_no_part_of_the_next(volume, spare):
    out = shutil.copytree("out", volume.path / "out", symlinks=True)
    before = contents(out)
    with volume.full(spare):
        message = refusal("export", "--state=state", "--out", out, "--format=word2vec")
    assert "cannot write a snapshot: [Errno 28] No space left" in message
    assert contents(out) == before


def test_an_export_that_fails_at_the_end_of_a_run_leaves_the_events_committed(volume):
    learn("first.csv", "state", "--export", volume.path)
    with volume.full():
        message = learn("rest.csv", "state", "--export", volume.path, succeeds=False).stderr
    assert "cannot write a snapshot" in message
    assert status_of("state")["events"] == 2 * EVENTS


def test_a_period_that_does_not_fit_stops_the_run_before_it_is_passed(volume):
    Path("days.csv").write_text("timestamp,src,dst\n2024-01-01,a,b\n2024-01-02,b,c\n")
    arguments = "days.csv", "daily", "--export", volume.path, "--set=snapshot.period=day"
    with volume.full():
        assert "cannot write a snapshot" in learn(*arguments, succeeds=False).stderr
    learn(*arguments)
    assert (volume.path / "periods/until=2024-01-02/embeddings.parquet").exists()


@pytest.mark.parametrize("place", [".", "new"])
@pytest.mark.parametrize(
    "arguments", ["backup --state=state --out", "restore --from=backup --state"]
)
def test_a_backup_or_a_restore_that_does_not_fit_leaves_nothing(volume, arguments, place):
    volume.remount("size=100k")
    assert "free some space there" in refusal(*arguments.split(), volume.path / place)
    assert names(volume.path) == []


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-10])


def scramble(path):
    path.write_bytes(random.Random(0).randbytes(40_000))


def largest(pattern):
    return max(Path("state").rglob(pattern), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.sst", lambda path: flip_a_byte(path, 100)),
        ("*.sst", cut_short),
        ("*.sst", Path.unlink),
        ("MANIFEST-*", lambda path: flip_a_byte(path, -5)),
        ("MANIFEST-*", cut_short),
        ("CURRENT", scramble),
        ("CURRENT", Path.unlink),
        ("format.json", scramble),
        ("format.json", Path.unlink),
    ],
)
def test_a_damaged_state_is_refused_and_kept_and_its_backup_replaces_it(pattern, damage):
    damage(largest(pattern))
    tables = {path: path.read_bytes() for path in Path("state").rglob("*.sst")}
    for arguments in "run rest.csv", "export --out=out", "backup --out=later":
        message = refusal(*arguments.split(), "--state=state")
        assert "the state is damaged" in message
        assert "restore it from a" in message
    assert tables.items() <= contents(Path("state")).items()
    assert not Path("later").exists()
    Path("state").rename("damaged")
    command("restore", "--from=backup", "--state=state")
    assert_intact("state")


@pytest.mark.parametrize("damage", [scramble, Path.unlink])
def test_no_commit_depends_on_the_write_ahead_log_or_on_rocksdbs_notes(damage):
    for pattern in "*.log", "OPTIONS-*", "LOG", "IDENTITY", "*.json":
        files = list(Path("state/rocksdb").glob(pattern))
        assert files
        for file in files:
            damage(file)
    assert f"Skipped {EVENTS} records" in learn("first.csv", "state").stdout
    assert_intact("state")


def test_a_killed_export_shows_nothing_and_the_next_clears_what_it_left():
    before = names("out")
    kill_after("streamer.snapshots.writer.write_manifest", "export", "--state=state", "--out=out")
    assert (Path("out/latest").resolve().name, len(names("out"))) == ("snapshot-000001", 5)
    command("export", "--state=state", "--out=out")
    assert names("out") == [*before, "snapshot-000002"]
    assert_intact("state")


@pytest.mark.parametrize(
    "function",
    [
        "streamer.store.Store.open_files",
        "shutil.copyfileobj",
        "streamer.store.filling._sync_contents",
    ],
)
def test_a_killed_backup_shows_nothing_and_the_next_clears_what_it_left(function):
    kill_after(function, "backup", "--state=state", "--out=backups/monday")
    (draft,) = names("backups")
    assert draft.startswith(".")
    command("backup", "--state=state", "--out=backups/tuesday")
    assert names("backups") == ["tuesday"]
    assert_intact("state")


def test_a_backup_killed_in_a_folder_that_existed_is_refused_until_it_is_made_again():
    Path("new").mkdir()
    arguments = "backup", "--state=state", "--out=new"
    kill_after("streamer.store.filling._sync_contents", *arguments)
    assert "cut short" in refusal("verify", "--from=new")
    command(*arguments)
    command("verify", "--from=new")


@pytest.mark.parametrize("function", ["shutil.copyfile", "streamer.store.filling._sync_contents"])
def test_a_killed_restore_leaves_nothing_that_opens_and_can_be_run_again(function):
    arguments = "restore", "--from=backup", "--state=new"
    kill_after(function, *arguments)
    assert "cut short; run that command again" in learn("rest.csv", "new", succeeds=False).stderr
    command(*arguments)
    assert_intact("new")
