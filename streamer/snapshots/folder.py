"""The export folder: numbering snapshots, and publishing one in a single step.

    snapshot-000001/    whole, and never changed again
    latest              a relative link to the newest, so the folder can be moved or mounted
    periods/until=DATE/ the snapshots by event time, which have names in place of numbers
    .streamer-*         a lock, and work in progress

Any other entry belongs to the user and is left alone.
"""

import fcntl
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamer.errors import ExportError
from streamer.store import sync_to_disk

LATEST = "latest"
SNAPSHOT_NAME = re.compile(r"snapshot-([0-9]{6,})")
PERIODS = "periods"
PERIOD_PREFIX = "until="
LOCK_FILE = ".streamer-lock"
DRAFT_FOLDER = ".streamer-draft"
DRAFT_LINK = ".streamer-latest"


class Draft:
    """The next snapshot of `folder`. Files go into `path`, where no reader looks."""

    def __init__(self, folder: Path, until: str | None, earlier_in: Path | None) -> None:
        self.path = folder / DRAFT_FOLDER
        self._folder, self._link = folder, folder / DRAFT_LINK
        self.number: int | None = None
        if until is None:
            self.number = _last_number(folder) + 1
            self.name, earlier = f"snapshot-{self.number:06d}", _numbered(folder)
        else:
            self.name = PERIOD_PREFIX + until
            earlier = [
                each for each in periods_in(folder, earlier_in or folder) if each.name < self.name
            ]
        self.previous = earlier[-1] if earlier else None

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
    folder: Path, until: str | None = None, earlier_in: Path | None = None
) -> Iterator[Draft]:
    """An empty draft of the next numbered snapshot, or of a period. Writers take turns."""
    with writing_in(folder), (folder / LOCK_FILE).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        draft = Draft(folder, until, earlier_in)
        try:
            draft.begin()
            yield draft
        finally:
            draft.discard()
            # Closing alone would leave the lock with any child forked since.
            fcntl.flock(lock, fcntl.LOCK_UN)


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


def check_writable(folder: Path) -> None:
    """Make `folder` if need be, and raise ExportError now if a snapshot could not go there."""
    with drafting(folder):
        pass


def prune(folder: Path, keep: int) -> None:
    """Delete all but the newest `keep` snapshots."""
    with drafting(folder) as draft:
        for snapshot in _numbered(folder)[:-keep]:
            # Moved out of sight first, so that no reader finds half of one.
            snapshot.rename(draft.path / snapshot.name)


def periods_in(*folders: Path) -> list[Path]:
    """Oldest first."""
    found = {path for folder in folders for path in folder.glob(f"{PERIOD_PREFIX}*")}
    return sorted(found, key=lambda path: path.name)


def _numbered(folder: Path) -> list[Path]:
    matches = filter(None, (SNAPSHOT_NAME.fullmatch(entry.name) for entry in folder.iterdir()))
    return [folder / match[0] for match in sorted(matches, key=lambda match: int(match[1]))]


def _last_number(folder: Path) -> int:
    names = [entry.name for entry in folder.iterdir()]
    if LATEST in names:
        latest = folder / LATEST
        target = str(latest.readlink()) if latest.is_symlink() else ""
        if not SNAPSHOT_NAME.fullmatch(target):
            raise ExportError(
                f"{latest} is not a link to a snapshot, and will not be replaced; "
                "move it away, or name another folder"
            )
        names.append(target)  # its number stays used even if the snapshot was deleted
    matches = filter(None, map(SNAPSHOT_NAME.fullmatch, names))
    return max((int(match[1]) for match in matches), default=0)
