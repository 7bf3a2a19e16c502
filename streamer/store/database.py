"""RocksDB's folder: opening it, reading it whole, and holding on to its files."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from rocksdict import AccessType, Checkpoint, Rdict

from streamer.store.encoding import COMMITS_KEY
from streamer.store.options import database_options
from streamer.store.privacy import FOLDER_MODE

# rocksdict writes this at every open, even a read-only one.
ROCKSDICT_FILE = "rocksdict-config.json"
CURRENT_FILE = "CURRENT"

OpenFiles = dict[str, BinaryIO]  # by name


class Census(NamedTuple):
    commits: int
    rows: int


def open_database(folder: Path, *, read_only: bool, create: bool = False) -> Rdict:
    access = AccessType.read_only(False) if read_only else AccessType.read_write()
    options = database_options(create=create)
    # Unless the column family is named, rocksdict reuses the options of the last open.
    return Rdict(str(folder), options, {"default": options}, access)


def commits_in(database: Rdict) -> int:
    return int(database.get(COMMITS_KEY) or 0)


@contextmanager
def readable(folder: Path) -> Iterator[Path]:
    """A path at which `folder` opens for reading with nothing written to it."""
    names = [file.name for file in folder.iterdir()]
    with ExitStack() as links:
        # With no room for links, all that is written in place is ROCKSDICT_FILE.
        with suppress(OSError):
            folder = links.enter_context(stand_in(folder, names))
        yield folder


@contextmanager
def stand_in(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """A temporary folder of links to these files, to open where `folder` must not be written."""
    with TemporaryDirectory(prefix="streamer-") as links:
        for name in set(names) - {ROCKSDICT_FILE}:
            Path(links, name).symlink_to(folder.absolute() / name)
        yield Path(links)


def read_whole(folder: Path) -> Census:
    """Visit every key, whatever its prefix. RocksDB checks each block as it reads it."""
    database = open_database(folder, read_only=True)
    cursor, rows = database.iter(), 0
    try:
        cursor.seek_to_first()
        while cursor.valid():
            rows += 1
            cursor.next()
        cursor.status()  # at a damaged block a cursor just ends
        return Census(commits_in(database), rows)
    finally:
        del cursor  # one left in a traceback would keep the database open
        database.close()


def files_at_rest(folder: Path, database: Rdict) -> OpenFiles:
    """Of a database that nobody writes. Tables that it has given up are left out."""
    return _open_with_manifest(folder, [each["name"].lstrip("/") for each in database.live_files()])


def files_in_use(database: Rdict, scratch: Path) -> OpenFiles:
    """Of one moment, while commits and compactions go on.

    A checkpoint's hard links last only until the files are open. From then on the system keeps
    their bytes, with no name that a kill could leave behind.
    """
    links = scratch / "checkpoint"
    try:
        scratch.mkdir(FOLDER_MODE, exist_ok=True)
        Checkpoint(database).create_checkpoint(str(links))
        return _open_with_manifest(links, [table.name for table in links.glob("*.sst")])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _open_with_manifest(folder: Path, tables: list[str]) -> OpenFiles:
    """No other file holds anything: commits bypass the write-ahead log."""
    manifest = (folder / CURRENT_FILE).read_text().strip()
    with ExitStack() as opened:
        names = CURRENT_FILE, manifest, *tables
        files: OpenFiles = {
            name: opened.enter_context((folder / name).open("rb")) for name in names
        }
        opened.pop_all()
    return files
