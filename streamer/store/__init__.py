"""Durable tables of rows, changed by atomic commits. It knows nothing of what the rows mean."""

from streamer.store.disk import sync_to_disk
from streamer.store.folder import FORMAT_VERSION, StateInUseError
from streamer.store.identity import Identity
from streamer.store.store import Store

__all__ = ["FORMAT_VERSION", "Identity", "StateInUseError", "Store", "sync_to_disk"]
