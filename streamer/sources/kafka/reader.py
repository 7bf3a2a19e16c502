"""The reading loop: connect, check for gaps, deliver, and after any error start again."""

import logging
import queue
import time
from collections.abc import Callable

from kafka.errors import RetriableError, UnknownBrokerIdError

from streamer.errors import GapError, InputError, StreamerError
from streamer.events import TOPICS, Delivery, Reject
from streamer.sources.kafka.buffer import Buffer
from streamer.sources.kafka.clients import Cluster
from streamer.sources.kafka.connection import FETCH_WAIT_SECONDS, Connection, LayoutChangedError
from streamer.sources.kafka.gaps import find_gaps, first_positions
from streamer.sources.kafka.messages import (
    LOOKAHEAD,
    Decoder,
    ForeignTopicError,
    Messages,
    no_messages,
    origins,
)
from streamer.sources.kafka.positions import Partition, Position, to_stored
from streamer.sources.kafka.registry import RegistryAwayError
from streamer.sources.kafka.waiting import Wait
from streamer.sources.kafka.wire import Parcel, Start, Status
from streamer.sources.showing import without_values
from streamer.sources.times import TimeBase

logger = logging.getLogger(__name__)

_SURVEY_SECONDS = 0.5
_RETRY_SECONDS = 0.25
# Attempts at one place, at an error that is not an outage.
_MAX_ATTEMPTS = 5
_MAX_GAPS_NAMED = 10


