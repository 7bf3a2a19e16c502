"""The export folder: whose it is, numbering snapshots, and publishing one in a single step.

    snapshot-000001/    whole, and never changed again
    latest              a relative link to the newest, so the folder can be moved or mounted
    periods/until=DATE/ the snapshots by event time, which have names in place of numbers
    .streamer-lock      taken by each writer; it names the state that last ran with this folder
    .streamer-*         work in progress

Any other entry belongs to the user and is left alone. So does a folder with a snapshot's kind of
name, unless its manifest gives that very name, and names the state that is writing.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, BinaryIO

from streamer.errors import ExportError
from streamer.snapshots.manifest import read_manifest
from streamer.snapshots.publisher import Publisher
from streamer.store import sync_to_disk

LATEST = "latest"
SNAPSHOT_PREFIX = "snapshot-"
SNAPSHOT_NAME = re.compile(SNAPSHOT_PREFIX + "[0-9]{6,}")
PERIODS = "periods"
PERIOD_PREFIX = "until="
LOCK_FILE = ".streamer-lock"
DRAFT_FOLDER = ".streamer-draft"
DRAFT_LINK = ".streamer-latest"


class Draft:
    """The next snapshot of `folder`. Files go into `path`, where no reader looks."""

    def __init__(
        self, folder: Path, publisher: Publisher, until: str | None, earlier_in: Path | None
    ) -> None:
        self.path = folder / DRAFT_FOLDER
        self._folder, self._link = folder, folder / DRAFT_LINK
        self.number: int | None = None
        if until is None:
            self.previous = next(_written_by(publisher, _numbered(folder)), None)
            self.number = _next_number(folder, self.previous)
            self.name = _name_of(self.number)
        else:
            self.name = PERIOD_PREFIX + until
            periods = periods_in(folder, earlier_in or folder)
            earlier = [each for each in periods if each.name < self.name]
            self.previous = next(_written_by(publisher, earlier), None)

    def begin(self) -> None:
        self.discard()
        self.path.mkdir()
        if self.number:
            # Made first, so that a file system with no links fails before anything is written.
            self._link.symlink_to(self.name, target_is_directory=True)

    def publish(self) -> Path:
        snapshot = self._folder / self.name
        sync_to_disk(*self.path.iterdir(), self.path)
        self.path.rename(snapshot)
        sync_to_disk(self._folder)  # the link must never outlive its target in a power cut
        if self.number:
            self._link.replace(self._folder / LATEST)
            sync_to_disk(self._folder)
        return snapshot

    def discard(self) -> None:
        """Remove what is unpublished, be it ours or that of a writer that was killed."""
        self._link.unlink(missing_ok=True)
        if self.path.exists():
            shutil.rmtree(self.path)


@contextmanager
def drafting(
    folder: Path, publisher: Publisher, until: str | None = None, earlier_in: Path | None = None
) -> Iterator[Draft]:
    """An empty draft of the next numbered snapshot, or of a period. Writers take turns."""
    with _locked(folder) as lock:
        if until is None:  # periods lie within an export folder, which their run has claimed
            _require_own(folder, publisher, lock)
        draft = Draft(folder, publisher, until, earlier_in)
        try:
            draft.begin()
            yield draft
        finally:
            draft.discard()


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Makes `folder` if need be, and explains what goes wrong there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ExportError(
            f"{folder}: cannot write a snapshot: {error}; name a folder that this user can "
            "write, on a volume with free space and symbolic links"
        ) from error


def check_writable(folder: Path, publisher: Publisher) -> None:
    """Make `folder` if need be, and raise ExportError now if a snapshot could not go there."""
    with drafting(folder, publisher):
        pass


def claim(folder: Path, publisher: Publisher) -> None:
    """Keep other states out from now on, even before the first snapshot; and copies of this one."""
    with _locked(folder) as lock:
        _require_own(folder, publisher, lock)
        if (own := publisher.claim_on(folder)) != _claim_in(lock):
            lock.truncate(0)
            lock.write(own)


def belongs_to(folder: Path, publisher: Publisher) -> bool:
    """Whether the folder is there, and can be written without taking it from any other state."""
    if not folder.is_dir():
        return False
    with _locked(folder) as lock:
        return not publisher.rival(folder, _claim_in(lock)) and not _foreign(folder, publisher)


def prune(folder: Path, publisher: Publisher, keep: int) -> None:
    """Delete all but the newest `keep` of the snapshots that this state wrote."""
    with drafting(folder, publisher) as draft:
        for snapshot in islice(_written_by(publisher, _numbered(folder)), keep, None):
            # Moved out of sight first, so that no reader finds half of one.
            snapshot.rename(draft.path / snapshot.name)


def periods_in(*folders: Path) -> list[Path]:
    """Oldest first."""
    found = {path for folder in folders for path in folder.glob(f"{PERIOD_PREFIX}*")}
    return sorted(found, key=lambda path: path.name)


@contextmanager
def _locked(folder: Path) -> Iterator[BinaryIO]:
    with writing_in(folder), (folder / LOCK_FILE).open("a+b", buffering=0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield lock
        finally:
            # Closing alone would leave the lock with any child forked since.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _claim_in(lock: BinaryIO) -> bytes:
    lock.seek(0)
    return lock.read()


def _require_own(folder: Path, publisher: Publisher, lock: BinaryIO) -> None:
    if snapshot := _foreign(folder, publisher):
        raise ExportError(
            f"{snapshot} was not written from this state, and an export folder serves one state; "
            f"export to another folder, or move {folder} away"
        )
    rival = publisher.rival(folder, _claim_in(lock))
    if rival and not publisher.may_replace(rival):
        raise ExportError(
            f"{folder} is the export folder of the state in {rival.state}; export to another "
            "folder or, if this state replaces that one, stop that one and move it away"
        )


def _foreign(folder: Path, publisher: Publisher) -> Path | None:
    """The folder's newest snapshot, if another state wrote it."""
    latest = [folder / name] if (name := _latest_name(folder)) else []
    candidates = latest, _numbered(folder), periods_in(folder / PERIODS)
    for snapshot, manifest in chain.from_iterable(map(_published, candidates)):
        return None if publisher.wrote(manifest) else snapshot
    return None


