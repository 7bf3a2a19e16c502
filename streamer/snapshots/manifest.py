"""The file that describes a snapshot, with the checksums of the others."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from streamer.store.disk import fingerprint

FORMAT_NAME = "streamer-snapshot"
FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"


def write_manifest(snapshot: Path, description: Mapping[str, Any]) -> None:
    manifest = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).replace(microsecond=0),
        "files": {path.name: fingerprint(path) for path in sorted(snapshot.iterdir())},
        **description,
    }
    text = msgspec.json.format(msgspec.json.encode(manifest))
    (snapshot / MANIFEST_FILE).write_bytes(text + b"\n")


def read_manifest(snapshot: Path) -> dict[str, Any]:
    """Empty if there is no readable one of this format."""
    try:
        manifest = msgspec.json.decode((snapshot / MANIFEST_FILE).read_bytes(), type=dict[str, Any])
    except (OSError, msgspec.DecodeError):
        return {}
    return manifest if manifest.get("format_version") == FORMAT_VERSION else {}


def is_intact(snapshot: Path, *names: str) -> bool:
    """Whether these files are as the manifest describes them."""
    files = read_manifest(snapshot).get("files", {})
    try:
        return all(files.get(name) == fingerprint(snapshot / name) for name in names)
    except OSError:
        return False
