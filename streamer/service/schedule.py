"""A daemon's snapshots. The loop stops only to copy the nodes in memory; a thread does the rest."""

import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from streamer.config import seconds
from streamer.engine.streamer import Streamer
from streamer.errors import ExportError
from streamer.snapshots.capture import capture, revision_of
from streamer.snapshots.export import export_lock
from streamer.snapshots.folder import LATEST, prune
from streamer.snapshots.manifest import read_manifest
from streamer.snapshots.writer import Contents, write_snapshot

log = logging.getLogger(__name__)


class SnapshotSchedule:
    """A snapshot that fails is logged and counted; learning goes on."""

    def __init__(self, engine: Streamer, folder: Path) -> None:
        self._engine, self._folder = engine, folder
        self.interval_seconds = seconds(engine.settings.snapshot.every)
        # When `latest` was last written, or found to need no successor.
        self.fresh_at = self._begun_at = time.monotonic()
        self._exporting = export_lock(engine)
        self.failures = 0
        self.drift = 0.0
        self._deadline = math.inf
        self._writer = ThreadPoolExecutor(1, "streamer-snapshot")
        self._writing: Future[None] = self._writer.submit(lambda: None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()

    def begin_if_due(self) -> None:
        # However large the state, snapshots take at most half of the time.
        pause = max(self.interval_seconds, 2 * (self.fresh_at - self._begun_at))
        is_due = self._writing.done() and time.monotonic() - self._begun_at >= pause
        if is_due and self._exporting.acquire(blocking=False):
            self._begin()

    def finish_by(self, deadline: float) -> None:
        """Write a last snapshot, unless that takes past `deadline`, a monotonic time."""
        self._deadline = deadline
        wait([self._writing])
        seconds_left = deadline - time.monotonic()
        if seconds_left > 0 and self._exporting.acquire(timeout=seconds_left):
            self._begin()
            self._writing.result()

    def _begin(self) -> None:
        """With the export lock, which passes to the writing thread if there is work for it."""
        with ExitStack() as lock:
            lock.callback(self._exporting.release)
            self._writing.result()  # an error that is no ExportError is a fault, and ends the run
            self._begun_at = time.monotonic()
            if not self._has_news():
                self.fresh_at = self._begun_at
                return
            try:
                contents = capture(self._engine, self._folder, self._engine.settings.snapshot)
            except ExportError as error:
                self._note_failure(error)
            else:
                self._writing = self._writer.submit(self._write, contents)
                lock.pop_all()

    def _has_news(self) -> bool:
        engine, published = self._engine, read_manifest(self._folder / LATEST).get("revision")
        return bool(engine.ledger.learned) and published != revision_of(
            engine, engine.settings.snapshot
        )

    def _write(self, contents: Contents) -> None:
        try:
            path = write_snapshot(self._folder, contents, check=self._require_time)
            self.fresh_at = time.monotonic()
            if drift := read_manifest(path).get("drift"):
                self.drift = drift["mean_cosine_distance"]
            log.info("Wrote %s", path)
            prune(self._folder, contents.publisher, self._engine.settings.snapshot.keep)
        except ExportError as error:
            self._note_failure(error)
        finally:
            self._exporting.release()

    def _note_failure(self, error: ExportError) -> None:
        self.failures += 1
        log.error("%s", error)

    def _require_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise ExportError("No time was left for a last snapshot; run `streamer export`")
