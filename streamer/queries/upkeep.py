"""Keeps summaries of a large graph fresh, on a thread of their own."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from streamer.errors import StateError
from streamer.queries.view import Read, View

log = logging.getLogger(__name__)


LEAST_PAUSE_SECONDS = 1.0
# Building takes at most a tenth of one core.
PAUSE_PER_CPU_SECOND = 9
UNUSED_SECONDS = 900
# A summary is not used once the state has learned this many times as much.
MOST_PROGRESS = 1.25
STOP_SECONDS = 10


@dataclass
class _Entry[Summary]:
    summary: Summary | None = None
    progress: int = -1
    used_at: float = 0.0
    due_at: float = 0.0


class Upkeep[Key: Hashable, Summary]:
    """A summary is kept only while queries ask for it. `build` must read in small parts."""

    def __init__(self, read: Read, build: Callable[[Read, Key], Summary]) -> None:
        self._read, self._build = read, build
        self._entries: dict[Key, _Entry[Summary]] = {}
        self._stopped, self._woken = threading.Event(), threading.Event()
        self._thread = threading.Thread(None, self._work, "streamer-upkeep", daemon=True)

    def get(self, view: View, key: Key) -> Summary | None:
        """None if there is no fresh one yet, and the caller must do without."""
        entry = self._entries.setdefault(key, _Entry(used_at=time.monotonic()))
        entry.used_at = time.monotonic()
        if not entry.due_at:
            self._woken.set()
        if self._thread.ident is None:
            self._thread.start()
        return entry.summary if view.progress <= MOST_PROGRESS * entry.progress else None

    def offer(self, view: View, key: Key, summary: Summary) -> None:
        """One that a caller of `get` had to build, so that the next caller need not."""
        entry = self._entries.setdefault(key, _Entry(used_at=time.monotonic()))
        entry.summary, entry.progress = summary, view.progress

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        # A finaliser runs on any thread, even one that a build is waiting for.
        if self._thread.is_alive() and threading.current_thread() is not self._thread:
            self._thread.join(STOP_SECONDS)

    def _work(self) -> None:
        while not self._stopped.is_set():
            try:
                self._refresh_those_due()
                self._woken.wait(LEAST_PAUSE_SECONDS)
                self._woken.clear()
            except Exception:
                if self._has_engine_closed():
                    return
                log.exception("Queries will scan every node, because an index cannot be built")
                self._entries.clear()
                self._stopped.wait(UNUSED_SECONDS)

    def _has_engine_closed(self) -> bool:
        """A damaged row raises the same error, but only in a read that reaches it."""
        try:
            self._read(lambda _: None)
        except StateError:
            return True
        return False

    def _refresh_those_due(self) -> None:
        for key, entry in list(self._entries.items()):
            started, cpu_seconds = time.monotonic(), time.thread_time()
            if started - entry.used_at > UNUSED_SECONDS:
                del self._entries[key]
            elif started >= entry.due_at:
                progress = self._read(lambda view: view.progress)
                if progress != entry.progress:
                    entry.summary, entry.progress = self._build(self._read, key), progress
                pause = PAUSE_PER_CPU_SECOND * (time.thread_time() - cpu_seconds)
                entry.due_at = time.monotonic() + pause * len(self._entries)
