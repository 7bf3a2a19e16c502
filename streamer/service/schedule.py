"""A daemon's snapshots. The loop stops only to copy the rows; a thread writes them."""

import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Self

import pyarrow as pa

from streamer.config import seconds
from streamer.engine.streamer import Streamer
from streamer.errors import ExportError
from streamer.snapshots.export import Capture, capture
from streamer.snapshots.folder import prune
from streamer.snapshots.writer import write_snapshot

log = logging.getLogger(__name__)


class SnapshotSchedule:
    """A snapshot that fails is logged and counted; learning goes on."""

    def __init__(self, engine: Streamer, folder: Path) -> None:
        self._engine, self._folder = engine, folder
        self.interval_seconds = seconds(engine.settings.snapshot.every)
        self.written_at = self._begun_at = time.monotonic()
        self.failures = 0
        self._deadline = math.inf
        self._writer = ThreadPoolExecutor(1, "streamer-snapshot")
        self._writing: Future[None] = self._writer.submit(lambda: None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()

    def begin_if_due(self) -> None:
        if self._writing.done() and time.monotonic() - self._begun_at >= self.interval_seconds:
            self._begin()

    def finish_by(self, deadline: float) -> None:
        """Write a last snapshot, unless that takes past `deadline`, a monotonic time."""
        self._deadline = deadline
        wait([self._writing])
        if time.monotonic() < deadline:
            self._begin()
            self._writing.result()

    def _begin(self) -> None:
        self._writing.result()  # an error that is no ExportError is a fault, and ends the run
        self._begun_at = time.monotonic()
        if self._engine.vitals.nodes():  # a new state must not replace `latest` with nothing
            self._writing = self._writer.submit(self._write, capture(self._engine))

    def _write(self, rows: Capture) -> None:
        try:
            path = write_snapshot(self._folder, rows.schema, self._in_time(rows), rows.description)
            self.written_at = time.monotonic()
            log.info("Wrote %s", path)
            prune(self._folder, self._engine.settings.snapshot.keep)
        except ExportError as error:
            self.failures += 1
            log.error("%s", error)

    def _in_time(self, rows: Capture) -> Iterator[pa.RecordBatch]:
        for batch in rows.drain():
            if time.monotonic() > self._deadline:
                raise ExportError("No time was left for a last snapshot; run `streamer export`")
            yield batch
