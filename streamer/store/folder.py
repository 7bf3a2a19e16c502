"""The state folder: its lock, its format version and its first creation.

    format.json   the format and its version; it appears last, so it vouches for the rest
    identity.json the state's id, its path and its export folder
    rocksdb/      the data
    commits       how many commits the data must hold at least
    commit.sst    a commit on its way in
    lending/      hard links to the tables, for the instant in which a backup opens them

Nothing in the folder is changed until it is known to be empty or of a known format.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from streamer.errors import StateError
from streamer.store.disk import replace_file, sync_to_disk
from streamer.store.faults import RESTORE
from streamer.store.identity import IDENTITY_FILE, Identity, new_id, read_identity, write_identity
from streamer.store.privacy import FILE_MODE, FOLDER_MODE, make_folder_private, make_private

FORMAT_NAME = "streamer-state"
FORMAT_VERSION = 2
READABLE_VERSIONS = range(1, FORMAT_VERSION + 1)
FORMAT_FILE = "format.json"
# Claims an empty folder while its database is made, and then becomes FORMAT_FILE.
CLAIM_FILE = "format.json.creating"
DATABASE_FOLDER = "rocksdb"
STAGING_FILE = "commit.sst"
COMMITS_FILE = "commits"
LENDING_FOLDER = "lending"
# A backup has this in place of FORMAT_FILE, so that no run can change it.
BACKUP_FILE = "backup.json"
# Stands in a folder while a restore or a backup fills it.
UNFINISHED_FILE = "streamer-unfinished"
OWN_FILES = FORMAT_FILE, IDENTITY_FILE, BACKUP_FILE, COMMITS_FILE
# A `status` holds the lock for a moment, which must not make a run fail to start.
LOCK_TRIES, LOCK_RETRY_SECONDS = 50, 0.01
# A new volume, or a folder that a file manager has shown, still counts as empty.
SYSTEM_ENTRIES = {"lost+found", ".DS_Store"}


class StateInUseError(StateError):
    """Another process, or another store in this one, holds the state."""


class Format(msgspec.Struct):
    format: str
    version: int


@contextmanager
def locked(folder: Path, tries: int = LOCK_TRIES) -> Iterator[None]:
    """Locking the folder itself writes nothing to it, and leaves no file to go stale."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for _ in range(tries):
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(LOCK_RETRY_SECONDS)
        else:
            raise StateInUseError(
                f"{folder}: the state is in use by another streamer, in this process or another; "
                "wait for that one to end, stop it, or name another folder"
            )
        yield
    finally:
        # Closing alone would leave the lock with any child forked since.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def entries_of(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir()} - SYSTEM_ENTRIES


def is_in_use(folder: Path) -> bool:
    try:
        with locked(folder, tries=1):
            return False
    except (StateInUseError, OSError):  # another user's may well be
        return True


def make_contents_private(folder: Path) -> None:
    """Of a state or a backup."""
    database = folder / DATABASE_FOLDER
    make_private(folder, [*(folder / name for name in OWN_FILES), database, *database.glob("*")])


def encode_format(version: int) -> bytes:
    return msgspec.json.encode(Format(FORMAT_NAME, version)) + b"\n"


def note_commits(folder: Path, count: int) -> None:
    """Record a count of commits that are durable. It is a lower bound, so needs no sync."""
    descriptor = os.open(folder / COMMITS_FILE, os.O_WRONLY | os.O_CREAT, FILE_MODE)
    with os.fdopen(descriptor, "wb") as file:
        file.write(count.to_bytes(8))  # in place, so it needs no space on a full disk


