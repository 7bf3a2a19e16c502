"""Making files survive a power cut."""

import os
from pathlib import Path


def sync_to_disk(*paths: Path) -> None:
    """Flush these files and folders, in order. A new name is durable once its folder is."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
