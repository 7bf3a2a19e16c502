"""Deleted and replaced values stay in RocksDB's files until those are rewritten."""

import shutil
import threading
import time
from pathlib import Path

from rocksdict import BottommostLevelCompaction, CompactOptions, Rdict

# A file that has been replaced is deleted once the last reader lets go of it.
READERS_SECONDS = 60.0
POLL_SECONDS = 0.01


class Rewriter:
    def __init__(self, database: Rdict, folder: Path) -> None:
        self._database, self._folder = database, folder
        self._is_abandoned = threading.Event()

    def rewrite(self) -> None:
        """On return, no table that was there before is left. Other threads may read and commit."""
        needed = sum(each["size"] for each in self._database.live_files())
        if (free := shutil.disk_usage(self._folder).free) < needed:
            # RocksDB would refuse all further commits once it had filled the disk.
            raise OSError(f"No space left for a new copy: {needed:,} bytes needed, {free:,} free")
        # A merge may be halfway through a table that it will add later; that one is on disk too.
        old = self._tables()
        options = CompactOptions()
        options.set_bottommost_level_compaction(BottommostLevelCompaction.force())
        self._database.compact_range(None, None, options)
        # That call reports no failure, so only the files can tell.
        is_done = old.isdisjoint(each["name"].lstrip("/") for each in self._database.live_files())
        deadline = time.monotonic() + (READERS_SECONDS if is_done else 0)
        while left := old & self._tables():
            if self._is_abandoned.wait(POLL_SECONDS):
                raise OSError("it was closed before the end")
            if time.monotonic() > deadline:
                raise OSError(f"{min(left)} is still there; {self._folder / 'LOG'} may say why")

    def abandon(self) -> None:
        """Makes `rewrite` fail soon. Nothing can be committed after this."""
        self._is_abandoned.set()
        self._database.cancel_all_background(False)

    def _tables(self) -> set[str]:
        return {path.name for path in self._folder.glob("*.sst")}