def _published(paths: list[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """From the last to the first, without the user's folders, copies and links."""
    for path in reversed(paths):
        manifest = read_manifest(path)
        if manifest.get("name") == path.name and not path.is_symlink():
            yield path, manifest


def _written_by(publisher: Publisher, paths: list[Path]) -> Iterator[Path]:
    return (path for path, manifest in _published(paths) if publisher.wrote(manifest))


def _name_of(number: int) -> str:
    return f"{SNAPSHOT_PREFIX}{number:06d}"


def _number_of(name: str) -> int:
    return int(name.removeprefix(SNAPSHOT_PREFIX))


def _numbered(folder: Path) -> list[Path]:
    names = filter(SNAPSHOT_NAME.fullmatch, (entry.name for entry in folder.iterdir()))
    return [folder / name for name in sorted(names, key=_number_of)]


def _latest_name(folder: Path) -> str | None:
    latest = folder / LATEST
    if not os.path.lexists(latest):
        return None
    target = str(latest.readlink()) if latest.is_symlink() else ""
    if not SNAPSHOT_NAME.fullmatch(target):
        raise ExportError(
            f"{latest} is not a link to a snapshot, and will not be replaced; "
            "move it away, or name another folder"
        )
    return target


def _next_number(folder: Path, previous: Path | None) -> int:
    used = [previous.name] if previous else []
    if (latest := _latest_name(folder)) and not read_manifest(folder / latest):
        used.append(latest)  # its number stays used even if the snapshot is deleted or damaged
    numbers = count(max(map(_number_of, used), default=0) + 1)
    return next(each for each in numbers if not os.path.lexists(folder / _name_of(each)))
