"""Streams whose shape is drawn from the seed, so that the code cannot be tuned to one."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.generate import SCHEMA, START_SECONDS

# Each shape has this relation, and no other as often.
SOURCE_TYPE, RELATION, TARGET_TYPE = "user", "r0", "item"
TARGET_TYPES = TARGET_TYPE, SOURCE_TYPE, "shop"
SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Shape(NamedTuple):
    """Nodes grow in step with events, so ten times the events give ten times the state."""

    seed: int
    events_per_source: int
    events_per_target: int
    skew: float  # a node's number is U to this power, so 1 is even
    relations: int
    events_per_second: int
    id_length: int

    @classmethod
    def drawn(cls, seed: int) -> Self:
        random = np.random.default_rng(seed)
        return cls(
            seed,
            events_per_source=int(random.integers(2, 6)),
            events_per_target=int(random.integers(5, 20)),
            skew=round(random.uniform(1.5, 3.5), 1),
            relations=int(random.integers(2, 7)),
            events_per_second=int(random.integers(1, 20)),
            id_length=int(random.integers(8, 37)),
        )

    def events(self, count: int) -> pa.Table:
        random = np.random.default_rng([self.seed, count])
        shares = 1 / (1 + np.arange(self.relations))
        relation = random.choice(self.relations, count, p=shares / shares.sum())
        sources, targets = (
            (count / each * random.random(count) ** self.skew).astype(np.uint64)
            for each in (self.events_per_source, self.events_per_target)
        )
        columns = [
            START_SECONDS + np.arange(count) // self.events_per_second,
            pa.repeat(SOURCE_TYPE, count),
            self._ids(sources),
            pa.array([f"r{number}" for number in range(self.relations)]).take(relation),
            pa.array(TARGET_TYPES).take(relation % len(TARGET_TYPES)),
            self._ids(targets),
        ]
        return pa.table(columns, schema=SCHEMA)

    def _ids(self, numbers: NDArray[np.uint64]) -> pa.Array:
        """Scattered, as hashes are, and padded with letters, so that none reads as a number."""
        digits = pa.array(numbers * SCATTER % np.uint64(2**32)).cast(pa.string())
        return pc.ascii_lpad(pc.binary_join_element_wise("n", digits, ""), self.id_length, "n")


# Each takes one side of the drawn shape to an extreme.
EXTREMES = {
    "hubs": {"skew": 20.0},
    "dense": {"events_per_source": 500, "events_per_target": 500},
    "one-time": {"events_per_second": 10**12},
    "relations": {"relations": 100},
}
