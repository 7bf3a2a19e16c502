"""States and backups hold ids and rejected records, so only their owner may read them."""

import logging
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

FOLDER_MODE, FILE_MODE = 0o700, 0o600
GROUP_AND_OTHERS = 0o077


def make_folder_private(folder: Path) -> None:
    """Only its owner can. A volume's root is often root's, and that must not stop a run."""
    try:
        _restrict(folder, folder.stat())
    except PermissionError as error:
        log.warning(
            "%s stays open to other users (%s); have its owner give it to this user",
            folder,
            error.strerror,
        )


def make_private(folder: Path, paths: Iterable[Path]) -> None:
    """For what streamer has put in `folder`.

    RocksDB creates files by the umask, which belongs to the whole process and to its exports too.
    Until this is called, the folder's own mode guards them.
    """
    owner = folder.stat()
    for path in paths:
        # Compaction deletes files at any moment, and some file systems have no modes.
        with suppress(FileNotFoundError, PermissionError):
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                continue
            _restrict(path, status)
            # Otherwise one command run as root would lock the state's owner out.
            if status.st_uid == os.geteuid() == 0 != owner.st_uid:
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _restrict(path: Path, status: os.stat_result) -> None:
    if status.st_mode & GROUP_AND_OTHERS:
        path.chmod(stat.S_IMODE(status.st_mode) & ~GROUP_AND_OTHERS)
