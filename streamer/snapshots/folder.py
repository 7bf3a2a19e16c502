"""The export folder: numbering snapshots, and publishing one in a single step.

    snapshot-000001/    whole, and never changed again
    latest              a relative link to the newest, so the folder can be moved or mounted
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
LOCK_FILE = ".streamer-lock"
DRAFT_FOLDER = ".streamer-draft"
DRAFT_LINK = ".streamer-latest"


class Draft:
    """The next snapshot of `folder`. Files go into `path`, where no reader looks."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / DRAFT_FOLDER
        self.number = _last_number(folder) + 1
        self._folder = folder
        self._name = f"snapshot-{self.number:06d}"
        self._link = folder / DRAFT_LINK

    def begin(self) -> None:
        self.discard()
        self.path.mkdir()
        # Made first, so that a file system with no links fails before anything is written.
        self._link.symlink_to(self._name, target_is_directory=True)

    def publish(self) -> Path:
        snapshot = self._folder / self._name
        sync_to_disk(*self.path.iterdir(), self.path)
        self.path.rename(snapshot)
        sync_to_disk(self._folder)  # the link must never outlive its target in a power cut
        self._link.replace(self._folder / LATEST)
        sync_to_disk(self._folder)
        return snapshot

    def discard(self) -> None:
        """Remove what is unpublished, be it ours or that of a writer that was killed."""
        self._link.unlink(missing_ok=True)
        if self.path.exists():
            shutil.rmtree(self.path)


@contextmanager
def drafting(folder: Path) -> Iterator[Draft]:
    """An empty draft in `folder`, which is made if need be. Writers take turns."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / LOCK_FILE).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            draft = Draft(folder)
            try:
                draft.begin()
                yield draft
            finally:
                draft.discard()
                # Closing alone would leave the lock with any child forked since.
                fcntl.flock(lock, fcntl.LOCK_UN)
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
        matches = filter(None, (SNAPSHOT_NAME.fullmatch(entry.name) for entry in folder.iterdir()))
        for match in sorted(matches, key=lambda match: int(match[1]))[:-keep]:
            # Moved out of sight first, so that no reader finds half of one.
            (folder / match[0]).rename(draft.path / match[0])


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
