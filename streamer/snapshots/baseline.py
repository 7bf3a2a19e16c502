"""What a reader holds who has applied every change so far, kept for the next snapshot.

The file has a row for each row of the embeddings: the node's permanent number, and the vector that
was last published for it, which is left empty where it is the snapshot's own.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.snapshots.manifest import is_intact, read_manifest
from streamer.snapshots.tables import Array, vectors_of

log = logging.getLogger(__name__)

EMBEDDINGS_FILE = "embeddings.parquet"
BASELINE_FILE = "baseline.arrow"
BASELINE_SCHEMA = pa.schema({"number": pa.int64(), "published": pa.list_(pa.float32())})
NAME_COLUMNS = ["type", "id", "key"]


class EarlierRows(NamedTuple):
    names: pa.RecordBatch  # NAME_COLUMNS
    numbers: Array  # ascending
    vectors: Array
    published: Array

    def part(self, rows: slice) -> "EarlierRows":
        return EarlierRows(*(column[rows] for column in self))


def baseline_batch(numbers: Array, vectors: Array, published: Array) -> pa.RecordBatch:
    lags = (vectors != published).any(1)
    offsets = np.concatenate([[0], lags.cumsum() * vectors.shape[1]]).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, published[lags].ravel())
    return pa.record_batch([numbers, lists], BASELINE_SCHEMA)


class Baseline:
    """Reads an earlier snapshot once through, a batch at a time."""

    def __init__(self, name: str, batches: Iterator[EarlierRows]) -> None:
        self.name, self._batches = name, batches
        self._next = next(batches, None)

    def through(self, number: float) -> Iterator[EarlierRows]:
        """The rows not yet given, up to and including this node."""
        while rows := self._next:
            if rows.numbers[-1] > number:
                count = int(np.searchsorted(rows.numbers, number, "right"))
                self._next = rows.part(slice(count, None))
                yield rows.part(slice(count))
                return
            yield rows
            self._next = next(self._batches, None)


@contextmanager
def baseline_of(snapshot: Path | None, dim: int) -> Iterator[Baseline | None]:
    """None if there is nothing to compare with. A damaged snapshot must not stop all later ones."""
    if snapshot and not is_intact(snapshot, EMBEDDINGS_FILE, BASELINE_FILE):
        log.warning("%s is damaged, so the next snapshot has no changes.parquet", snapshot)
        snapshot = None
    if snapshot is None or read_manifest(snapshot).get("dim") != dim:
        yield None
        return
    with (
        (snapshot / EMBEDDINGS_FILE).open("rb") as embeddings,
        (snapshot / BASELINE_FILE).open("rb") as baseline,
    ):
        yield Baseline(
            snapshot.name, _read(pq.ParquetFile(embeddings), pa.ipc.open_stream(baseline))
        )


def _read(embeddings: pq.ParquetFile, baseline: Iterator[pa.RecordBatch]) -> Iterator[EarlierRows]:
    for group, marks in enumerate(baseline):
        table = embeddings.read_row_group(group, [*NAME_COLUMNS, "vector"], use_threads=False)
        (batch,) = table.combine_chunks().to_batches()
        vectors, lists = vectors_of(batch), marks["published"]
        published = vectors.copy()
        lags = lists.value_lengths().to_numpy() > 0
        published[lags] = lists.flatten().to_numpy().reshape(-1, vectors.shape[1])
        yield EarlierRows(
            batch.select(NAME_COLUMNS), marks["number"].to_numpy(), vectors, published
        )
