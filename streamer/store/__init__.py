"""Durable tables of rows, changed by atomic commits. It knows nothing of what the rows mean."""

from streamer.store.folder import FORMAT_VERSION, StateInUseError
from streamer.store.store import Store

__all__ = ["FORMAT_VERSION", "StateInUseError", "Store"]
