"""When RocksDB may merge commits, and when a commit waits for that."""

import time
from contextlib import suppress

from rocksdict import Rdict

from streamer.store.options import SORTED_RUNS_BEFORE_COMPACTION

# A merge can rewrite the whole state, so none starts until the unmerged commits reach one of these:
# a number, a size, or a multiple of what is merged already.
MIN_MERGED_COMMITS, MIN_MERGED_BYTES, MIN_MERGED_RATIO = 64, 2**29, 3
# A commit waits while this many earlier ones are still unmerged. Small commits may pile up
# higher, so that a live stream does not wait for a large merge.
MAX_UNMERGED_COMMITS, MAX_UNMERGED_LARGE_COMMITS = 100, 12
LARGE_COMMIT_BYTES = 2**25
POLL_SECONDS = 0.005


class Compaction:
    """For a database that was opened with automatic compaction off."""

    def __init__(self, database: Rdict) -> None:
        self._database = database
        self._is_on, self._max_unmerged = False, MAX_UNMERGED_COMMITS

    def review(self, commit_bytes: int = 0) -> None:
        """At the start, and after each commit."""
        is_large = commit_bytes > LARGE_COMMIT_BYTES
        self._max_unmerged = MAX_UNMERGED_LARGE_COMMITS if is_large else MAX_UNMERGED_COMMITS
        is_worthwhile = self._is_worthwhile()
        if is_worthwhile != self._is_on:
            # On a full disk, RocksDB cannot note the option. The commit is in all the same.
            with suppress(Exception):
                is_off = str(not is_worthwhile).lower()
                self._database.set_options({"disable_auto_compactions": is_off})
                self._is_on = is_worthwhile

    def wait(self) -> None:
        while (
            self._is_on
            and self._unmerged_commits() >= self._max_unmerged
            # After an error no compaction will come; ingesting then reports the cause.
            and not self._database.property_int_value("rocksdb.background-errors")
        ):
            time.sleep(POLL_SECONDS)

    def _is_worthwhile(self) -> bool:
        tables = self._database.live_files()
        if len(tables) < SORTED_RUNS_BEFORE_COMPACTION:
            return False
        last_level = max(table["level"] for table in tables)
        merged = sum(table["size"] for table in tables if table["level"] == last_level > 0)
        unmerged = sum(table["size"] for table in tables) - merged
        enough_bytes = min(MIN_MERGED_BYTES, MIN_MERGED_RATIO * merged)
        return unmerged > enough_bytes or self._unmerged_commits() >= MIN_MERGED_COMMITS

    def _unmerged_commits(self) -> int:
        return int(self._database.property_value("rocksdb.num-files-at-level0") or 0)
