"""When the store's files are rewritten, to take the bytes of erased nodes out of them."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

from streamer.config.sections import ErasureSettings, seconds
from streamer.engine.ledger import Ledger
from streamer.store.store import Store

log = logging.getLogger(__name__)

RETRY_SECONDS = 60.0


class Purger:
    """Used under the engine's lock. A purge rewrites the whole state, so erasures share one.

    `ledger.unpurged_since` is committed with the erasure, so a purge that is owed outlasts a kill.
    """

    def __init__(self, store: Store | None, ledger: Ledger, settings: ErasureSettings) -> None:
        self._store = store if store and not store.is_read_only else None
        self._ledger, self.delay_seconds = ledger, seconds(settings.purge_after)
        # Of the oldest erasure that no purge under way will cover.
        self._waiting_since = ledger.unpurged_since if self._store else None
        self.holds_up_closing = True
        self._retry_at = 0.0
        self._background = ThreadPoolExecutor(1, "streamer-purge")
        self._latest: Future[None] | None = None

    def age_seconds(self) -> float:
        """Of the oldest erasure that is not purged; 0 with none. Any thread may ask."""
        since = self._ledger.unpurged_since
        return 0.0 if since is None else max(0.0, time.time() - since)

    def note_erasure(self) -> None:
        if self._store and self._waiting_since is None:
            self._waiting_since = time.time()
            self._ledger.unpurged_since = self._ledger.unpurged_since or self._waiting_since

    def is_due(self) -> bool:
        """Whether a purge should begin, or has ended and waits for `conclude`."""
        if self._latest:
            return self._latest.done()
        if self._waiting_since is None or time.monotonic() < self._retry_at:
            return False
        # A clock that was set back must not put the purge off.
        return not 0 <= time.time() - self._waiting_since < self.delay_seconds

    def begin(self) -> Future[None] | None:
        """Only just after a commit. Returns the purge that covers every erasure so far, if any."""
        if self._store and self._waiting_since is not None:
            self._waiting_since = None
            self._latest = self._background.submit(self._store.purge)
        return self._latest

    def conclude(self) -> bool:
        """Books a purge that has ended. Returns whether that changed the ledger."""
        if not (self._latest and self._latest.done()):
            return False
        error, self._latest = self._latest.exception(), None
        if error:
            log.error("Erased nodes are still in the state's files: %s", error)
            self._waiting_since = self._ledger.unpurged_since
            self._retry_at = time.monotonic() + RETRY_SECONDS
        else:
            self._ledger.unpurged_since = self._waiting_since
        return not error

    def stop(self) -> None:
        """After the last commit. A purge under way is abandoned, and stays owed."""
        if self._store and self._latest:
            self._store.abandon_purge()
        self._background.shutdown()
