"""What an encoder has leaned on of late, and how its weights of meta-paths have moved."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamer.config import MAX_METAPATHS
from streamer.models.encoders.batch import SELF, Array, Batch

# The table is a mean over about this many of the latest nodes that were trained on.
MEMORY_NODES = 4096
MOST_ROUTES = 256
MOST_MOMENTS = 128
# A route is the kind of its first step, then this many bits with that of its second.
KIND_BITS = 12


def routes_of(batch: Batch, shares: Sequence[Array]) -> tuple[Array, Array]:
    """Each way from a centre down through the layers, with the product of the shares along it."""
    top = batch.layers[-1].links
    if len(batch.layers) == 1 or SELF not in top.kind:
        return top.kind.astype(np.int64) << KIND_BITS, shares[-1]
    # Each node of the lower layer is heard through exactly one link of the upper.
    lower = batch.layers[0].links
    above = np.argsort(top.source)[lower.centre]
    return top.kind[above].astype(np.int64) << KIND_BITS | lower.kind, shares[1][above] * shares[0]


class Importance:
    """Replaced whole at each step, so that any thread may read it."""

    def __init__(self) -> None:
        self._table: tuple[Array, Array] = np.zeros(0, np.int64), np.zeros(0)

    def add(self, routes: Array, weights: Array, nodes: int) -> None:
        known, mass = self._table
        mass = np.concatenate([mass * (MEMORY_NODES / (MEMORY_NODES + nodes)), weights])
        known, places = np.unique(np.concatenate([known, routes]), return_inverse=True)
        mass = np.bincount(places, mass)
        kept = np.argsort(-mass, kind="stable")[:MOST_ROUTES]
        self._table = known[kept], mass[kept]

    def by_relation(self) -> dict[int, float]:
        """By the kind of the first step."""
        totals: dict[int, float] = {}
        for (first, _), mass in self._routes():
            totals[first] = totals.get(first, 0) + mass
        return totals

    def by_path(self) -> dict[tuple[int, ...], float]:
        """By channels. Steps from a node to itself are left out, and equal routes are added."""
        totals: dict[tuple[int, ...], float] = {}
        for kinds, mass in self._routes():
            if path := tuple(kind - 1 for kind in kinds if kind != SELF):
                totals[path] = totals.get(path, 0) + mass
        return totals

    def arrays(self) -> dict[str, Array]:
        return dict(zip(("routes", "mass"), self._table, strict=True))

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self._table = arrays["routes"], arrays["mass"]

    def _routes(self) -> list[tuple[tuple[int, int], float]]:
        routes, mass = (each.tolist() for each in self._table)
        return [(divmod(key, 1 << KIND_BITS), each) for key, each in zip(routes, mass, strict=True)]


class Timeline:
    """The weights of meta-paths after evenly many batches. When full, it drops every other one."""

    def __init__(self) -> None:
        self.moments = np.zeros(0, np.int64), np.zeros((0, MAX_METAPATHS), np.float32)
        self._batches, self._stride = 0, 1

    def add(self, time: int, weights: Array) -> None:
        if self._batches % self._stride == 0:
            times, rows = self.moments
            if len(times) == MOST_MOMENTS:
                times, rows, self._stride = times[::2], rows[::2], 2 * self._stride
            row = np.pad(weights, (0, MAX_METAPATHS - len(weights)))
            self.moments = np.append(times, time), np.vstack([rows, row])
        self._batches += 1

    def arrays(self) -> dict[str, Array]:
        times, rows = self.moments
        return {"times": times, "rows": rows, "pace": np.array([self._batches, self._stride])}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self.moments = arrays["times"], arrays["rows"]
        self._batches, self._stride = arrays["pace"].tolist()
