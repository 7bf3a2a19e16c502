"""`EventBatch.row_key`: which row of a database an event stands for, and which change gave it.

From the top, a key has a hash of the row, the low bits of the change's time, and the change's kind.
"""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamer.events import EventBatch

# The kinds. A row that is only SHOWN may have been learned before. So may one in a SNAPSHOT, but
# that shows each row once, so that equal keys are two rows. CHANGED is an update or a delete.
INSERTED, CHANGED, SHOWN, SNAPSHOT = range(4)
# Keys stay below 2⁵³, which any JSON reader keeps.
_ROW_BITS, _TIME_BITS, _KIND_BITS = 31, 20, 2
MAX_KEY = 2 ** (_ROW_BITS + _TIME_BITS + _KIND_BITS) - 1


def row_keys(
    names: list[str], milliseconds: NDArray[np.int64], kinds: NDArray[np.int64]
) -> NDArray[np.int64]:
    """No key is 0, which stands for none."""
    rows = [xxh3_64_intdigest(name.encode()) % (2**_ROW_BITS - 1) + 1 for name in names]
    times = milliseconds % (2**_TIME_BITS - 1)  # an odd modulus, as some logs have whole seconds
    keys: NDArray[np.int64] = (np.array(rows, np.int64) << _TIME_BITS | times) << _KIND_BITS
    return keys | kinds


def row_of(key: int) -> int:
    return key >> _TIME_BITS + _KIND_BITS


def kind_of[Keys: (int, NDArray[np.int64])](keys: Keys) -> Keys:
    return keys % (1 << _KIND_BITS)


class ChangeOrder:
    """Keeps a file's sort from putting a row, by its own time, before its delete or update."""

    def __init__(self) -> None:
        self._changed_at: dict[int, int] = {}  # by a hash of the edge

    def dated(self, events: EventBatch) -> EventBatch:
        """No record is dated before a delete or update of its edges that is earlier in the file."""
        if not np.count_nonzero(events.row_key):
            return events
        names = events.src_type, events.src, events.relation, events.dst_type, events.dst
        texts = map("\0".join, zip(*(each.to_pylist() for each in names), strict=True))
        edges = [xxh3_64_intdigest(text.encode()) for text in texts]
        time, starts = events.time.copy(), np.flatnonzero(events.starts_record).tolist()
        is_changed = kind_of(events.row_key) == CHANGED
        for start, stop in zip(starts, [*starts[1:], len(events)], strict=True):
            own = [row for row in range(start, stop) if events.row_key[row]]
            earlier = (self._changed_at.get(edges[row], time[start]) for row in own)
            time[start:stop] = latest = int(max([time[start], *earlier]))
            self._changed_at |= {edges[row]: latest for row in own if is_changed[row]}
        return events.replaced(time=time)
