"""Copies committed offsets to a consumer group, for lag tools. Nothing reads them back."""

import logging
import threading
from typing import Any

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition, errors

from streamer.sources.kafka.clients import Cluster
from streamer.sources.kafka.connection import read_layout
from streamer.sources.kafka.positions import Partition, Position

logger = logging.getLogger(__name__)

# A group's first commit has to wait for the broker to set up its coordinator.
_ATTEMPTS_BEFORE_WARNING = 25
_RETRY_SECONDS = 0.1
_RETRY_SECONDS_AFTER_WARNING = 10


class Mirror:
    """Works on its own thread, with its own client, and only ever on the latest positions."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster, self._group = cluster, group
        self._admin: Any = None
        self._pending: dict[Partition, Position] = {}
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="streamer-mirror", daemon=True).start()

    def submit(self, positions: dict[Partition, Position]) -> None:
        with self._changed:
            self._pending = positions
            self._changed.notify_all()

    def flush(self, seconds: float) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: not self._pending, seconds):
                logger.warning("The last offsets were not mirrored to group %s", self._group)

    def _run(self) -> None:
        failures = 0
        while True:
            with self._changed:
                positions = self._changed.wait_for(lambda: self._pending)
            try:
                self._commit(positions)
            except Exception as error:
                failures += 1
                self._pause_after(error, failures)
                continue
            failures = 0
            with self._changed:
                if self._pending is positions:
                    self._pending = {}
                self._changed.notify_all()

    def _commit(self, positions: dict[Partition, Position]) -> None:
        self._admin = self._admin or self._cluster.open(KafkaAdminClient)
        layout = read_layout(self._admin, self._cluster.topics.names)
        offsets = {
            TopicPartition(*partition): OffsetAndMetadata(position.offset, "", -1)
            for partition, position in positions.items()
            if partition in layout.leader_epochs
            and position.topic_id == layout.topic_ids[partition[0]]
        }
        for error in self._admin.alter_group_offsets(self._group, offsets).values():
            if error is not errors.NoError:
                raise error()

    def _pause_after(self, error: Exception, failures: int) -> None:
        if self._admin is not None:
            self._admin.close()  # It would keep asking a coordinator that has moved.
            self._admin = None
        if failures == _ATTEMPTS_BEFORE_WARNING:
            logger.warning(
                "Offsets cannot be mirrored to group %s (%s); only lag tools are affected. "
                "Give kafka.group a group that this user may read and no consumer has joined",
                self._group,
                error,
            )
        has_warned = failures >= _ATTEMPTS_BEFORE_WARNING
        with self._changed:  # New positions end the pause.
            self._changed.wait(_RETRY_SECONDS_AFTER_WARNING if has_warned else _RETRY_SECONDS)
