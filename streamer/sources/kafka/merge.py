"""The order in which the messages of several partitions are learned.

It is a merge by heads: the next message is the partition head with the least key, ties going to the
lower lane. A key depends only on what follows in its partition, so the order is the same wherever
reading starts and however messages arrive. Such a merge equals a stable sort by each partition's
running maximum of keys, which is how it is computed.
"""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamer.sources.kafka.messages import LOOKAHEAD
from streamer.sources.rules import NO_TIME

_AT_ONCE = -NO_TIME


def next_messages(
    rows: NDArray[Any], unfinished: Collection[int], max_records: int
) -> NDArray[np.int64]:
    """The indices of those `rows` that come next, whatever the `unfinished` lanes bring later.

    Each lane's rows are in order of offset. The first message is given even if it alone has more
    than `max_records` records or events.
    """
    by_lane = np.argsort(rows["lane"], kind="stable")
    lanes, starts = np.unique(rows["lane"][by_lane], return_index=True)
    if not set(unfinished) <= set(lanes.tolist()):
        return by_lane[:0]
    times = rows["time"][by_lane]
    ranks = np.empty(len(rows), np.int64)
    is_open = np.zeros(len(rows), np.bool_)
    for lane, (start, end) in zip(lanes.tolist(), pairwise([*starts, len(rows)]), strict=True):
        keys = _keys(times[start:end])
        if lane in unfinished:
            # These keys are not known yet. Ranked as early as they may be, they end the safe part.
            keys[-LOOKAHEAD:] = _AT_ONCE
            is_open[start:end][-LOOKAHEAD:] = True
        ranks[start:end] = np.maximum.accumulate(keys)
    order = np.argsort(ranks, kind="stable")
    safe = by_lane[order[: is_open[order].argmax()] if unfinished else order]
    running = np.maximum(rows["records"], rows["events"])[safe].clip(min=1).cumsum()
    return safe[: max(1, np.searchsorted(running, max_records, side="right"))]


def _keys(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """The earliest time in each message and the LOOKAHEAD after it."""
    padded = np.concatenate([times, np.full(LOOKAHEAD, NO_TIME)])
    earliest = sliding_window_view(padded, len(times)).min(axis=0)
    return np.where(earliest == NO_TIME, _AT_ONCE, earliest)
