"""Node embeddings that stay fresh on a stream of timestamped, typed edges."""

from typing import TYPE_CHECKING, Any

from streamer.errors import (
    DeviceMemoryError,
    DivergedError,
    ExportError,
    InputError,
    SettingsError,
    StateError,
    StreamerError,
)

if TYPE_CHECKING:
    from streamer.api import Streamer

__all__ = [
    "DeviceMemoryError",
    "DivergedError",
    "ExportError",
    "InputError",
    "SettingsError",
    "StateError",
    "Streamer",
    "StreamerError",
]


def __getattr__(name: str) -> Any:
    # Torch and Numba take seconds to load, and `streamer --help` needs neither.
    if name == "Streamer":
        from streamer.api import Streamer

        return Streamer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
