"""Kafka messages, decoded: each holds one event, an array of them, or nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamer.events import MAX_TICKS, EventBatch, Reject
from streamer.sources.json_format import from_json
from streamer.sources.kafka.positions import Partition, named
from streamer.sources.lines import MAX_RECORD_BYTES
from streamer.sources.rules import no_events, to_events
from streamer.sources.times import TimeBase

NO_TIME = MAX_TICKS
# What a message takes in memory beside its value, roughly.
_OVERHEAD_BYTES = 64
ROW = np.dtype(
    [
        ("lane", np.int64),  # its partition's place among all, sorted by topic and number
        ("offset", np.int64),
        ("fingerprint", np.int64),
        ("bytes", np.int64),
        ("time", np.int64),  # of its earliest event, or NO_TIME
        ("events", np.int64),
        ("records", np.int64),  # events and rejects
    ]
)
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


@dataclass(frozen=True)
class Messages:
    rows: NDArray[Any]  # a ROW for each message
    events: EventBatch  # theirs, in the same order, each with its message's offset as its place
    rejects: NDArray[np.object_]  # likewise

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: NDArray[np.int64]) -> "Messages":
        events, records = self.rows["events"], self.rows["records"]
        return Messages(
            self.rows.take(chosen),
            self.events[_members(events, chosen)],
            self.rejects[_members(records - events, chosen)],
        )

    def __add__(self, later: Self) -> "Messages":
        if not len(self):
            return later
        return Messages(
            np.concatenate([self.rows, later.rows]),
            EventBatch.joined([self.events, later.events]),
            np.concatenate([self.rejects, later.rejects]),
        )


def no_messages() -> Messages:
    return Messages(np.empty(0, ROW), no_events(), np.empty(0, object))


def fingerprints(fetched: Sequence[Any]) -> list[int]:
    """Of each ConsumerRecord's value and timestamp; 53 bits, which any JSON reader keeps."""
    return [xxh3_64_intdigest(each.value or b"", each.timestamp) >> 11 for each in fetched]


def sizes(fetched: Sequence[Any]) -> list[int]:
    return [each.serialized_value_size + _OVERHEAD_BYTES for each in fetched]


class Decoder:
    """Makes Messages of ConsumerRecords. The first events that it reads settle `times`."""

    def __init__(self, times: TimeBase) -> None:
        self.times = times

    def decode(
        self, by_lane: Mapping[int, Sequence[Any]], partitions: Sequence[Partition]
    ) -> Messages:
        fetched = [each for run in by_lane.values() for each in run]
        rows = np.empty(len(fetched), ROW)
        rows["lane"] = np.repeat(list(by_lane), [len(run) for run in by_lane.values()])
        rows["offset"] = [each.offset for each in fetched]
        rows["fingerprint"] = fingerprints(fetched)
        rows["bytes"] = sizes(fetched)
        texts, rows["records"] = _record_texts([each.value for each in fetched])
        message_of = np.repeat(np.arange(len(rows)), rows["records"])

        draft = self.times.draft()
        events, rejects = to_events(from_json("", np.arange(len(texts)), texts), draft)
        if len(events):
            self.times = TimeBase(stored=draft.to_json())

        owners = message_of[events.place]
        rows["events"] = np.bincount(owners, minlength=len(rows))
        rows["time"] = NO_TIME
        np.minimum.at(rows["time"], owners, events.time)
        rejected = rows[np.delete(message_of, events.place)]
        placed: list[Reject] = [
            replace(reject, place=f"{named(partitions[row['lane']])} offset {row['offset']}")
            for reject, row in zip(rejects, rejected, strict=True)
        ]
        events = replace(events, place=rows["offset"][owners])
        return Messages(rows, events, np.array(placed, object))


def _record_texts(values: list[Any]) -> tuple[list[bytes], list[int]]:
    """The JSON text of every record, and how many each message holds."""
    if all(value and value[0] == 0x7B for value in values):  # All start with "{".
        return values, [1] * len(values)
    by_message = list(map(_split, values))
    return [text for texts in by_message for text in texts], list(map(len, by_message))


def _split(value: bytes | None) -> list[bytes]:
    if value is None:
        return []
    if len(value) > MAX_RECORD_BYTES or not value.lstrip().startswith(b"["):
        return [value]
    try:
        return list(map(bytes, _split_array(value)))
    except (msgspec.DecodeError, RecursionError):
        return [value]  # To be rejected whole, with the decoder's reason.


def _members(counts: NDArray[np.int64], chosen: NDArray[np.int64]) -> NDArray[np.int64]:
    """The indices of the items of the `chosen` groups, where groups of `counts` lie end to end."""
    ends, taken = counts.cumsum()[chosen], counts[chosen]
    members: NDArray[np.int64] = np.repeat(ends - taken.cumsum(), taken) + np.arange(taken.sum())
    return members
