"""What a source hands to the engine: events and nodes as columns, rejects, and a position."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Times lie strictly within ±MAX_TICKS, so the difference of two never overflows.
MAX_TICKS = 2**62
# The `dated` of a node record with no time.
NOT_DATED = -MAX_TICKS
# With a place after it, names a record: "events.csv line". One for all rows, or one for each.
type Origin = str | NDArray[np.object_]


def place_name(origin: Origin, places: NDArray[np.int64], row: int) -> str:
    return f"{origin if isinstance(origin, str) else origin[row]} {places[row]}"


def _origin_of(origin: Origin, rows: slice | NDArray[np.int64]) -> Origin:
    return origin if isinstance(origin, str) else origin[rows]


class _Columns:
    """For a dataclass whose fields are NumPy or Arrow arrays of one length."""

    place: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.place)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> Self:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self

        def pick(column: Any) -> Any:
            return column[rows] if isinstance(rows, slice) else column.take(rows)

        return type(self)(**{name: pick(column) for name, column in vars(self).items()})

    def replaced(self, **columns: Any) -> Self:
        """As `dataclasses.replace`, which costs a call of one row several times as much."""
        return type(self)(**vars(self) | columns)

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        def join(parts: list[Any]) -> Any:
            is_numpy = isinstance(parts[0], np.ndarray)
            return np.concatenate(parts) if is_numpy else pa.concat_arrays(parts)

        names = vars(batches[0])
        return cls(**{name: join([vars(each)[name] for each in batches]) for name in names})


@dataclass(frozen=True)
class EventBatch(_Columns):
    """Valid events, in the order in which they are to be learned.

    Text columns are `pa.LargeStringArray` with no null, empty value or NUL character. The events
    of one record stand together, and share its time and place.
    """

    time: NDArray[np.int64]  # ticks
    src_type: pa.Array
    src: pa.Array
    relation: pa.Array
    dst_type: pa.Array
    dst: pa.Array
    weight: NDArray[np.float32]  # above 0, at most MAX_WEIGHT
    place: NDArray[np.int64]  # the line, row or offset that each event came from
    is_removal: NDArray[np.bool_]
    # Such a removal takes one of the edge's events: that at its own time, or else the latest.
    is_single: NDArray[np.bool_]
    # Such a row is a removal too. It names its node by `src_type` and `src`, and is no edge.
    is_erasure: NDArray[np.bool_]
    starts_record: NDArray[np.bool_]
    event_id: pa.Array  # with the first event of a record that has one; otherwise null
    # Names the database row behind the event, or is 0: see sources/row_keys.py. Once admitted, a
    # single removal has here how many rows its edge had, if that is known.
    row_key: NDArray[np.int64]

    @property
    def records(self) -> int:
        return int(np.count_nonzero(self.starts_record))


@dataclass(frozen=True)
class NodeBatch(_Columns):
    """Valid node records. Each has features, a label, or both."""

    type: pa.Array
    id: pa.Array
    features: pa.Array  # large lists of finite float32, or null
    label: pa.Array  # text, or null
    dated: NDArray[np.int64]  # Unix microseconds, as no event may have settled the ticks yet
    place: NDArray[np.int64]


@dataclass(frozen=True)
class NodeRecords:
    """The node records of a delivery, and where they stand among its events."""

    origin: Origin
    batch: NodeBatch
    events_before: NDArray[np.int64]  # for each; it never falls

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, rows: NDArray[np.int64]) -> "NodeRecords":
        origin = _origin_of(self.origin, rows)
        return NodeRecords(origin, self.batch[rows], self.events_before[rows])

    def without_labels(self) -> "NodeRecords":
        kept = self[np.flatnonzero(self.batch.features.is_valid())]
        return replace(
            kept, batch=kept.batch.replaced(label=pa.nulls(len(kept), pa.large_string()))
        )


@dataclass(frozen=True)
class Reject:
    """A record that was not learned."""

    place: str  # such as "events.csv line 1042"
    reason: str
    record: str  # its text, cut to a bounded length


@dataclass(frozen=True)
class Input:
    """Identical records of one input are real repeats, and those of two inputs are duplicates."""

    name: str
    # The names under which its earlier parts were read, as of a file that has grown since.
    earlier_names: frozenset[str] = frozenset()
    may_be_old: bool = False  # it may have been written before any erasure
    written_at: float = math.inf  # a Unix time at which it was there already


CALLS, TOPICS = Input("calls"), Input("topics", written_at=0)


@dataclass(frozen=True)
class Delivery:
    """A run of records from one source. The engine applies all of it between two commits."""

    origin: Origin
    events: EventBatch
    rejects: Sequence[Reject] = ()
    # JSON values by key, to be stored with the state once this delivery is applied.
    positions: Mapping[str, Any] = field(default_factory=dict)
    filtered: int = 0  # records that rightly hold no event, such as tombstones
    skipped_edges: int = 0  # for an id that is missing, empty or a placeholder
    nodes: NodeRecords | None = None
    input: Input = CALLS
    # What an earlier run learned of a line that has since proved to be cut short.
    retracted: EventBatch | None = None

    @property
    def records(self) -> int:
        return self.events.records + len(self.nodes or ()) + len(self.rejects) + self.filtered

    def part(self, rows: slice | NDArray[np.int64]) -> "Delivery":
        """These events alone."""
        return Delivery(_origin_of(self.origin, rows), self.events[rows], input=self.input)

    def opening(self) -> "Delivery":
        """What goes before the events, so that an erasure among them reaches the rejects."""
        return replace(self.part(slice(0)), rejects=self.rejects, retracted=self.retracted)

    def rest(self, start: int) -> "Delivery":
        """What is left after the `opening`, the node records and the events before `start`."""
        part = self.part(slice(start, None))
        return replace(
            self, origin=part.origin, events=part.events, rejects=(), nodes=None, retracted=None
        )

    def since(self, time: int) -> "Delivery":
        """With earlier events filtered, but for erasures. It must be one of `turns`."""
        rows = np.flatnonzero((self.events.time >= time) | self.events.is_erasure)
        if len(rows) == len(self.events):
            return self
        part, records = self.part(rows), self.events.starts_record.cumsum()[rows]
        events = part.events.replaced(starts_record=np.diff(records, prepend=-1) != 0)
        filtered = self.filtered + self.events.records - events.records
        return replace(self, origin=part.origin, events=events, filtered=filtered)

    def turns(self) -> Iterator["Delivery"]:
        """The delivery in order of arrival, in parts that have only events or only node records.

        Only the last has the source's position, so no commit may come between them.
        """
        if not (nodes := self.nodes) or not len(self.events):
            yield self
            return
        counts, firsts = np.unique(nodes.events_before, return_index=True)
        runs = (slice(*bounds) for bounds in pairwise([*firsts.tolist(), len(nodes)]))
        done, none = 0, self.part(slice(0))
        if self.rejects or self.retracted:
            yield self.opening()
        for count, run in zip(counts.tolist(), runs, strict=True):
            if count > done:
                yield self.part(slice(done, count))
            origin, batch, done = _origin_of(nodes.origin, run), nodes.batch[run], count
            yield replace(none, nodes=NodeRecords(origin, batch, np.zeros_like(batch.place)))
        yield self.rest(done)
