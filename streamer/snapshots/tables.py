"""Tables of vectors: their keys, their Parquet form, and a place on disk while they wait."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Array = NDArray[Any]


def vectors_of(batch: pa.RecordBatch) -> Array:
    """A view, [rows, dim]."""
    column = batch["vector"]
    vectors: Array = column.flatten().to_numpy().reshape(len(column), column.type.list_size)
    return vectors


def with_keys(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A key depends on the type and the id alone, so it is the same in every state."""
    names = pc.binary_join_element_wise(batch["type"], batch["id"], "\0").cast(pa.binary())
    digests = np.fromiter(map(xxh3_64_intdigest, names.to_pylist()), np.uint64, len(names))
    return batch.append_column("key", pa.array((digests >> np.uint64(1)).view(np.int64)))


@contextmanager
def parquet_writer(path: Path, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    # On floats, dictionaries, compression and statistics cost seconds and save nothing.
    scalars = [name for name in schema.names if name != "vector"]
    with (
        path.open("wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            use_dictionary=["type"],
            compression=dict.fromkeys(scalars, "snappy"),
            write_statistics=scalars,
        ) as writer,
    ):
        yield writer


class ParkedRows:
    """Batches in a file with no name, so they take no memory and a kill leaves nothing behind."""

    def __init__(self, folder: Path, schema: pa.Schema) -> None:
        self.schema, self.count = schema, 0
        self._file = tempfile.TemporaryFile(dir=folder, prefix=".streamer-")  # noqa: SIM115
        self._writer = pa.ipc.new_stream(self._file, schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # on a full disk, closing would fail on rows that nobody needs
            self._file.close()

    def add(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._writer.write_batch(batch)
            self.count += batch.num_rows

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Once all are added. No batch is empty."""
        if self.count:
            self._file.seek(0)
            yield from pa.ipc.open_stream(self._file)
