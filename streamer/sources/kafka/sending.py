"""Sends messages to one topic, and knows which of them the brokers have confirmed."""

import time
from collections import deque
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaTimeoutError, RetriableError

from streamer.errors import InputError
from streamer.sources.kafka.clients import CONNECT_SECONDS, Cluster
from streamer.sources.kafka.waiting import Wait

BROKER_WAIT_SECONDS = 60
_RETRY_SECONDS = 0.5
# The producer's own buffer has no limit.
_MAX_UNCONFIRMED = 50_000
_PRODUCER_OPTIONS = {
    "enable_idempotence": True,
    "acks": "all",
    "linger_ms": 5,
    "batch_size": 2**17,
    "max_block_ms": CONNECT_SECONDS * 1000,
    "delivery_timeout_ms": 60_000,
    "metrics_enabled": False,
}


class Sender:
    def __init__(self, cluster: Cluster) -> None:
        self.sent = 0
        self._cluster, self._topic = cluster, cluster.topics.names[0]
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

    def send(self, value: bytes, key: bytes) -> None:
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
