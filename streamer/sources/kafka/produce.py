"""Sends a file's node records and events to a topic, one JSON message each."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np
from kafka.errors import KafkaError

from streamer.config import Settings
from streamer.edge_rules import DEFAULT_RELATION, DEFAULT_TYPE
from streamer.errors import InputError, SettingsError
from streamer.events import NOT_DATED, EventBatch, NodeBatch
from streamer.sources.debezium import ROW_FIELD
from streamer.sources.files import FileSource
from streamer.sources.kafka.address import Topics
from streamer.sources.kafka.clients import Cluster
from streamer.sources.kafka.sending import Sender
from streamer.sources.rulebook import Rulebook
from streamer.sources.showing import without_values
from streamer.sources.times import TimeBase

logger = logging.getLogger(__name__)

_CHUNK_ROWS = 1024
_MAX_REJECTS_LOGGED = 10
# A sender that has fallen further behind its rate than this does not make it up in a burst.
_MAX_ARREARS_SECONDS = 0.25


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
    row_key: int = msgspec.field(default=0, name=ROW_FIELD)


class Erasure(msgspec.Struct, omit_defaults=True):
    timestamp: int | float | str
    op: str
    src_type: str
    src: str
    event_id: str | None = None


class Node(msgspec.Struct, omit_defaults=True):
    type: str
    id: str
    features: list[float] | None = None
    label: str | None = None
    timestamp: str | None = None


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
        sender, turns = Sender(cluster), _pace(rate)
        try:
            sender.connect()
            for delivery in source:
                for reject in delivery.rejects[: max(0, _MAX_REJECTS_LOGGED - rejected)]:
                    logger.warning("Not sent: %s: %s", reject.place, without_values(reject.reason))
                rejected += len(delivery.rejects)
                for node in _nodes(delivery.nodes.batch) if delivery.nodes else ():
                    next(turns)
                    sender.send(msgspec.json.encode(node), node.id.encode())
                for event in _events(delivery.events, times):
                    next(turns)
                    sender.send(msgspec.json.encode(event), event.src.encode())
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


def _pace(rate: float | None) -> Iterator[None]:
    """Yields when the next event is due."""
    due = time.monotonic()
    while True:
        if rate:
            now = time.monotonic()
            if due > now:
                time.sleep(due - now)
            due = max(due, now - _MAX_ARREARS_SECONDS) + 1 / rate
        yield


def _nodes(batch: NodeBatch) -> Iterator[Node]:
    columns = batch.type, batch.id, batch.features, batch.label
    dates = [None if each == NOT_DATED else TimeBase().date(each) for each in batch.dated.tolist()]
    return map(Node, *(each.to_pylist() for each in columns), dates)


def _events(batch: EventBatch, times: TimeBase) -> Iterator[Event | Erasure]:
    names = (batch.src, batch.dst, batch.src_type, batch.relation, batch.dst_type)
    weights = [None if weight == 1 else weight for weight in batch.weight.tolist()]
    ops = ["remove" if is_removal else None for is_removal in batch.is_removal.tolist()]
    columns = [*(each.to_pylist() for each in names), weights, ops, _event_ids(batch)]
    events = map(Event, times.values(batch.time), *columns, batch.row_key.tolist())
    for each, is_erasure in zip(events, batch.is_erasure.tolist(), strict=True):
        if is_erasure:
            yield Erasure(each.timestamp, "erase", each.src_type, each.src, each.event_id)
        else:
            yield each


def _event_ids(batch: EventBatch) -> list[str | None]:
    """Each edge becomes a record, so those of one record must not pass for repeats of its first."""
    rows = np.arange(len(batch))
    firsts = np.maximum.accumulate(rows * batch.starts_record)
    pairs = zip(batch.event_id.take(firsts).to_pylist(), (rows - firsts).tolist(), strict=True)
    return [f"{event_id}#{rank}" if event_id and rank else event_id for event_id, rank in pairs]
