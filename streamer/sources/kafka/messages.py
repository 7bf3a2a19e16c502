"""Kafka messages, decoded: each holds one record, an array of them, or nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamer.config import Settings
from streamer.errors import InputError
from streamer.events import EventBatch, NodeBatch, NodeRecords
from streamer.sources.kafka.payloads import PayloadReader
from streamer.sources.kafka.positions import Partition, named
from streamer.sources.nodes import NO_NODES
from streamer.sources.records import from_dicts, from_keys
from streamer.sources.rulebook import Rulebook
from streamer.sources.rules import NO_TIME, Outcome, no_events, to_events
from streamer.sources.times import TimeBase

# A partition's place in the merge is judged by a message and this many after it, so that a date
# far in the future does not hold the partition back.
LOOKAHEAD = 16
# What a message takes in memory beside its value, roughly.
_OVERHEAD_BYTES = 64
ROW = np.dtype(
    [
        ("lane", np.int64),  # its partition's place among all, sorted by topic and number
        ("offset", np.int64),
        ("fingerprint", np.int64),
        ("bytes", np.int64),
        ("time", np.int64),  # of its earliest record, or NO_TIME
        ("events", np.int64),
        ("nodes", np.int64),
        ("records", np.int64),
        ("learned", np.int64),  # records
        ("rejected", np.int64),
        ("skipped", np.int64),  # edges
    ]
)


class ForeignTopicError(InputError):
    """No message so far is in a format that can be read."""

    def __init__(self, text: str, messages: int = 0) -> None:
        super().__init__(text)
        self.messages = messages


@dataclass(frozen=True)
class Messages:
    rows: NDArray[Any]  # a ROW for each message
    events: EventBatch  # theirs, in the same order, each with its message's offset as its place
    rejects: NDArray[np.object_]  # likewise
    nodes: NodeBatch  # likewise
    events_before: NDArray[np.int64]  # each node record, within its message

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: NDArray[np.int64]) -> "Messages":
        nodes, events_before = self.nodes, self.events_before
        if len(nodes):
            own = _members(self.rows["nodes"], chosen)
            nodes, events_before = nodes[own], events_before[own]
        return Messages(
            self.rows.take(chosen),
            self.events[_members(self.rows["events"], chosen)],
            self.rejects[_members(self.rows["rejected"], chosen)],
            nodes,
            events_before,
        )

    def __add__(self, later: Self) -> "Messages":
        if not len(self):
            return later
        return Messages(
            np.concatenate([self.rows, later.rows]),
            EventBatch.joined([self.events, later.events]),
            np.concatenate([self.rejects, later.rejects]),
            NodeBatch.joined([self.nodes, later.nodes]),
            np.concatenate([self.events_before, later.events_before]),
        )

    def node_records(self, partitions: Sequence[Partition]) -> NodeRecords | None:
        if not len(self.nodes):
            return None
        origin = origins(partitions, self.rows["lane"].repeat(self.rows["nodes"]))
        return NodeRecords(origin, self.nodes, _earlier_events(self.rows) + self.events_before)


class Reading(NamedTuple):
    outcome: Outcome
    offsets: NDArray[np.int64]  # of the messages
    counts: NDArray[np.int64]  # of each message's records
    foreign: int  # messages in a format that cannot be read


def no_messages() -> Messages:
    nodes = NO_NODES.batch
    return Messages(np.empty(0, ROW), no_events(), np.empty(0, object), nodes, nodes.place)


def fingerprints(fetched: Sequence[Any]) -> list[int]:
    """Of each ConsumerRecord's value and timestamp; 53 bits, which any JSON reader keeps."""
    return [xxh3_64_intdigest(each.value or b"", each.timestamp) >> 11 for each in fetched]


def sizes(fetched: Sequence[Any]) -> list[int]:
    return [each.serialized_value_size + _OVERHEAD_BYTES for each in fetched]


def origins(partitions: Sequence[Partition], lanes: NDArray[np.int64]) -> NDArray[np.object_]:
    return np.array([f"{named(partition)} offset" for partition in partitions], object)[lanes]


