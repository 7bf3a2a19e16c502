"""Deleted and replaced values stay in RocksDB's files until those are rewritten."""

import shutil
import threading
import time
from pathlib import Path

from rocksdict import BottommostLevelCompaction, CompactOptions, Rdict

# A file that has been replaced is deleted once the last reader lets go of it.
READERS_SECONDS = 60.0
POLL_SECONDS = 0.01
_ABANDONED = "it was closed before the end"


class Rewriter:
    def __init__(self, database: Rdict, folder: Path) -> None:
        self._database, self._folder = database, folder
        self._is_abandoned = threading.Event()

    def rewrite(self) -> None:
        """On return, no table that was there before is left. Other threads may read and commit."""
        old = self._live_tables()
        needed, free = sum(old.values()), shutil.disk_usage(self._folder).free
        if free < needed:
            # RocksDB would refuse all further commits once it had filled the disk.
            raise OSError(f"No space left for a new copy: {needed:,} bytes needed, {free:,} free")
        options = CompactOptions()
        options.set_bottommost_level_compaction(BottommostLevelCompaction.force())
        self._database.compact_range(None, None, options)
        # That call reports no failure, so only the files can tell.
        if self._is_abandoned.is_set():
            raise OSError(_ABANDONED)
        if left := old.keys() & self._live_tables():
            self._database.flush()  # raises the error that RocksDB has kept, such as damage
            raise OSError(f"{min(left)} was not rewritten; {self._folder / 'LOG'} says why")
        self._wait_for_deletions()

    def abandon(self) -> None:
        """Makes `rewrite` fail soon. Nothing can be committed after this."""
        self._is_abandoned.set()
        self._database.cancel_all_background(False)

    def _wait_for_deletions(self) -> None:
        """A table that is not live has been replaced, or else is new and will be live soon."""
        left, deadline = self._tables_on_disk(), time.monotonic() + READERS_SECONDS
        while left := (left & self._tables_on_disk()) - self._live_tables().keys():
            if self._is_abandoned.wait(POLL_SECONDS):
                raise OSError(_ABANDONED)
            if time.monotonic() > deadline:
                raise OSError(f"{min(left)} has been replaced, but is still there")

    def _live_tables(self) -> dict[str, int]:
        return {each["name"].lstrip("/"): each["size"] for each in self._database.live_files()}

    def _tables_on_disk(self) -> set[str]:
        return {path.name for path in self._folder.glob("*.sst")}
