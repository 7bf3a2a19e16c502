"""A snapshot of a running engine."""

from importlib.metadata import version
from pathlib import Path

from streamer.engine.streamer import Streamer
from streamer.snapshots.writer import write_snapshot


def export(engine: Streamer, folder: Path) -> Path:
    """Commit first, so that a snapshot never holds what a crash could take back."""
    engine.commit()
    model = engine.settings.model
    description = {
        "streamer_version": version("streamer"),
        "dim": model.dim,
        "metric": "cosine",
        "model": {"preset": model.preset, "encoder": model.encoder},
        **engine.status(),
    }
    return write_snapshot(
        folder, engine.embedding_schema(), engine.embedding_batches(), description
    )
