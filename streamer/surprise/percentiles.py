"""A score's percentile among the recent ones of its group, in fixed memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Bins are even in asinh(score), so they are fine near 0 and still reach past ±1,000.
BINS, REACH = 1024, 8.0
# A histogram takes in new scores once this many wait. That depends on their count alone, so it
# does not matter how the stream was cut into deliveries.
SCORES_PER_UPDATE = 256
WARM_UP_SCORES = 2 * SCORES_PER_UPDATE
MEMORY_SCORES = 16384

_GROUP = np.dtype([("count", "i8"), ("settled", "f4", BINS), ("waiting", "u2", BINS)])


class Percentiles:
    def __init__(self, stored: Mapping[str, Array]) -> None:
        self._groups = dict(stored)

    def arrays(self) -> Mapping[str, Array]:
        return self._groups

    def rank(self, measure: str, groups: Array, scores: Array) -> Array:
        """From 0 to 100, and NaN while a group warms up. Then the scores count as earlier ones."""
        places = (np.arcsinh(np.nan_to_num(scores), dtype=np.float64) / REACH + 1) * (BINS / 2)
        places = places.clip(0, np.nextafter(BINS, 0))
        percentiles = np.empty(len(scores))
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            name = f"{measure}-{group}"
            if name not in self._groups:
                self._groups[name] = np.zeros(1, _GROUP)
            percentiles[rows] = _rank_in(self._groups[name][0], places[rows])
        return percentiles


def _rank_in(group: Any, places: Array) -> Array:
    percentiles = np.full(len(places), np.nan)
    settled, waiting = group["settled"], group["waiting"]
    start = 0
    while start < len(places):
        part = slice(start, start + SCORES_PER_UPDATE - group["count"] % SCORES_PER_UPDATE)
        bins = places[part].astype(np.int64)
        if group["count"] >= WARM_UP_SCORES:
            through = settled.cumsum(dtype=np.float64)
            below = through[bins] - settled[bins] * (bins + 1 - places[part])
            percentiles[part] = 100 * below / through[-1]
        np.add.at(waiting, bins, 1)
        group["count"] += len(bins)
        if not group["count"] % SCORES_PER_UPDATE:
            settled *= 1 - SCORES_PER_UPDATE / MEMORY_SCORES
            settled += waiting
            waiting[:] = 0
        start = part.stop
    return percentiles