class StateFolder:
    """A state folder, held exclusively until `release` or the end of the process."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self.database = path / DATABASE_FOLDER
        self.staging = path / STAGING_FILE
        self.lending = path / LENDING_FOLDER
        self.version = FORMAT_VERSION
        if not path.exists():
            if not create:
                raise self._missing()
            path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        with ExitStack() as lock:
            lock.enter_context(locked(path))
            self.is_new = self._inspect()
            if self.is_new and not create:
                raise self._missing()
            self._stored = Identity() if self.is_new else read_identity(path)
            self.identity = self._stored.at(path)
            self._lock = lock.pop_all()

    def initialise(self, make_database: Callable[[], None]) -> None:
        """Turn an empty folder into a state. Cut short anywhere, it can be run again."""
        claim = self.path / CLAIM_FILE
        make_folder_private(self.path)
        claim.write_bytes(encode_format(FORMAT_VERSION))
        sync_to_disk(claim, self.path)
        self.update(predates_id=False)
        make_database()
        claim.rename(self.path / FORMAT_FILE)
        sync_to_disk(self.path, self.path.parent)

    def update(self, **changes: Any) -> None:
        """Before any write: store the identity, and shut out the releases of older formats."""
        identity = msgspec.structs.replace(
            self.identity, id=self.identity.id or new_id(), **changes
        )
        if identity != self._stored:
            write_identity(self.path, identity)
            self.identity = self._stored = identity
        if self.version != FORMAT_VERSION:
            replace_file(self.path / FORMAT_FILE, encode_format(FORMAT_VERSION))
            self.version = FORMAT_VERSION

    def require_commits(self, found: int) -> None:
        """RocksDB takes a manifest cut short for a crash, and silently goes back in time."""
        note = self.path / COMMITS_FILE
        expected = int.from_bytes(note.read_bytes()[:8]) if note.exists() else 0
        if found < expected:
            raise StateError(
                f"{self.path}: the state is damaged: it holds {found} of its {expected} commits; "
                f"restore it from a backup, or delete {note} to go on from commit {found}"
            )

    def release(self) -> None:
        self._lock.close()

    def _inspect(self) -> bool:
        """Whether the folder holds no state yet. Refuses anything but that, or a known format."""
        entries = entries_of(self.path)
        if UNFINISHED_FILE in entries:
            raise StateError(
                f"{self.path}: a restore or a backup into this folder was cut short; "
                "run that command again"
            )
        if FORMAT_FILE in entries:
            self.version = self._read_version()
            return False
        if not entries or CLAIM_FILE in entries:
            return True
        if BACKUP_FILE in entries:
            raise StateError(
                f"{self.path}: this is a backup, not a state; make a state of it with "
                f"`streamer restore --from {self.path} --state DIR`"
            )
        if {DATABASE_FOLDER, COMMITS_FILE} <= entries:
            raise self._damaged(f"{FORMAT_FILE} is missing")
        if "CURRENT" in entries:
            raise self._foreign("another program's RocksDB database, with no format version")
        raise self._foreign(f"other files, such as {min(entries)!r}, and no format version")

    def _read_version(self) -> int:
        try:
            found = msgspec.json.decode((self.path / FORMAT_FILE).read_bytes(), type=Format)
        except ValueError:
            if (self.path / COMMITS_FILE).exists():
                raise self._damaged(f"{FORMAT_FILE} is not readable") from None
            raise self._foreign(f"a {FORMAT_FILE} with no readable format version") from None
        if found.format != FORMAT_NAME:
            raise self._foreign(f"format {found.format!r} version {found.version}")
        if found.version not in READABLE_VERSIONS:
            raise StateError(
                f"{self.path}: the state has format version {found.version}, and this release "
                f"reads up to format version {FORMAT_VERSION}; use the release of streamer that "
                "wrote it, or a later one"
            )
        return found.version

    def _foreign(self, contents: str) -> StateError:
        return StateError(
            f"{self.path}: the folder holds {contents}, not a streamer state; "
            "name a state's folder, or an empty or new one"
        )

    def _damaged(self, cause: str) -> StateError:
        return StateError(f"{self.path}: {cause}; {RESTORE}")

    def _missing(self) -> StateError:
        return StateError(
            f"{self.path}: there is no state here; check the path, or make one with `streamer run`"
        )
