"""Sends a file's events to a topic, one JSON message each."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from kafka import KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError, RetriableError
from numpy.typing import NDArray

from streamer.config import Settings
from streamer.edge_rules import DEFAULT_RELATION, DEFAULT_TYPE
from streamer.errors import InputError, SettingsError
from streamer.events import EventBatch
from streamer.sources.files import FileSource
from streamer.sources.kafka.address import Topics
from streamer.sources.kafka.clients import CONNECT_SECONDS, Cluster
from streamer.sources.kafka.waiting import Wait
from streamer.sources.rulebook import Rulebook
from streamer.sources.stamps import NANOSECONDS_PER
from streamer.sources.times import TimeBase

logger = logging.getLogger(__name__)

BROKER_WAIT_SECONDS = 60
_RETRY_SECONDS = 0.5
_CHUNK_ROWS = 1024
# The producer's own buffer has no limit.
_MAX_UNCONFIRMED = 50_000
_MAX_REJECTS_LOGGED = 10
# A sender that has fallen further behind its rate than this does not make it up in a burst.
_MAX_ARREARS_SECONDS = 0.25
_PRODUCER_OPTIONS = {
    "enable_idempotence": True,
    "acks": "all",
    "linger_ms": 5,
    "batch_size": 2**17,
    "max_block_ms": CONNECT_SECONDS * 1000,
    "delivery_timeout_ms": 60_000,
    "metrics_enabled": False,
}


class Event(msgspec.Struct, omit_defaults=True):
    timestamp: int | float | str
    src: str
    dst: str
    src_type: str = DEFAULT_TYPE
    relation: str = DEFAULT_RELATION
    dst_type: str = DEFAULT_TYPE
    weight: float | None = None
    op: str | None = None
    event_id: str | None = None


def produce(
    path: Path,
    topics: Topics,
    settings: Settings,
    rate: float | None = None,
    report_progress: Callable[[int, int], None] | None = None,
) -> tuple[int, int]:
    """Sends the events in order of time, at `rate` a second. Returns (sent, rejected).

    `report_progress` is given the records done and the records in all.
    """
    if len(topics.names) != 1:
        raise InputError(f"{topics}: events are sent to one topic; name only one")
    if rate is not None and not rate > 0:
        raise SettingsError(f"the rate is {rate}; give a number of events a second above 0")
    cluster, times = Cluster(topics, settings.kafka), TimeBase(settings.time.unit)
    # A relation's weight is left to the run that learns these events.
    book = Rulebook(msgspec.structs.replace(settings, relations={}))
    rejected = done = 0
    with FileSource(path, times, {}, book, chunk_rows=_CHUNK_ROWS) as source:
        sender = _Sender(cluster, rate)
        try:
            sender.connect()
            for delivery in source:
                for reject in delivery.rejects[: max(0, _MAX_REJECTS_LOGGED - rejected)]:
                    logger.warning("Not sent: %s: %s", reject.place, reject.reason)
                rejected += len(delivery.rejects)
                for event in _events(delivery.events, times):
                    sender.send(event)
                done += delivery.records
                if report_progress:
                    report_progress(done, source.unread)
            sender.confirm(leaving=0)
        except KafkaError as error:
            cluster.raise_if_refused(error)
            raise InputError(
                f"{topics}: sending failed after {sender.confirmed:,} events ({error}); "
                "check that the broker runs there and that the topic takes these messages"
            ) from None
        finally:
            sender.close()
    return sender.sent, rejected


class _Sender:
    def __init__(self, cluster: Cluster, rate: float | None) -> None:
        self.sent = 0
        self._cluster, self._topic = cluster, cluster.topics.names[0]
        self._interval = 1 / rate if rate else 0
        self._due = 0.0
        self._producer: Any = None
        self._unconfirmed: deque[Any] = deque()

    @property
    def confirmed(self) -> int:
        return self.sent - len(self._unconfirmed)

    def connect(self) -> None:
        self._producer = self._open_producer()
        try:
            self._producer.partitions_for(self._topic)
        except KafkaTimeoutError:
            raise InputError(
                f"{self._cluster.topics}: there is no topic {self._topic}, and the broker does "
                "not create topics on first use; create it first"
            ) from None
        self._due = time.monotonic()

    def _open_producer(self) -> Any:
        """A broker that was started a moment ago is waited for."""
        wait = Wait(f"Kafka at {','.join(self._cluster.topics.servers)}")
        deadline = time.monotonic() + BROKER_WAIT_SECONDS
        while True:
            try:
                return self._cluster.open(KafkaProducer, **_PRODUCER_OPTIONS)
            except RetriableError as error:
                self._cluster.raise_if_refused(error)
                if time.monotonic() > deadline:
                    raise
                wait.go_on(str(error))
                time.sleep(_RETRY_SECONDS)

    def send(self, event: Event) -> None:
        if self._interval:
            now = time.monotonic()
            if self._due > now:
                time.sleep(self._due - now)
            self._due = max(self._due, now - _MAX_ARREARS_SECONDS) + self._interval
        value, key = msgspec.json.encode(event), event.src.encode()
        self._unconfirmed.append(self._producer.send(self._topic, value, key))
        self.sent += 1
        self.confirm(leaving=_MAX_UNCONFIRMED)

    def confirm(self, leaving: int) -> None:
        """Waits until at most `leaving` sends are unconfirmed. Raises the error of a failed one."""
        sends = self._unconfirmed
        while sends and (sends[0].is_done or len(sends) > leaving):
            sends[0].get()
            sends.popleft()

    def close(self) -> None:
        if self._producer is not None:
            # Sends are left over only after an error, which is the one to report.
            with suppress(KafkaTimeoutError):
                self._producer.close(timeout=1)


def _events(batch: EventBatch, times: TimeBase) -> Iterator[Event]:
    names = (batch.src, batch.dst, batch.src_type, batch.relation, batch.dst_type)
    weights = [None if weight == 1 else weight for weight in batch.weight.tolist()]
    ops = ["remove" if is_removal else None for is_removal in batch.is_removal.tolist()]
    columns = [*(each.to_pylist() for each in names), weights, ops, _event_ids(batch)]
    return map(Event, _timestamps(batch.time, times), *columns)


def _event_ids(batch: EventBatch) -> list[str | None]:
    """Each edge becomes a record, so those of one record must not pass for repeats of its first."""
    rows = np.arange(len(batch))
    firsts = np.maximum.accumulate(rows * batch.starts_record)
    pairs = zip(batch.event_id.take(firsts).to_pylist(), (rows - firsts).tolist(), strict=True)
    return [f"{event_id}#{rank}" if event_id and rank else event_id for event_id, rank in pairs]


def _timestamps(ticks: NDArray[np.int64], times: TimeBase) -> list[Any]:
    """Ticks in the file's own terms, with the fractions that `TimeBase.column` drops."""
    if times.has_dates:
        dates = np.datetime_as_string(ticks.astype("datetime64[us]"), timezone="UTC")
        return list(dates.tolist())
    per_unit = NANOSECONDS_PER[times.unit] // NANOSECONDS_PER[times.to_json()["tick"]]
    if (ticks % per_unit).any():
        return [tick / per_unit for tick in ticks.tolist()]
    return list((ticks // per_unit).tolist())
