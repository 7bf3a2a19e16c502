"""The files of a snapshot: the embeddings in Parquet, and a manifest that describes them."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.errors import ExportError
from streamer.snapshots.folder import drafting

FORMAT_NAME = "streamer-snapshot"
FORMAT_VERSION = 1
EMBEDDINGS_FILE = "embeddings.parquet"
MANIFEST_FILE = "manifest.json"


def write_snapshot(
    folder: Path,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    description: Mapping[str, Any],
) -> Path:
    """Write the next snapshot in `folder`, point `latest` at it, and return its path.

    `schema` has at least `type`, `id` and `vector`, a fixed-size list of float32. Each batch
    becomes a row group. The keys of `description` follow the manifest's own, which they cannot
    replace.
    """
    with drafting(folder) as draft:
        embeddings = draft.path / EMBEDDINGS_FILE
        rows = 0
        with embeddings.open("wb") as file, _parquet_writer(file, schema) as writer:
            for batch in batches:
                if batch.num_rows:
                    _require_finite(batch, folder)
                    writer.write_batch(batch)
                    rows += batch.num_rows
        manifest = {
            "format": FORMAT_NAME,
            "format_version": FORMAT_VERSION,
            "number": draft.number,
            "created": datetime.now(UTC).replace(microsecond=0),
            "rows": rows,
            "files": {EMBEDDINGS_FILE: _fingerprint(embeddings)},
        }
        manifest |= {key: value for key, value in description.items() if key not in manifest}
        text = msgspec.json.format(msgspec.json.encode(manifest))
        (draft.path / MANIFEST_FILE).write_bytes(text + b"\n")
        return draft.publish()


def _parquet_writer(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    # On floats, dictionaries, compression and statistics cost seconds and save nothing.
    scalars = [name for name in schema.names if name != "vector"]
    return pq.ParquetWriter(
        file,
        schema,
        use_dictionary=["type"],
        compression=dict.fromkeys(scalars, "snappy"),
        write_statistics=scalars,
    )


def _require_finite(batch: pa.RecordBatch, folder: Path) -> None:
    vectors = batch["vector"]
    dim = vectors.type.list_size
    values = vectors.values.slice(vectors.offset * dim, len(vectors) * dim)
    is_finite = np.isfinite(values.to_numpy(zero_copy_only=False))
    if not is_finite.all():
        row = int(is_finite.argmin()) // dim
        raise ExportError(
            f"{folder}: the vector of {batch['type'][row]} {batch['id'][row].as_py()!r} is not "
            "finite, so no snapshot was written; restore the state from a backup, or learn anew"
        )


def _fingerprint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    return {"bytes": path.stat().st_size, "sha256": digest.hexdigest()}
