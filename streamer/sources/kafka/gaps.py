"""Compares a state's positions with what the topics now hold."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from streamer.sources.kafka.connection import Connection
from streamer.sources.kafka.messages import fingerprints
from streamer.sources.kafka.positions import Partition, Position, named


class Gap(NamedTuple):
    partition: Partition
    cause: str
    resume: Position

    def __str__(self) -> str:
        return f"{named(self.partition)}: {self.cause}"


def first_positions(
    connection: Connection, positions: Mapping[Partition, Position]
) -> dict[Partition, Position]:
    """Positions for the partitions that have none."""
    known_topics = {topic for topic, _ in positions}
    return {
        # All that a partition added to a known topic has ever held is owed to the state.
        partition: Position(
            connection.topic_ids[partition[0]], 0 if partition[0] in known_topics else start
        )
        for partition, start in connection.starts.items()
        if partition not in positions
    }


def find_gaps(connection: Connection, positions: Mapping[Partition, Position]) -> list[Gap]:
    gaps = {
        partition: gap
        for partition, position in positions.items()
        if partition[0] in connection.topic_ids
        and (gap := _gap_in_offsets(connection, partition, position))
    }
    # A log that was cut and has grown again has the right offsets, but other messages at them.
    spans = {
        partition: range(position.last_offset, position.offset)
        for partition, start in connection.starts.items()
        if partition not in gaps
        and (position := positions[partition]).last_offset is not None
        and position.last_offset >= start
    }
    # Compaction may have removed the message, so finding none proves nothing.
    for partition, found in connection.first_messages(spans).items():
        position = positions[partition]
        if [found.offset, *fingerprints([found])] != [position.last_offset, position.fingerprint]:
            cause = (
                f"the log was truncated and has grown again: offset {found.offset} no longer "
                f"holds what was read there, on the way to offset {position.offset}"
            )
            gaps[partition] = Gap(partition, cause, _moved(position, position.offset))
    return [gaps[partition] for partition in sorted(gaps)]


def _gap_in_offsets(connection: Connection, partition: Partition, position: Position) -> Gap | None:
    topic_id, offset = connection.topic_ids[partition[0]], position.offset
    # A re-created topic may have fewer partitions.
    start, end = connection.starts.get(partition, 0), connection.ends.get(partition, offset)
    if topic_id and position.topic_id and topic_id != position.topic_id:
        cause = (
            f"the topic was deleted and created again (its id was {position.topic_id} and is "
            f"{topic_id}), after the old one was read up to offset {offset}"
        )
        return Gap(partition, cause, Position(topic_id, start))
    if offset < start:
        cause = f"offsets {offset} to {start - 1} were deleted, as by retention, before being read"
        return Gap(partition, cause, _moved(position, start))
    if offset > end:
        cause = f"the log was truncated: it ends at offset {end}, but was read up to {offset}"
        return Gap(partition, cause, _moved(position, end))
    return None


def _moved(position: Position, offset: int) -> Position:
    return replace(position, offset=offset, last_offset=None, fingerprint=None)
