"""The forms of the embeddings besides Parquet. Each gives a function that takes the next batch."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.snapshots.tables import vectors_of

Add = Callable[[pa.RecordBatch], None]

# Readers of word2vec text split at white space, and the format has no quoting of its own.
_UNSAFE_IN_ID = re.compile(r"[%\s\x00-\x1f]")
_UNSAFE_IN_TYPE = re.compile(r"[%:\s\x00-\x1f]")


@contextmanager
def npy(folder: Path, rows: int, dim: int) -> Iterator[Add]:
    encoder = msgspec.json.Encoder()
    with (folder / "vectors.npy").open("wb") as matrix, (folder / "ids.jsonl").open("wb") as ids:
        header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (rows, dim)}
        np.lib.format.write_array_header_1_0(matrix, header)

        def add(batch: pa.RecordBatch) -> None:
            matrix.write(vectors_of(batch).data)
            ids.write(encoder.encode_lines(batch.select(["type", "id", "key"]).to_pylist()))

        yield add


@contextmanager
def word2vec(folder: Path, rows: int, dim: int) -> Iterator[Add]:
    with (folder / "vectors.txt").open("wb") as file:
        file.write(f"{rows} {dim}\n".encode())

        def add(batch: pa.RecordBatch) -> None:
            # Arrow gives the shortest digits that read back as the same float32.
            numbers = pc.binary_join(batch["vector"].cast(pa.list_(pa.string())), " ")
            types = _escaped(batch["type"], _UNSAFE_IN_TYPE)
            ids = _escaped(batch["id"], _UNSAFE_IN_ID)
            lines = pc.binary_join_element_wise(types, ":", ids, " ", numbers, "\n", "")
            file.write(_joined(lines).as_buffer())

        yield add


def _joined(texts: pa.Array) -> pa.StringScalar:
    return pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "")[0]


def _escaped(texts: pa.Array, unsafe: re.Pattern[str]) -> pa.Array:
    if not unsafe.search(_joined(texts).as_py()):
        return texts
    return pa.array([unsafe.sub(lambda match: quote(match[0]), each) for each in texts.to_pylist()])


WRITERS = {"npy": npy, "word2vec": word2vec}
# For the manifest: where a reader finds the ids.
ID_NOTES = {
    "parquet": "type and id, exactly as the input gave them",
    "npy": "line n of ids.jsonl names row n of vectors.npy",
    "word2vec": "TYPE:ID, each percent-encoded, because a word cannot hold white space",
}