class Decoder:
    """Makes Messages of ConsumerRecords. The first events that it reads settle `times`."""

    def __init__(self, times: TimeBase, settings: Settings, *, is_first_run: bool = False) -> None:
        self.times = times
        self._book, self._payloads = Rulebook(settings), PayloadReader(settings)
        self._is_format_in_doubt = is_first_run

    def decode(
        self, by_lane: Mapping[int, Sequence[Any]], partitions: Sequence[Partition]
    ) -> Messages:
        """If this raises an InputError, it may be called again with the same messages."""
        if not self.times.is_settled:
            self._settle_on_heads(by_lane, partitions)
        outcome, offsets, counts, foreign = self.interpret(by_lane, partitions)
        if self._is_format_in_doubt and len(outcome.records):
            _require_a_known_format(outcome, foreign, len(counts))
            self._is_format_in_doubt = False
        fetched = [each for run in by_lane.values() for each in run]
        rows = np.empty(len(fetched), ROW)
        rows["lane"] = _lanes(by_lane)
        rows["offset"] = offsets
        rows["fingerprint"] = fingerprints(fetched)
        rows["bytes"] = sizes(fetched)
        rows["records"] = counts
        message_of = np.repeat(np.arange(len(rows)), rows["records"])
        counted = {
            "events": outcome.rows,
            "nodes": outcome.nodes.rows,
            "learned": np.append(outcome.rows[outcome.events.starts_record], outcome.nodes.rows),
            "rejected": np.fromiter(outcome.rejects, np.int64),
        }
        for name, records in counted.items():
            rows[name] = np.bincount(message_of[records], minlength=len(rows))
        rows["skipped"] = np.bincount(message_of, outcome.skipped, len(rows))
        # Filtered records count too, or a filter would leave one wrong date alone in the lookahead.
        rows["time"] = NO_TIME
        np.minimum.at(rows["time"], message_of, outcome.time)
        rejects = np.array(list(outcome.rejects.values()), object)
        events_before = outcome.rows.searchsorted(outcome.nodes.rows) - _earlier_events(rows)
        return Messages(rows, outcome.events, rejects, outcome.nodes.batch, events_before)

    def interpret(
        self, by_lane: Mapping[int, Sequence[Any]], partitions: Sequence[Partition]
    ) -> Reading:
        fetched = [each for run in by_lane.values() for each in run]
        values, origin = [each.value for each in fetched], origins(partitions, _lanes(by_lane))
        offsets = np.array([each.offset for each in fetched], np.int64)
        by_key = self._payloads.columns(values, self._book)
        if by_key and (
            records := from_keys(origin, offsets, by_key, self._book, values.__getitem__)
        ):
            counts, foreign = np.ones_like(offsets), 0
        else:
            payloads = self._payloads.read(values)
            counts, foreign = np.array(payloads.counts, np.int64), payloads.foreign
            records = from_dicts(
                origin.repeat(counts),
                offsets.repeat(counts),
                payloads.rows,
                self._book,
                payloads.originals.__getitem__,
                payloads.undecoded,
            )
        arrival = np.array([each.timestamp for each in fetched], np.int64).repeat(counts)
        self.times = self.times.draft()
        outcome = to_events(replace(records, arrival=arrival), self.times, self._book)
        return Reading(outcome, offsets, counts, foreign)

    def _settle_on_heads(
        self, by_lane: Mapping[int, Sequence[Any]], partitions: Sequence[Partition]
    ) -> None:
        """The merge waits for these messages, so the unit does not depend on which came first."""
        before = self.times
        self.interpret(
            {lane: by_lane[lane][: LOOKAHEAD + 1] for lane in sorted(by_lane)}, partitions
        )
        if not self.times.is_settled:
            self.times = before


def _lanes(by_lane: Mapping[int, Sequence[Any]]) -> NDArray[np.int64]:
    return np.array(list(by_lane), np.int64).repeat([len(run) for run in by_lane.values()])


def _earlier_events(rows: NDArray[Any]) -> NDArray[np.int64]:
    """For each node record, the events of the messages before its own."""
    earlier: NDArray[np.int64] = (rows["events"].cumsum() - rows["events"]).repeat(rows["nodes"])
    return earlier


def _require_a_known_format(outcome: Outcome, foreign: int, messages: int) -> None:
    """A missing setting must not turn a whole topic into rejects, and move the offsets past it."""
    if foreign == len(outcome.records):
        first = outcome.rejects[0]
        raise ForeignTopicError(f"{first.place}: {first.reason}", messages)


def _members(counts: NDArray[np.int64], chosen: NDArray[np.int64]) -> NDArray[np.int64]:
    """The indices of the items of the `chosen` groups, where groups of `counts` lie end to end."""
    ends, taken = counts.cumsum()[chosen], counts[chosen]
    members: NDArray[np.int64] = np.repeat(ends - taken.cumsum(), taken) + np.arange(taken.sum())
    return members
