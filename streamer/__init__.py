"""Node embeddings that stay fresh on a stream of timestamped, typed edges."""

from typing import TYPE_CHECKING, Any

from streamer.errors import (
    DeviceMemoryError,
    DivergedError,
    InputError,
    SettingsError,
    StateError,
    StreamerError,
)

if TYPE_CHECKING:
    from streamer.engine.streamer import Streamer

__all__ = [
    "DeviceMemoryError",
    "DivergedError",
    "InputError",
    "SettingsError",
    "StateError",
    "Streamer",
    "StreamerError",
]


def __getattr__(name: str) -> Any:
    # Torch and Numba take seconds to load, and `streamer --help` needs neither.
    if name == "Streamer":
        from streamer.engine.streamer import Streamer

        return Streamer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
