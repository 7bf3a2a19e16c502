"""`changes.parquet` and the drift, from one merge of the new rows with the last snapshot's."""

import math
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamer.snapshots.baseline import NAME_COLUMNS, Baseline
from streamer.snapshots.tables import Array, ParkedRows, parquet_writer, vectors_of

CHANGES_FILE = "changes.parquet"


def _dots(left: Array, right: Array) -> Array:
    dots: Array = np.einsum("ij,ij->i", left, right)
    return dots


def _squares(vectors: Array) -> Array:
    return _dots(vectors, vectors)


class Changes:
    def __init__(
        self, folder: Path, schema: pa.Schema, base: Baseline, tolerance: float, files: ExitStack
    ) -> None:
        self._base, self._tolerance = base, tolerance
        self._schema = schema.append(pa.field("deleted", pa.bool_()))
        self._writer = files.enter_context(parquet_writer(folder / CHANGES_FILE, self._schema))
        names = pa.schema(map(schema.field, NAME_COLUMNS))
        self._unmatched = files.enter_context(ParkedRows(folder, names))
        self._added_keys = files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self._added = self._moved = self._deleted = self._compared = 0
        self._cosine_distance = 0.0

    def add(self, batch: pa.RecordBatch, numbers: Array) -> Array:
        """Takes the next rows. Returns the vectors that stand published for them from now on."""
        keys, vectors = batch["key"].to_numpy(), vectors_of(batch)
        published = vectors.copy()
        is_added, is_moved = np.ones(len(keys), bool), np.zeros(len(keys), bool)
        for old in self._base.through(numbers[-1]):
            rows = np.searchsorted(numbers, old.numbers)
            # The keys too, because another state gives its numbers to other nodes.
            is_kept = (numbers[rows] == old.numbers) & (keys[rows] == old.names["key"].to_numpy())
            self._unmatched.add(old.names.filter(pa.array(~is_kept)))
            rows, held = rows[is_kept], old.published[is_kept]
            has_moved = self._compare(vectors[rows], old.vectors[is_kept], held)
            is_added[rows], is_moved[rows] = False, has_moved
            published[rows[~has_moved]] = held[~has_moved]
        self._added_keys.write(keys[is_added].tobytes())
        self._added += int(is_added.sum())
        self._moved += int(is_moved.sum())
        self._write(batch.filter(pa.array(is_added | is_moved)), deleted=False)
        return published

    def finish(self) -> dict[str, Any]:
        """Writes the deletions. Returns what the manifest says of the comparison."""
        for old in self._base.through(math.inf):
            self._unmatched.add(old.names)
        added_keys = self._sorted_added_keys() if self._unmatched.count else np.zeros(0)
        for names in self._unmatched:
            # A node that is back under another number is no deletion: a key has one row at most.
            keys = names["key"].to_numpy()
            is_gone = added_keys.searchsorted(keys) == added_keys.searchsorted(keys, "right")
            self._deleted += int(is_gone.sum())
            self._write(self._padded(names.filter(pa.array(is_gone))), deleted=True)
        counts = {"added": self._added, "moved": self._moved, "deleted": self._deleted}
        mean = self._cosine_distance / max(self._compared, 1)
        return {
            "changes": {"since": self._base.name, "tolerance": self._tolerance, **counts},
            "drift": {"nodes": self._compared, "mean_cosine_distance": mean},
        }

    def _compare(self, new: Array, last: Array, published: Array) -> Array:
        """Which rows have moved. A reader may hold either of the earlier vectors."""
        squares, step = _squares(new), _squares(new - last)
        lengths = np.sqrt(squares * _squares(last))
        cosine = np.divide(_dots(new, last), lengths, np.zeros_like(step), where=lengths > 0)
        self._cosine_distance += float((1 - cosine[step > 0]).clip(0).sum(dtype=np.float64))
        self._compared += len(new)
        has_moved: Array = (
            np.maximum(step, _squares(new - published)) > self._tolerance**2 * squares
        )
        return has_moved

    def _sorted_added_keys(self) -> Array:
        if not self._added:
            return np.zeros(0, np.int64)
        self._added_keys.flush()
        keys = np.memmap(self._added_keys, np.int64, "r+")
        keys.sort()
        return keys

    def _padded(self, names: pa.RecordBatch) -> pa.RecordBatch:
        """Vectors are zero, because many readers fail on a null list of fixed size."""
        columns = {field.name: pa.nulls(len(names), field.type) for field in self._schema}
        dim = self._schema.field("vector").type.list_size
        zeros = np.zeros(len(names) * dim, np.float32)
        columns["vector"] = pa.FixedSizeListArray.from_arrays(zeros, dim)
        columns |= {name: names[name] for name in NAME_COLUMNS}
        return pa.record_batch(columns).drop_columns("deleted")

    def _write(self, batch: pa.RecordBatch, *, deleted: bool) -> None:
        if batch.num_rows:
            self._writer.write_batch(batch.append_column("deleted", pa.repeat(deleted, len(batch))))
