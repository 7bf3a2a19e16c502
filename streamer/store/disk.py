"""Making files survive a power cut, and telling whether they did."""

import hashlib
import os
from pathlib import Path
from typing import TypedDict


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


def fingerprint(path: Path) -> Fingerprint:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    return {"bytes": path.stat().st_size, "sha256": digest.hexdigest()}
