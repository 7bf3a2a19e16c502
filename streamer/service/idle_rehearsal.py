"""Rehearsal in the pauses of a live stream, spaced so that its commits do not wear out the disk.

A few hundred steps change every vector, so a commit after any rehearsal is about as large as one
after all of it. Rehearsal therefore runs in rounds. A round lasts from one commit to the next, and

    wait before the next round = min(that commit's bytes / BYTES_PER_SECOND, MAX_WAIT_SECONDS)
"""

import time

from streamer.engine.streamer import Streamer

BYTES_PER_SECOND = 250_000
MAX_WAIT_SECONDS = 600.0
# While no record comes, a kill would lose only steps, and those are taken again. So the commit
# waits for the end of the rehearsal, but not so long that the alert on stale commits fires.
MAX_ROUND_SECONDS = 300.0


class IdleRehearsal:
    def __init__(self, engine: Streamer) -> None:
        self._engine = engine
        self.is_uncommitted = False  # a round is under way
        self._bytes_before = 0
        self._next_round_at = 0.0

    def step(self) -> bool:
        """Train on the open batch, and rehearse a step if it may. Returns whether to go on."""
        engine = self._engine
        if not next(engine.rehearsing(), 0):
            return False
        if not self.is_uncommitted:
            if time.monotonic() < self._next_round_at:
                return False
            engine.commit()
            engine.commits.postpone(MAX_ROUND_SECONDS)
            self.is_uncommitted, self._bytes_before = True, self._committed_bytes()
        if not (has_more := engine.rehearse_one_step()):
            self.interrupt()
        return has_more

    def interrupt(self) -> None:
        """Records have come, so `commit.every` holds again."""
        self._engine.commits.postpone(0)

    def note_commits(self) -> None:
        """At each turn of the loop. Any commit ends the round, whoever asked for it."""
        if self.is_uncommitted and (size := self._committed_bytes() - self._bytes_before):
            self.is_uncommitted = False
            self._next_round_at = time.monotonic() + min(size / BYTES_PER_SECOND, MAX_WAIT_SECONDS)
            self.interrupt()

    def _committed_bytes(self) -> int:
        store = self._engine.commits.store
        return store.committed_bytes if store else 0
