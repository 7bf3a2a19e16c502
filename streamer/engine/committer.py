"""When a commit is due, and whether learning waits for it."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamer.config import seconds
from streamer.engine import checkpoint
from streamer.engine.admission import Admission
from streamer.engine.checkpoint import Changes
from streamer.engine.gate import Gate
from streamer.engine.learner import Learner
from streamer.engine.ledger import Ledger
from streamer.kernels import Array
from streamer.packed import NO_KEYS
from streamer.sources.times import TimeBase
from streamer.store.store import Store

Positions = Mapping[str, Any]
# Nodes that leave memory can make a commit rewrite all others, whose copy might not fit.
MOST_NODES_COPIED = 2**16


class Committer:
    """Used under the engine's lock. With no store, there is never anything to commit."""

    def __init__(
        self,
        store: Store | None,
        learner: Learner,
        ledger: Ledger,
        times: TimeBase,
        admission: Admission,
        gate: Gate,
    ) -> None:
        self._store, self._learner, self._ledger, self._times = store, learner, ledger, times
        self._admission, self._gate = admission, gate
        self.interval_seconds = seconds(learner.settings.commit.every)
        self.has_changes = False
        self.uncommitted_events = 0
        # Gets the source positions once they are durable, on the thread that wrote them.
        self.on_commit: Callable[[Positions], None] = lambda positions: None
        # By name, what gives a further blob for each commit. One that raises stops the commit.
        self.riders: dict[str, Callable[[], bytes]] = {}
        # Tables that the next commit holds whole, so it deletes their other rows.
        self.replaced_tables: set[str] = set()
        self._is_held = False
        self._postponed_until = 0.0
        self._durable_as_of = time.monotonic()
        self._background = ThreadPoolExecutor(1, "streamer-commit")
        self._writing: Future[None] | None = None

    @property
    def store(self) -> Store | None:
        return self._store

    def progress(self) -> tuple[int, bool]:
        """What can change vectors and leave the status as it is: rehearsal, and waiting records."""
        return self._learner.credit.walks, self._learner.has_open_work

    def age_seconds(self) -> float:
        """Since the last moment up to which everything is durable."""
        return time.monotonic() - self._durable_as_of

    def is_due(self, *, at_once: bool = False) -> bool:
        at_once |= bool(self._store) and self._learner.housekeeping.wants_commit
        is_old = self.age_seconds() >= self.interval_seconds
        is_postponed = time.monotonic() < self._postponed_until
        return not self._is_held and (at_once or (is_old and not is_postponed))

    def postpone(self, duration_seconds: float) -> None:
        """For that long, time alone makes no commit due. Replaces an earlier postponement."""
        self._postponed_until = time.monotonic() + duration_seconds

    @contextmanager
    def held(self) -> Iterator[None]:
        """No commit falls due within this block."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def stored(self, rider: str) -> bytes | None:
        """What a rider last gave, in this run or an earlier one."""
        self._finish_writing()
        return self._store.blob(rider) if self._store else None

    def commit(self, status: Callable[[], dict[str, Any]]) -> None:
        """Stream the changes into the store. If that fails, a retry has them all."""
        self._finish_writing()
        if self._store and self.has_changes:
            self._write(self._store, self._changes(status()), self._ledger.positions)
            self._mark_stored()
            self._mark_written()
        self.has_changes, self.uncommitted_events = False, 0
        self._durable_as_of = time.monotonic()

    def commit_in_background(self, status: Callable[[], dict[str, Any]]) -> None:
        """Copy the changes for a thread to write, unless it is still writing the last ones."""
        if not (self._store and self.has_changes) or (self._writing and not self._writing.done()):
            return
        if self._learner.residence.paging.nodes_to_rewrite() > MOST_NODES_COPIED:
            self.commit(status)
            return
        self._finish_writing()
        changes = self._changes(status())
        copy = changes._replace(tables={name: list(runs) for name, runs in changes.tables.items()})
        self._mark_stored()
        self.has_changes, self.uncommitted_events = False, 0
        store, positions, copied_at = self._store, dict(self._ledger.positions), time.monotonic()

        def write() -> None:
            self._write(store, copy, positions)
            self._mark_written()
            self._durable_as_of = copied_at

        self._writing = self._background.submit(write)

    def stop(self) -> None:
        self._background.shutdown()

    def _changes(self, status: dict[str, Any]) -> Changes:
        further = {name: blob() for name, blob in self.riders.items()}
        with self._gate.held():
            changes = checkpoint.changes(
                self._learner, self._ledger, self._times, self._admission, status
            )
        tables = {name: self._gate.stepping(runs) for name, runs in changes.tables.items()}
        deleted = {**changes.deleted, **{name: self._keys(name) for name in self.replaced_tables}}
        return changes._replace(tables=tables, blobs={**changes.blobs, **further}, deleted=deleted)

    def _keys(self, table: str) -> Array:
        runs = self._store.rows(table) if self._store else ()
        return np.concatenate([NO_KEYS, *(run.keys for run in runs)])

    def _mark_stored(self) -> None:
        self.replaced_tables.clear()
        with self._gate.held():
            checkpoint.mark_stored(self._learner, self._admission)

    def _mark_written(self) -> None:
        with self._gate.held():
            checkpoint.mark_written(self._learner, self._admission)

    def _finish_writing(self) -> None:
        # A failed copy took its changes with it, so its error stops every later commit too.
        if self._writing:
            self._writing.result()
            self._writing = None

    def _write(self, store: Store, changes: Changes, positions: Positions) -> None:
        with self._learner.timings.of("commit"):
            store.commit(*changes)
        self.on_commit(positions)
