"""What a source hands to the engine: events as columns, rejects, and the position reached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Times lie strictly within ±MAX_TICKS, so the difference of two never overflows.
MAX_TICKS = 2**62
# With a place after it, names a record: "events.csv line". One for all rows, or one for each.
Origin: TypeAlias = str | NDArray[np.object_]


def place_name(origin: Origin, places: NDArray[np.int64], row: int) -> str:
    return f"{origin if isinstance(origin, str) else origin[row]} {places[row]}"


@dataclass(frozen=True)
class EventBatch:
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
    starts_record: NDArray[np.bool_]
    event_id: pa.Array  # with the first event of a record that has one; otherwise null

    def __len__(self) -> int:
        return len(self.time)

    @property
    def records(self) -> int:
        return int(np.count_nonzero(self.starts_record))

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "EventBatch":
        def pick(column: Any) -> Any:
            return column[rows] if isinstance(rows, slice) else column.take(rows)

        return EventBatch(**{name: pick(column) for name, column in vars(self).items()})

    @staticmethod
    def joined(batches: Sequence["EventBatch"]) -> "EventBatch":
        def join(parts: list[Any]) -> Any:
            is_numpy = isinstance(parts[0], np.ndarray)
            return np.concatenate(parts) if is_numpy else pa.concat_arrays(parts)

        names = vars(batches[0])
        return EventBatch(**{name: join([vars(each)[name] for each in batches]) for name in names})


@dataclass(frozen=True)
class NodeBatch:
    """Valid node records. Each has features, a label, or both."""

    type: pa.Array
    id: pa.Array
    features: pa.Array  # large lists of finite float32, or null
    label: pa.Array  # text, or null
    place: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.place)


@dataclass(frozen=True)
class Reject:
    """A record that was not learned."""

    place: str  # such as "events.csv line 1042"
    reason: str
    record: str  # its text, cut to a bounded length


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

    @property
    def records(self) -> int:
        return self.events.records + len(self.rejects) + self.filtered
