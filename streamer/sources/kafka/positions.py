"""How far each partition has been applied, and how that is stored with the state."""

from collections.abc import Mapping
from typing import Any

import msgspec

PREFIX = "kafka:"
# A topic's name and a partition's number. The host is no part of it, so that a cluster may move.
type Partition = tuple[str, int]


class Position(msgspec.Struct, frozen=True):
    topic_id: str | None  # None with a broker from before Kafka 2.8
    offset: int  # the lowest that is not yet applied
    # The last message applied. Transaction markers may lie between it and `offset`.
    last_offset: int | None = None
    fingerprint: int | None = None
    # Records so far, over all runs.
    learned: int = 0
    rejected: int = 0


def named(partition: Partition) -> str:
    return f"topic {partition[0]} partition {partition[1]}"


def to_stored(positions: Mapping[Partition, Position]) -> dict[str, Any]:
    return {
        f"{PREFIX}{topic}:{number}": msgspec.to_builtins(position)
        for (topic, number), position in positions.items()
    }


def from_stored(stored: Mapping[str, Any], topics: tuple[str, ...]) -> dict[Partition, Position]:
    """The positions in `topics`, from among a state's positions in all its sources."""
    positions = {}
    for key, value in stored.items():
        topic, _, number = key.removeprefix(PREFIX).rpartition(":")
        if key.startswith(PREFIX) and topic in topics:
            positions[topic, int(number)] = msgspec.convert(value, Position)
    return positions
