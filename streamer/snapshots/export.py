"""One snapshot of an engine, now."""

import logging
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from streamer.config import resolve
from streamer.engine.streamer import Streamer
from streamer.errors import ExportError
from streamer.snapshots.capture import capture, publisher_of
from streamer.snapshots.folder import belongs_to
from streamer.snapshots.writer import write_snapshot

log = logging.getLogger(__name__)

_LOCKS: WeakKeyDictionary[Streamer, threading.Lock] = WeakKeyDictionary()


def export_lock(engine: Streamer) -> threading.Lock:
    """Held from a capture until it is published, and taken before the engine's lock.

    Otherwise a capture from before an erasure could become `latest` after the one that follows it.
    """
    return _LOCKS.setdefault(engine, threading.Lock())


def export(engine: Streamer, folder: Path, choices: Mapping[str, Any] | None = None) -> Path:
    """`choices` replace `snapshot.*` settings. Learning waits only for the nodes in memory."""
    own = {"snapshot": msgspec.to_builtins(engine.settings.snapshot)}
    settings = resolve({"snapshot": choices or {}}, own).snapshot
    with export_lock(engine):
        return write_snapshot(folder, capture(engine, folder, settings))


def erase_and_export(
    engine: Streamer, type: str, ids: str | int | Iterable[str | int]
) -> tuple[Any, str | None]:
    """Returns what the engine's `erase` does, and the snapshot's path if one was written.

    One is written even if no node was found, so that a repeat finishes a call that was cut short.
    """
    found = Streamer.erase(engine, type, ids)
    store = engine.commits.store
    if not (store and store.identity.export and engine.ledger.learned):
        return found, None
    folder = Path(store.identity.export)
    try:
        if belongs_to(folder, publisher_of(engine)):
            return found, str(export(engine, folder))
    except ExportError as error:
        raise ExportError(
            f"the erasure is done in the state, but not in its latest snapshot: {error}; "
            "then erase again"
        ) from error
    log.warning("No snapshot follows the erasure: %s is gone, or is another state's now", folder)
    return found, None
