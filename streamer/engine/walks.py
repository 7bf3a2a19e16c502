"""A pass over all nodes, in two parts: those in memory, and those spilled."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamer.engine.gate import Gate
from streamer.engine.residence import Residence
from streamer.examples import BLANK
from streamer.graph.graph import Graph
from streamer.kernels import Array

Batches = Iterator[pa.RecordBatch]


class Walk(NamedTuple):
    """Each part ascends by number. Batches may be empty."""

    resident: Batches  # at least one, to be read before anything more is learned
    spilled: Batches | None  # to be read at leisure, on any thread


class SpilledWalk:
    """Over the nodes that were spilled at its start. There can be too many to pause learning for.

    So one that returns meanwhile is read as it is by then, and one that is forgotten is left out.
    """

    def __init__(
        self,
        graph: Graph,
        residence: Residence,
        skipped: Array,
        batch: Callable[[Array], pa.RecordBatch],
    ) -> None:
        """`skipped` has the numbers of the nodes in memory, ascending; `batch` takes slots."""
        self._graph, self._residence, self._skipped, self._batch = graph, residence, skipped, batch
        self._runs, self._returns = residence.spill.scan(), residence.watch_returns()
        self._done, self._last = 0, int(graph.stream["nodes"])

    def batches(self, gate: Gate) -> Batches:
        while self._done < self._last:
            yield gate.read(lambda _: self._next())

    def _next(self) -> pa.RecordBatch:
        graph, returns = self._graph, self._returns
        numbers, nodes = next(self._runs, (np.array([self._last]), []))
        first, self._done = self._done, min(int(numbers[-1]), self._last)
        is_due = returns.numbers <= self._done
        back, returns.numbers = returns.numbers[is_due], returns.numbers[~is_due]
        self._residence.host(nodes)
        numbers = np.union1d(numbers[: len(nodes)], back)
        skipped = self._skipped[slice(*self._skipped.searchsorted([first, self._done], "right"))]
        numbers = numbers[(numbers > first) & (numbers <= self._done) & ~np.isin(numbers, skipped)]
        slots = graph.find_numbers(numbers)
        return self._batch(slots[slots != BLANK])


def merged(resident: Batches, spilled: Batches | None) -> Batches:
    """In ascending order of number. Empty batches are passed on, so that a reader can give up."""
    if spilled is None:
        yield from resident
        return
    waiting = next(resident, None)
    for batch in spilled:
        while waiting is not None and batch.num_rows:
            own, other = waiting["number"].to_numpy(), batch["number"].to_numpy()
            last = min(own[-1], other[-1]) if len(own) else 0
            count, others = (int(each.searchsorted(last, "right")) for each in (own, other))
            yield pa.concat_batches([waiting[:count], batch[:others]]).sort_by("number")
            waiting, batch = (
                waiting[count:] if count < len(own) else next(resident, None),
                batch[others:],
            )
        yield batch
    if waiting is not None:
        yield waiting
        yield from resident
