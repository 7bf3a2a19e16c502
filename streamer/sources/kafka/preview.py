"""The first messages of topics, for a dry run. Nothing is merged, stored or mirrored."""

import time
from collections.abc import Iterator

from kafka.errors import KafkaError, KafkaTimeoutError

from streamer.config import Settings
from streamer.errors import InputError
from streamer.sources.kafka.address import Topics
from streamer.sources.kafka.clients import Cluster
from streamer.sources.kafka.connection import STALL_SECONDS, Connection
from streamer.sources.kafka.messages import Decoder
from streamer.sources.rules import Outcome
from streamer.sources.times import TimeBase


def preview(
    topics: Topics, settings: Settings, times: TimeBase, limit: int
) -> Iterator[tuple[Outcome, int]]:
    """Up to `limit` messages in equal shares of the partitions, and how many held no record."""
    cluster, decoder = Cluster(topics, settings.kafka), Decoder(times, settings)
    try:
        with Connection(cluster) as connection:
            for name in set(topics.names) - set(connection.topic_ids):
                raise InputError(f"{topics}: there is no topic {name}; check its name")
            ends, partitions = connection.ends, connection.partitions
            filled = [each for each in partitions if connection.starts[each] < ends[each]]
            for partition in filled:
                left, deadline = -(-limit // len(filled)), time.monotonic() + STALL_SECONDS
                while left and connection.position(partition) < ends[partition]:
                    if time.monotonic() > deadline:
                        raise KafkaTimeoutError("no messages come")
                    if fetched := connection.poll({partition}, left).get(partition):
                        left, deadline = left - len(fetched), time.monotonic() + STALL_SECONDS
                        lane = partitions.index(partition)
                        reading = decoder.interpret({lane: fetched}, partitions)
                        times.adopt(decoder.times)
                        yield reading.outcome, int((reading.counts == 0).sum())
    except KafkaError as error:
        cluster.raise_if_refused(error)
        raise InputError(f"{topics}: cannot read it ({error}); check the address") from None
