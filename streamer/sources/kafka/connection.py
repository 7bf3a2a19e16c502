"""One consumer, for as long as nothing goes wrong and the topics keep their layout."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from kafka.protocol.consumer import OffsetSpec

from streamer.sources.kafka.clients import Cluster
from streamer.sources.kafka.positions import Partition, named

# A fetch waits this long at the broker unless it fills. That paces live deliveries, and is all
# that a partition with nothing to read can cost the others.
FETCH_WAIT_SECONDS = 0.02
STALL_SECONDS = 30
POLL_SECONDS = 0.05
_CONSUMER_OPTIONS = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",  # The other policies skip or replay in silence.
    "isolation_level": "read_committed",
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
    "retry_backoff_ms": 10,  # Also how long a poll sleeps when it has no fetch to wait for.
    "fetch_max_wait_ms": int(FETCH_WAIT_SECONDS * 1000),
    "fetch_min_bytes": 2**18,
    "fetch_max_bytes": 2**24,
}


class LayoutChangedError(Exception):
    """A topic or partition came or went, or changed its leader and so may have been truncated."""


class Layout(NamedTuple):
    topic_ids: dict[str, str | None]  # of the topics that exist
    leader_epochs: dict[Partition, int]


def read_layout(admin: Any, names: tuple[str, ...]) -> Layout:
    layout = Layout({}, {})
    for topic in admin.describe_topics(list(names)):
        name, error = topic["name"], errors.for_code(topic["error_code"])
        if error is errors.UnknownTopicOrPartitionError:
            continue
        if error is not errors.NoError:
            raise error(name)
        layout.topic_ids[name] = topic.get("topic_id")
        for each in topic["partitions"]:
            layout.leader_epochs[name, each["partition_index"]] = each.get("leader_epoch", -1)
    return layout


class Connection:
    """After any error it must be closed: kafka-python may hang or skip if it is polled again."""

    def __init__(self, cluster: Cluster) -> None:
        self._names = cluster.topics.names
        with ExitStack() as clients:
            # Questions have their own socket, as on the consumer's they would queue behind fetches.
            self._admin = clients.enter_context(cluster.open(KafkaAdminClient))
            self._layout = read_layout(self._admin, self._names)
            self.topic_ids = self._layout.topic_ids
            self.partitions = [TopicPartition(*each) for each in sorted(self._layout.leader_epochs)]
            self.starts = self._offsets(OffsetSpec.EARLIEST)
            self.refresh_ends()
            self._consumer = clients.enter_context(cluster.open(KafkaConsumer, **_CONSUMER_OPTIONS))
            self._consumer.assign(self.partitions)
            for partition, start in self.starts.items():
                self._consumer.seek(partition, start)
            self._consumer.pause(*self.partitions)
            self._clients = clients.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clients.close()

    def check_layout(self) -> None:
        """Fetches name a topic but not its id, so only this shows which topic has answered."""
        if read_layout(self._admin, self._names) != self._layout:
            raise LayoutChangedError

    def refresh_ends(self) -> None:
        """An end is the last stable offset: an open transaction holds it back."""
        self.ends = self._offsets(OffsetSpec.LATEST)

    def seek(self, partition: Partition, offset: int) -> None:
        self._consumer.seek(TopicPartition(*partition), offset)

    def position(self, partition: Partition) -> int:
        """The next offset to be polled, which has passed markers and aborted transactions."""
        return int(self._consumer.position(partition, POLL_SECONDS * 1000))

    def poll(
        self, partitions: set[Partition], max_messages: int, seconds: float = POLL_SECONDS
    ) -> dict[Partition, list[Any]]:
        """The next ConsumerRecords of some of `partitions`. The others are paused."""
        paused = self._consumer.paused()
        self._consumer.resume(*(each for each in paused if each in partitions))
        self._consumer.pause(*set(self.partitions) - partitions - paused)
        polled = dict(self._consumer.poll(seconds * 1000, max_messages))
        if 0 < (count := sum(map(len, polled.values()))) < max_messages:
            # A poll that had to wait sends no next fetch. Sent now, it waits while we decode.
            for partition, more in self._consumer.poll(0, max_messages - count).items():
                polled.setdefault(partition, []).extend(more)
        return polled

    def first_messages(self, spans: Mapping[Partition, range]) -> dict[Partition, Any]:
        """The first message within each span of offsets, where there is one."""
        for partition, span in spans.items():
            self.seek(partition, span.start)
        found: dict[Partition, Any] = {}
        waiting = {each for each in self.partitions if each in spans}
        deadline = time.monotonic() + STALL_SECONDS
        while waiting:
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError(f"{named(min(waiting))} gives no messages")
            polled = self.poll(waiting, 1)
            found |= {
                each: first for each, [first] in polled.items() if first.offset in spans[each]
            }
            waiting -= set(polled) or {e for e in waiting if self.position(e) >= spans[e].stop}
        return found

    def _offsets(self, which: Any) -> dict[Partition, int]:
        asked = dict.fromkeys(self.partitions, which)
        answers = self._admin.list_partition_offsets(asked, "read_committed")
        return {partition: answers[partition].offset for partition in self.partitions}