class Reader:
    def __init__(
        self,
        cluster: Cluster,
        start: Start,
        outbox: "queue.Queue[object]",
        report: Callable[[Status], None],
    ) -> None:
        self._cluster, self._topics = cluster, cluster.topics
        self._outbox, self._report = outbox, report
        self._until_caught_up = start.until_caught_up
        self._may_accept_gap = start.accept_gap
        is_first_run = not any(position.learned for position in start.positions.values())
        self._decoder = Decoder(
            TimeBase(stored=start.times), start.settings, is_first_run=is_first_run
        )
        # These count only what is in the outbox or beyond, so a new connection can start from them.
        self._positions = start.positions
        self._stops: dict[Partition, int] | None = None
        self._spans: dict[Partition, tuple[int, int]] = {}
        self._last_reject: dict[str, Reject] = {}
        self._failed_attempts = 0
        self._survey_due = 0.0
        self._outage = Wait(f"Kafka at {','.join(self._topics.servers)}")
        self._registry_outage = Wait("the schema registry")
        self._foreign_start = Wait("a message in a format that can be read")
        self._absences = {name: Wait(f"topic {name}") for name in self._topics.names}

    def run(self) -> None:
        """Returns only when caught up, if that was asked for."""
        while True:
            try:
                with Connection(self._cluster) as connection:
                    self._settle_positions(connection)
                    self._read(connection)
                break
            except LayoutChangedError:
                continue
            except StreamerError:
                raise
            except Exception as error:  # Codecs raise errors of their own kinds.
                self._recover(error)
        self._check_rejects()

    def _settle_positions(self, connection: Connection) -> None:
        missing = [name for name in self._topics.names if name not in connection.topic_ids]
        if missing and self._until_caught_up:
            raise InputError(f"{self._topics}: there is no topic {missing[0]}; check its name")
        moved = first_positions(connection, self._positions)
        gaps = find_gaps(connection, self._positions | moved)
        if gaps and not self._may_accept_gap:
            lines = [f"{gap}; --accept-gap goes on from offset {gap.resume.offset}" for gap in gaps]
            if len(lines) > _MAX_GAPS_NAMED:
                lines[_MAX_GAPS_NAMED:] = [f"and {len(lines) - _MAX_GAPS_NAMED} more partitions"]
            raise GapError("\n".join(lines))
        for gap in gaps:
            logger.warning("%s; accepted, so going on from offset %d", gap, gap.resume.offset)
            moved[gap.partition] = gap.resume
        if self._until_caught_up and self._stops is None:
            self._stops = connection.ends
        self._outage.end()
        self._survey(connection)
        if moved:
            self._deliver(connection, no_messages(), moved, has_more=False)
        self._may_accept_gap = False

    def _read(self, connection: Connection) -> None:
        buffer = Buffer(connection, self._decoder, self._positions, self._stops)
        delivery_due = 0.0
        while not (self._until_caught_up and buffer.is_empty):
            if time.monotonic() >= self._survey_due:
                self._survey(connection)
            spare_seconds = max(0, delivery_due - time.monotonic())
            if not buffer.fill(spare_seconds) or time.monotonic() < delivery_due:
                continue
            taken_at = time.monotonic()
            messages, moved = self._take(buffer)
            if moved:
                has_more = not buffer.is_empty
                self._deliver(connection, messages, moved, has_more=has_more)
                self._failed_attempts = 0
                delivery_due = 0 if has_more else taken_at + FETCH_WAIT_SECONDS

    def _take(self, buffer: Buffer) -> tuple[Messages, dict[Partition, Position]]:
        """Nothing, while what has been fetched cannot be decoded yet."""
        try:
            taken = buffer.take()
        except RegistryAwayError as error:
            self._registry_outage.go_on(str(error))
        except ForeignTopicError as error:
            # A few may be poison, which is rejected once a readable message shows it to be that.
            if self._until_caught_up or error.messages > LOOKAHEAD:
                raise
            self._foreign_start.go_on(str(error))
        else:
            self._registry_outage.end()
            self._foreign_start.end()
            return taken
        time.sleep(_RETRY_SECONDS)
        return no_messages(), {}

    def _deliver(
        self,
        connection: Connection,
        messages: Messages,
        moved: dict[Partition, Position],
        *,
        has_more: bool,
    ) -> None:
        connection.check_layout()
        rows = messages.rows
        filtered = rows["records"].clip(min=1) - rows["learned"] - rows["rejected"]
        delivery = Delivery(
            origin=origins(connection.partitions, rows["lane"].repeat(rows["events"])),
            events=messages.events,
            rejects=messages.rejects.tolist(),
            positions=to_stored(moved),
            filtered=int(filtered.sum()),
            skipped_edges=int(rows["skipped"].sum()),
            nodes=messages.node_records(connection.partitions),
            input=TOPICS,
        )
        offsets = {(topic, number): each.offset for (topic, number), each in moved.items()}
        parcel = Parcel(delivery, self._decoder.times.to_json(), offsets, has_more)
        while True:
            try:
                self._outbox.put(parcel, timeout=max(0, self._survey_due - time.monotonic()))
                break
            except queue.Full:
                self._survey(connection)
        self._positions |= moved
        rejecting = rows["lane"].repeat(rows["rejected"])
        for lane, reject in dict(zip(rejecting.tolist(), delivery.rejects, strict=True)).items():
            self._last_reject[connection.partitions[lane].topic] = reject

    def _survey(self, connection: Connection) -> None:
        """A dead broker, a deleted topic and a new partition all just poll empty, so ask."""
        connection.check_layout()
        connection.refresh_ends()
        self._spans = {
            (topic, number): (connection.starts[topic, number], end)
            for (topic, number), end in connection.ends.items()
        }
        self._report(Status(is_connected=True, spans=self._spans))
        self._survey_due = time.monotonic() + _SURVEY_SECONDS
        for name, absence in self._absences.items():
            if name in connection.topic_ids:
                absence.end()
            else:
                absence.go_on("it does not exist")

    def _recover(self, error: Exception) -> None:
        self._cluster.raise_if_refused(error)
        if isinstance(error, RetriableError | UnknownBrokerIdError | OSError):
            self._outage.go_on(str(error))
            self._report(Status(is_connected=False, spans=self._spans))
        else:
            # An offset out of range comes here too; connecting again names the gap.
            self._failed_attempts += 1
            if self._failed_attempts == _MAX_ATTEMPTS:
                raise InputError(
                    f"{self._topics}: reading failed {_MAX_ATTEMPTS} times at the same place "
                    f"({error!r}); check the broker's log and disk"
                ) from error
            logger.warning("Reading %s failed (%r); connecting again", self._topics, error)
        time.sleep(_RETRY_SECONDS)

    def _tally(self, topic: str) -> tuple[int, int]:
        """The topic's rejects and records, over all runs."""
        own = [position for (name, _), position in self._positions.items() if name == topic]
        rejected = sum(position.rejected for position in own)
        return rejected, rejected + sum(position.learned for position in own)

    def _check_rejects(self) -> None:
        # Only a run that met a reject fails, so that one poison message cannot fail every run.
        for topic, example in self._last_reject.items():
            rejected, records = self._tally(topic)
            if 2 * rejected > records:
                raise InputError(
                    f"topic {topic}: {rejected:,} of {records:,} records were rejected, the last "
                    f"at {example.place}: {without_values(example.reason)}; "
                    "`streamer status` shows them"
                )
