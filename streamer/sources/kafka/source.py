"""Events from Kafka topics: merged by time, and each message once."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streamer.config import Settings
from streamer.errors import StreamerError
from streamer.events import TOPICS, Delivery, EventBatch, NodeBatch, NodeRecords
from streamer.sources.kafka.address import Topics
from streamer.sources.kafka.positions import Partition, from_stored
from streamer.sources.kafka.process import ReaderProcess
from streamer.sources.kafka.wire import FINISHED, Parcel, Start
from streamer.sources.times import TimeBase

# More lag than the messages in flight would explain.
_BACKLOG_MESSAGES = 2000
# Smaller deliveries that have queued up are joined, so that a slow step is followed by one more
# step and not by many.
_JOIN_BELOW_RECORDS = 4096


class KafkaSource:
    """Call `start`, then `receive`, from one thread. Any thread may read the attributes."""

    def __init__(
        self, topics: Topics, settings: Settings, *, until_caught_up: bool, accept_gap: bool
    ) -> None:
        self.is_finished = False
        self._topics, self._settings = topics, settings
        self._until_caught_up, self._accept_gap = until_caught_up, accept_gap
        self._handed: dict[Partition, int] = {}  # Replaced whole, as other threads read it.
        self._has_more = False
        self._ending: object = None
        self._reader = ReaderProcess()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """Of the process that reads."""
        return self._reader.pid

    @property
    def is_connected(self) -> bool:
        return self._reader.status.is_connected

    @property
    def lag(self) -> dict[Partition, int]:
        """Offsets that are readable but not yet received. In an outage, as last seen."""
        handed = self._handed
        return {
            partition: max(0, end - handed.get(partition, start))
            for partition, (start, end) in self._reader.status.spans.items()
        }

    @property
    def has_backlog(self) -> bool:
        """Whether more is sure to come soon, beyond the few messages in flight."""
        if self._until_caught_up:
            return not self.is_finished
        return self.is_connected and (self._has_more or sum(self.lag.values()) > _BACKLOG_MESSAGES)

    def start(self, times: TimeBase, positions: Mapping[str, Any]) -> None:
        """Reads on from a state's `positions`. The topics may settle its `times`."""
        self._times = times
        own = from_stored(positions, self._topics.names)
        self._handed = {partition: position.offset for partition, position in own.items()}
        options = (self._topics, self._settings, self._until_caught_up, self._accept_gap)
        self._reader.is_reading = True
        self._reader.send(Start(*options, times.to_json(), own))

    def receive(self, timeout: float) -> Delivery | None:
        """The next delivery; None after `timeout` seconds, or at once when finished.

        A fatal error is raised only after all that was read before it has been received.
        """
        deliveries: list[Delivery] = []
        records = 0
        while records < _JOIN_BELOW_RECORDS and self._ending is None:
            item = self._reader.receive(0 if deliveries else timeout)
            if not isinstance(item, Parcel):
                self._ending = item
                break
            deliveries.append(delivery := self._unpack(item))
            records += len(delivery.events) + len(delivery.nodes or ()) + len(delivery.rejects)
        if deliveries:
            return _joined(deliveries)
        if isinstance(self._ending, StreamerError):
            raise self._ending
        self.is_finished = self._ending == FINISHED
        return None

    def mirror(self, positions: Mapping[str, Any]) -> None:
        """Has a state's committed `positions` copied to the consumer group. Never blocks."""
        self._reader.send(from_stored(positions, self._topics.names))

    def close(self) -> None:
        """Waits up to 2 s for the last mirroring, and returns within 3 s."""
        self._reader.close()

    def _unpack(self, parcel: Parcel) -> Delivery:
        self._times.adopt(TimeBase(stored=parcel.times))
        self._handed = self._handed | parcel.offsets
        self._has_more = parcel.has_more
        return parcel.delivery


def _joined(deliveries: list[Delivery]) -> Delivery:
    if len(deliveries) == 1:
        return deliveries[0]
    return Delivery(
        origin=np.concatenate([each.origin for each in deliveries]),
        events=EventBatch.joined([each.events for each in deliveries]),
        rejects=[reject for each in deliveries for reject in each.rejects],
        positions={key: value for each in deliveries for key, value in each.positions.items()},
        filtered=sum(each.filtered for each in deliveries),
        skipped_edges=sum(each.skipped_edges for each in deliveries),
        nodes=_joined_nodes(deliveries),
        input=TOPICS,
    )


def _joined_nodes(deliveries: list[Delivery]) -> NodeRecords | None:
    earlier = np.cumsum([0, *(len(each.events) for each in deliveries[:-1])])
    parts = [(each.nodes, n) for each, n in zip(deliveries, earlier, strict=True) if each.nodes]
    if not parts:
        return None
    return NodeRecords(
        np.concatenate([nodes.origin for nodes, _ in parts]),
        NodeBatch.joined([nodes.batch for nodes, _ in parts]),
        np.concatenate([nodes.events_before + count for nodes, count in parts]),
    )
