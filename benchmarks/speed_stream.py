"""The speed stream: a skewed shop in which 2,000,000 events touch about 960,000 nodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.generate import SCHEMA

USERS = 800_000
ITEMS = 300_000
RELATION_SHARES = {"view": 0.80, "cart": 0.15, "buy": 0.05}
EVENTS_PER_BATCH = 250_000


class SpeedStream(NamedTuple):
    """Event i happens at second i."""

    user: NDArray[np.int64]
    item: NDArray[np.int64]
    relation: NDArray[np.int64]  # an index into RELATION_SHARES

    def batches(self) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(self.user), EVENTS_PER_BATCH):
            user, item, relation = (column[start : start + EVENTS_PER_BATCH] for column in self)
            columns = [
                start + np.arange(len(user)),
                pa.repeat("user", len(user)),
                pa.array(user).cast(pa.string()),
                pa.array(list(RELATION_SHARES)).take(relation),
                pa.repeat("item", len(user)),
                pa.array(item).cast(pa.string()),
            ]
            yield pa.record_batch(columns, schema=SCHEMA)

    def count_nodes(self) -> int:
        return len(np.unique(self.user)) + len(np.unique(self.item))


def speed_stream(events: int, seed: int) -> SpeedStream:
    random = np.random.default_rng(seed)
    return SpeedStream(
        user=(USERS * random.random(events) ** 2).astype(np.int64),
        item=(ITEMS * random.random(events) ** 3).astype(np.int64),
        relation=random.choice(len(RELATION_SHARES), events, p=list(RELATION_SHARES.values())),
    )
