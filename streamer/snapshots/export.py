"""One snapshot of an engine, now."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from streamer.config import resolve
from streamer.engine.streamer import Streamer
from streamer.snapshots.capture import capture
from streamer.snapshots.writer import write_snapshot


def export(engine: Streamer, folder: Path, choices: Mapping[str, Any] | None = None) -> Path:
    """`choices` replace `snapshot.*` settings. Learning waits only for the nodes in memory."""
    own = {"snapshot": msgspec.to_builtins(engine.settings.snapshot)}
    settings = resolve({"snapshot": choices or {}}, own).snapshot
    return write_snapshot(folder, capture(engine, folder, settings))
