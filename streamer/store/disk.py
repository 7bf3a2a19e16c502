"""Making files survive a power cut, and telling whether they did."""

import hashlib
import os
from pathlib import Path
from typing import TypedDict

from streamer.store.privacy import FILE_MODE

DRAFT_SUFFIX = ".new"


class Fingerprint(TypedDict):
    bytes: int
    sha256: str


def sync_to_disk(*paths: Path) -> None:
    """Flush these files and folders, in order. A new name is durable once its folder is."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_file(path: Path, data: bytes) -> None:
    """In one step, durably and privately."""
    draft = path.with_name(path.name + DRAFT_SUFFIX)
    try:
        draft.touch(FILE_MODE)
        draft.write_bytes(data)
        sync_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_to_disk(path.parent)


def fingerprint(path: Path) -> Fingerprint:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    return {"bytes": path.stat().st_size, "sha256": digest.hexdigest()}
