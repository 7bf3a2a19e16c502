"""Snapshots of an engine: streamed from it, or copied first so that it can go on learning."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamer.engine.streamer import Streamer
from streamer.snapshots.writer import write_snapshot


@dataclass(frozen=True)
class Capture:
    """A copy of everything in a snapshot, from one moment."""

    schema: pa.Schema
    batches: deque[pa.RecordBatch]
    description: dict[str, Any]

    def drain(self) -> Iterator[pa.RecordBatch]:
        """The batches, each of which is freed once it has been used."""
        while self.batches:
            yield self.batches.popleft()


def capture(engine: Streamer) -> Capture:
    with engine.paused(), engine.timings.of("snapshot"):
        batches = deque(engine.embedding_batches())
        return Capture(engine.embedding_schema(), batches, _description(engine))


def export(engine: Streamer, folder: Path) -> Path:
    """Write a snapshot in little memory. Learning waits until it is done."""
    with engine.paused():
        schema, description = engine.embedding_schema(), _description(engine)
        return write_snapshot(folder, schema, engine.embedding_batches(), description)


def export_copy(engine: Streamer, folder: Path) -> Path:
    """Write a snapshot. Learning waits only while the rows are copied."""
    rows = capture(engine)
    return write_snapshot(folder, rows.schema, rows.drain(), rows.description)


def _description(engine: Streamer) -> dict[str, Any]:
    model = engine.settings.model
    return {
        "streamer_version": version("streamer"),
        "dim": model.dim,
        "metric": "cosine",
        "model": {"preset": model.preset, "encoder": model.encoder},
        **engine.status(),
    }
