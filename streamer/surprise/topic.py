"""Scores as messages of a Kafka topic."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from kafka.errors import KafkaError

from streamer.config import KafkaSettings
from streamer.errors import ExportError
from streamer.sources.kafka.address import Topics
from streamer.sources.kafka.clients import Cluster
from streamer.sources.kafka.sending import Sender


class TopicOutlet:
    def __init__(self, topic: Topics, settings: KafkaSettings) -> None:
        self._cluster = Cluster(topic, settings)
        self._sender = Sender(self._cluster)
        with ExitStack() as on_failure, self._explained():
            on_failure.callback(self.close)
            self._sender.connect()
            on_failure.pop_all()

    def send(self, scores: Sequence[bytes], keys: Sequence[str]) -> None:
        with self._explained():
            for score, key in zip(scores, keys, strict=True):
                self._sender.send(score, key.encode())

    def make_durable(self) -> None:
        with self._explained():
            self._sender.confirm(leaving=0)

    def close(self) -> None:
        self._sender.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            self._cluster.raise_if_refused(error)
            raise ExportError(
                f"{self._cluster.topics}: cannot send surprise scores ({error}); check the broker "
                "and the topic, and run again, which scores every event since the last commit"
            ) from None
