"""The state folder: its lock, its format version and its first creation.

    format.json   the format and its version; it appears last, so it vouches for the rest
    rocksdb/      the data
    commits       how many commits the data must hold at least
    commit.sst    a commit on its way in

Nothing in the folder is changed until it is known to be empty or of this format.
"""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from streamer.errors import StateError
from streamer.store.disk import sync_to_disk

FORMAT_NAME = "streamer-state"
FORMAT_VERSION = 1
FORMAT_FILE = "format.json"
# Claims an empty folder while its database is made, and then becomes FORMAT_FILE.
CLAIM_FILE = "format.json.creating"
DATABASE_FOLDER = "rocksdb"
STAGING_FILE = "commit.sst"
COMMITS_FILE = "commits"
# A `status` holds the lock for a moment, which must not make a run fail to start.
LOCK_TRIES, LOCK_RETRY_SECONDS = 50, 0.01
# A new volume, or a folder that a file manager has shown, still counts as empty.
SYSTEM_ENTRIES = {"lost+found", ".DS_Store"}


class StateInUseError(StateError):
    """Another process, or another store in this one, holds the state."""


class Format(msgspec.Struct):
    format: str
    version: int


class StateFolder:
    """A state folder, held exclusively until `release` or the end of the process."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self.database = path / DATABASE_FOLDER
        self.staging = path / STAGING_FILE
        if not path.exists():
            if not create:
                raise self._missing()
            path.mkdir(parents=True, exist_ok=True)
        # Locking the folder itself writes nothing to it, and leaves no file to go stale.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._lock()
            self.is_new = self._inspect()
            if self.is_new and not create:
                raise self._missing()
        except BaseException:
            os.close(self._descriptor)
            raise

    def initialise(self, make_database: Callable[[], None]) -> None:
        """Turn an empty folder into a state. Cut short anywhere, it can be run again."""
        claim = self.path / CLAIM_FILE
        claim.write_bytes(msgspec.json.encode(Format(FORMAT_NAME, FORMAT_VERSION)) + b"\n")
        sync_to_disk(claim, self.path)
        make_database()
        claim.rename(self.path / FORMAT_FILE)
        sync_to_disk(self.path, self.path.parent)

    def note_commits(self, count: int) -> None:
        """Record a count of commits that are durable. It is a lower bound, so needs no sync."""
        descriptor = os.open(self.path / COMMITS_FILE, os.O_WRONLY | os.O_CREAT, 0o666)
        with os.fdopen(descriptor, "wb") as file:
            file.write(count.to_bytes(8))  # in place, so it needs no space on a full disk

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
        # Closing alone would leave the lock with any child forked since.
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)

    def _lock(self) -> None:
        for _ in range(LOCK_TRIES):
            with suppress(BlockingIOError):
                return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(LOCK_RETRY_SECONDS)
        raise StateInUseError(
            f"{self.path}: the state is in use by another streamer, in this process or another; "
            "wait for that one to end, stop it, or name another folder"
        )

    def _inspect(self) -> bool:
        """Whether the folder holds no state yet. Refuses anything but that, or this format."""
        entries = {entry.name for entry in self.path.iterdir()} - SYSTEM_ENTRIES
        if FORMAT_FILE in entries:
            self._check_format()
            return False
        if not entries or CLAIM_FILE in entries:
            return True
        if "CURRENT" in entries:
            raise self._foreign("another program's RocksDB database, with no format version")
        raise self._foreign(f"other files, such as {min(entries)!r}, and no format version")

    def _check_format(self) -> None:
        try:
            found = msgspec.json.decode((self.path / FORMAT_FILE).read_bytes(), type=Format)
        except ValueError:
            raise self._foreign(f"a {FORMAT_FILE} with no readable format version") from None
        if found.format != FORMAT_NAME:
            raise self._foreign(f"format {found.format!r} version {found.version}")
        if found.version != FORMAT_VERSION:
            raise StateError(
                f"{self.path}: the state has format version {found.version}, and this release "
                f"reads format version {FORMAT_VERSION}; use the release of streamer that "
                "wrote it, or a later one"
            )

    def _foreign(self, contents: str) -> StateError:
        return StateError(
            f"{self.path}: the folder holds {contents}, not a streamer state of format version "
            f"{FORMAT_VERSION}; name a state's folder, or an empty or new one"
        )

    def _missing(self) -> StateError:
        return StateError(
            f"{self.path}: there is no state here; check the path, or make one with `streamer run`"
        )
