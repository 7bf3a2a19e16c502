import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.errors import ExportError
from streamer.snapshots import folder as export_folder
from tests.snapshots.helpers import (
    ANOTHER,
    PUBLISHER,
    batch_of,
    checked_manifest,
    write,
    write_batches,
)


def check_writable(folder):
    export_folder.check_writable(folder, PUBLISHER)


def names(folder):
    return sorted(entry.name for entry in folder.iterdir() if entry.name != ".streamer-lock")


def test_a_snapshot_holds_the_rows_and_describes_them(tmp_path):
    batch = batch_of(np.random.default_rng(0).normal(size=(10, 4)))
    snapshot = write_batches(tmp_path / "new" / "out", [batch[:3], batch[:0], batch[3:]])
    file = snapshot / "embeddings.parquet"
    assert pq.read_table(file).drop_columns("key").equals(pa.table(batch).drop_columns("number"))
    assert duckdb.read_parquet(str(file)).fetchall()[0][1] == "é,0"
    manifest = checked_manifest(snapshot)
    assert (manifest["format_version"], manifest["number"], manifest["dim"]) == (1, 1, 4)
    assert datetime.fromisoformat(manifest["created"]).tzinfo is not None


def test_a_snapshot_of_nothing_keeps_its_columns(tmp_path):
    snapshot = write_batches(tmp_path, [batch_of(np.zeros((0, 4)))])
    table = pq.read_table(snapshot / "embeddings.parquet")
    assert (table.num_rows, table.column_names[:3]) == (0, ["type", "id", "vector"])


def test_latest_follows_the_newest_even_when_the_folder_is_moved(tmp_path):
    write(tmp_path / "out")
    write(tmp_path / "out")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert names(moved) == ["latest", "snapshot-000001", "snapshot-000002"]
    assert checked_manifest(moved / "latest")["number"] == 2


def test_the_number_of_a_snapshot_that_was_taken_away_is_not_used_again(tmp_path):
    write(tmp_path).rename(tmp_path / "archived")
    assert write(tmp_path).name == "snapshot-000002"


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_vector_that_is_not_finite_is_never_published_and_its_id_stays_out_of_the_message(
    tmp_path, value
):
    write(tmp_path)
    vectors = np.ones((5, 4))
    vectors[3, 2] = value
    with pytest.raises(ExportError, match="of type 'user' is not finite") as refusal:
        write_batches(tmp_path, [batch_of(vectors)[:2], batch_of(vectors)[2:]])
    assert "é" not in str(refusal.value)
    assert names(tmp_path) == ["latest", "snapshot-000001"]


def test_a_writer_that_gives_up_leaves_nothing(tmp_path):
    def give_up():
        raise ExportError("too late")

    with pytest.raises(ExportError, match="too late"):
        write_batches(tmp_path, [batch_of(np.ones((3, 4)))], check=give_up)
    assert names(tmp_path) == []


@pytest.mark.parametrize(
    ("victim", "following"),
    [
        ("pyarrow.parquet.ParquetWriter.close", 2),
        ("pathlib.Path.rename", 2),
        ("pathlib.Path.replace", 3),
        ("folder.Draft.publish", 2),
    ],
)
def test_a_killed_writer_shows_no_partial_snapshot(tmp_path, victim, following):
    write(tmp_path)
    script = f"""
import os, pathlib, signal, sys, pyarrow.parquet
from streamer.snapshots import folder
from tests.snapshots.helpers import write
{victim} = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
write(pathlib.Path(sys.argv[1]))
"""
    killed = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    assert checked_manifest(tmp_path / "latest")["number"] == 1
    for snapshot in tmp_path.glob("snapshot-*"):
        checked_manifest(snapshot)
    assert checked_manifest(write(tmp_path))["number"] == following
    assert not [name for name in names(tmp_path) if name.startswith(".")]


def test_writers_at_once_get_a_snapshot_each(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        snapshots = list(pool.map(lambda value: write(tmp_path, value), range(8)))
    assert sorted(checked_manifest(snapshot)["number"] for snapshot in snapshots) == [*range(1, 9)]
    for value, snapshot in enumerate(snapshots):
        assert pq.read_table(snapshot / "embeddings.parquet")["vector"][0].as_py() == [value] * 4
    assert checked_manifest(tmp_path / "latest")["number"] == 8


def test_the_files_of_the_user_are_left_alone(tmp_path):
    theirs = [tmp_path / name for name in ("2024", ".hidden", "snapshot-000001", "manifest.json")]
    for file in theirs:
        file.write_text("theirs")
    assert write(tmp_path).name == "snapshot-000002"
    assert all(file.read_text() == "theirs" for file in theirs)


@pytest.mark.parametrize("kind", ["folder", "copy", "link"])
def test_the_users_own_snapshot_is_neither_counted_nor_compared_nor_deleted(tmp_path, kind):
    first, theirs = write(tmp_path, 1), tmp_path / "snapshot-20240131"
    if kind == "folder":
        theirs.mkdir()
    elif kind == "copy":
        shutil.copytree(first, theirs)
    else:
        theirs.symlink_to(first.name)
    write(tmp_path, 2)
    manifest = checked_manifest(write(tmp_path, 3))
    assert (manifest["number"], manifest["changes"]["since"]) == (3, "snapshot-000002")
    export_folder.prune(tmp_path, PUBLISHER, keep=1)
    assert names(tmp_path) == ["latest", "snapshot-000003", theirs.name]


def test_another_states_snapshot_that_the_user_put_there_is_passed_over(tmp_path):
    out, other = tmp_path / "out", tmp_path / "other"
    write(out)
    for _ in range(2):
        theirs = write_batches(other, [batch_of(np.ones((1, 4)))], publisher=ANOTHER)
    theirs = theirs.rename(out / theirs.name)
    manifest = checked_manifest(write(out))
    assert (manifest["number"], manifest["changes"]["since"]) == (3, "snapshot-000001")
    export_folder.prune(out, PUBLISHER, keep=1)
    assert names(out) == ["latest", theirs.name, "snapshot-000003"]


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, lambda path: path.symlink_to("theirs")])
@pytest.mark.parametrize("attempt", [check_writable, write])
def test_a_latest_of_the_users_own_is_not_replaced(tmp_path, make, attempt):
    make(tmp_path / "latest")
    with pytest.raises(ExportError, match="will not be replaced"):
        attempt(tmp_path)
    assert names(tmp_path) == ["latest"]


@pytest.mark.parametrize("attempt", [check_writable, write])
def test_a_folder_that_cannot_be_made_is_an_export_error(tmp_path, attempt):
    (tmp_path / "file").touch()
    with pytest.raises(ExportError, match="cannot write a snapshot"):
        attempt(tmp_path / "file" / "out")


def test_checking_a_folder_publishes_nothing(tmp_path):
    check_writable(tmp_path / "out")
    assert names(tmp_path / "out") == []
