"""Typed settings, and how layers of them combine."""

from streamer.config.changes import FIXED, differences, without_effect
from streamer.config.gathering import gather
from streamer.config.resolving import KEYS, SAMPLE_MOMENT, describe, flatten, resolve
from streamer.config.sections import (
    CREDENTIALS_VARIABLE,
    LEAST_MAX_NODES,
    MAX_HOPS,
    MAX_METAPATHS,
    MOST_GRAPH_THREADS,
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
    "MOST_GRAPH_THREADS",
    "MOST_MAX_NODES",
    "SAMPLE_MOMENT",
    "InputSettings",
    "KafkaSettings",
    "RegistrySettings",
    "Settings",
    "SnapshotSettings",
    "check_model",
    "describe",
    "differences",
    "flatten",
    "gather",
    "resolve",
    "seconds",
    "without_effect",
]
