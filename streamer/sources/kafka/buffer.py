"""What has been fetched but not delivered: a bounded share for each partition."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from kafka.errors import KafkaTimeoutError

from streamer.sources.kafka.connection import POLL_SECONDS, STALL_SECONDS, Connection
from streamer.sources.kafka.merge import next_messages
from streamer.sources.kafka.messages import LOOKAHEAD, Decoder, Messages, no_messages, sizes
from streamer.sources.kafka.positions import Partition, Position, named

MAX_DELIVERY_RECORDS = 16384
_BUFFER_BYTES = 6 * 2**20
_MIN_SHARE_BYTES = 2**16
_POLL_MESSAGES = 4096
_MIN_POLL_MESSAGES = 256


class Buffer:
    """Its arrays have an entry for each lane: a partition's place in `connection.partitions`."""

    def __init__(
        self,
        connection: Connection,
        decoder: Decoder,
        positions: Mapping[Partition, Position],
        stops: Mapping[Partition, int] | None,
    ) -> None:
        """With `stops`, nothing is read from those offsets on, nor from any other partition."""
        self._connection, self._decoder = connection, decoder
        self._partitions: list[Partition] = connection.partitions
        self._lanes = {partition: lane for lane, partition in enumerate(self._partitions)}
        self._positions = [positions[partition] for partition in self._partitions]
        self._fetched = np.array([position.offset for position in self._positions], np.int64)
        self._stops = np.full_like(self._fetched, np.iinfo(np.int64).max)
        if stops is not None:
            self._stops[:] = [stops.get(partition, 0) for partition in self._partitions]
        self._held, self._held_bytes = np.zeros_like(self._fetched), np.zeros_like(self._fetched)
        self._undecoded: dict[int, list[Any]] = defaultdict(list)
        self._decoded = no_messages()
        count = max(1, len(self._partitions))
        self._share_bytes = max(_MIN_SHARE_BYTES, _BUFFER_BYTES // count)
        self._poll_messages = max(_MIN_POLL_MESSAGES, _POLL_MESSAGES // count)
        self._stalled_seconds = 0.0
        for partition in self._partitions:
            connection.seek(partition, positions[partition].offset)

    @property
    def is_empty(self) -> bool:
        """Whether all that is known to be readable has been taken."""
        return not (self._held.any() or self._is_unfinished().any())

    def fill(self, spare_seconds: float) -> bool:
        """Polls once. Returns whether no partition is left that the merge must wait for.

        Messages that could be taken now are kept waiting for at most `spare_seconds`.
        """
        has_room = ~self._is_full() & (self._fetched < self._stops)
        awaited = has_room & self._is_unfinished()
        before, started = self._fetched.copy(), time.monotonic()
        wanted = {self._partitions[lane] for lane in has_room.nonzero()[0]}
        seconds = spare_seconds if self._held.any() and not awaited.any() else POLL_SECONDS
        polled = self._connection.poll(wanted, self._poll_messages, seconds)
        for partition, fetched in polled.items():
            self._hold(self._lanes[partition], fetched)
        if sum(map(len, polled.values())) < self._poll_messages:
            # The consumer has run dry, maybe after offsets that hold no message.
            for lane in (awaited & self._is_unfinished()).nonzero()[0]:
                self._advance(lane, self._connection.position(self._partitions[lane]))
        self._stalled_seconds += time.monotonic() - started
        if not awaited.any() or (self._fetched > before)[awaited].any():
            self._stalled_seconds = 0
        elif self._stalled_seconds > STALL_SECONDS:
            raise KafkaTimeoutError(
                f"{named(self._partitions[awaited.argmax()])} gives no messages"
            )
        return not (self._is_unfinished() & ~self._is_full()).any()

    def take(self) -> tuple[Messages, dict[Partition, Position]]:
        """The next messages in order, and the positions that have moved once they are applied."""
        if self._undecoded:
            self._decoded += self._decoder.decode(self._undecoded, self._partitions)
            self._undecoded.clear()
        taken = held = self._decoded
        if len(held):
            unfinished = set(self._is_unfinished().nonzero()[0].tolist())
            chosen = next_messages(held.rows, unfinished, MAX_DELIVERY_RECORDS)
            taken = held[chosen]
            is_all = len(chosen) == len(held)
            self._decoded = (
                no_messages() if is_all else held[np.delete(np.arange(len(held)), chosen)]
            )
            np.subtract.at(self._held, taken.rows["lane"], 1)
            np.subtract.at(self._held_bytes, taken.rows["lane"], taken.rows["bytes"])
        return taken, self._move_positions(taken.rows)

    def _hold(self, lane: int, fetched: list[Any]) -> None:
        self._advance(lane, fetched[-1].offset + 1)
        if fetched[-1].offset >= (stop := int(self._stops[lane])):
            fetched = [each for each in fetched if each.offset < stop]
        self._undecoded[lane] += fetched
        self._held[lane] += len(fetched)
        self._held_bytes[lane] += sum(sizes(fetched))

    def _advance(self, lane: int, offset: int) -> None:
        self._fetched[lane] = max(self._fetched[lane], min(offset, self._stops[lane]))

    def _is_full(self) -> Any:
        return (self._held_bytes >= self._share_bytes) & (self._held > LOOKAHEAD)

    def _is_unfinished(self) -> Any:
        return self._fetched < np.minimum(list(self._connection.ends.values()), self._stops)

    def _move_positions(self, taken: Any) -> dict[Partition, Position]:
        offsets, kept = self._fetched.copy(), self._decoded.rows
        np.minimum.at(offsets, kept["lane"], kept["offset"])
        moved = {}
        for lane, offset in enumerate(offsets.tolist()):
            old = self._positions[lane]
            if offset != old.offset:
                new = _after(old, offset, taken.take((taken["lane"] == lane).nonzero()[0]))
                moved[self._partitions[lane]] = self._positions[lane] = new
        return moved


def _after(old: Position, offset: int, applied: Any) -> Position:
    return Position(
        old.topic_id,
        offset,
        last_offset=int(applied["offset"][-1]) if len(applied) else old.last_offset,
        fingerprint=int(applied["fingerprint"][-1]) if len(applied) else old.fingerprint,
        learned=old.learned + int(applied["learned"].sum()),
        rejected=old.rejected + int(applied["rejected"].sum()),
    )
