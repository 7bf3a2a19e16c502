"""Numbered snapshots of the embeddings, each of which appears whole or not at all."""

from streamer.snapshots.folder import check_writable
from streamer.snapshots.writer import FORMAT_VERSION, write_snapshot

__all__ = ["FORMAT_VERSION", "check_writable", "write_snapshot"]
