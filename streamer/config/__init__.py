"""Typed settings, and how layers of them combine."""

from streamer.config.resolving import KEYS, SAMPLE_MOMENT, describe, flatten, gather, resolve
from streamer.config.sections import (
    CREDENTIALS_VARIABLE,
    FIXED,
    LEAST_MAX_NODES,
    MAX_HOPS,
    MAX_METAPATHS,
    MOST_MAX_NODES,
    InputSettings,
    KafkaSettings,
    RegistrySettings,
    Settings,
    SnapshotSettings,
    check_model,
    seconds,
)

__all__ = [
    "CREDENTIALS_VARIABLE",
    "FIXED",
    "KEYS",
    "LEAST_MAX_NODES",
    "MAX_HOPS",
    "MAX_METAPATHS",
    "MOST_MAX_NODES",
    "SAMPLE_MOMENT",
    "InputSettings",
    "KafkaSettings",
    "RegistrySettings",
    "Settings",
    "SnapshotSettings",
    "check_model",
    "describe",
    "flatten",
    "gather",
    "resolve",
    "seconds",
]
