"""Snapshots of made-up rows, which need no engine."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.config import SnapshotSettings
from streamer.snapshots.publisher import Publisher
from streamer.snapshots.tables import ParkedRows
from streamer.snapshots.writer import Captured, Contents, write_snapshot
from streamer.store import Identity

PUBLISHER = Publisher(Identity("made-up", predates_id=False))
ANOTHER = Publisher(Identity("another", predates_id=False))


def batch_of(vectors, numbers=None, ids=None, node_type="user"):
    numbers = np.arange(len(vectors)) if numbers is None else np.array(numbers, np.int64)
    values = np.asarray(vectors, np.float32)
    columns = {
        "type": pa.array([node_type] * len(numbers), pa.string()),
        "id": pa.array(ids or [f"é,{number}" for number in numbers], pa.string()),
        "vector": pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]),
    }
    return pa.record_batch(columns | dict.fromkeys(["events", "last_seen", "number"], numbers))


def write_batches(folder, batches, check=lambda: None, publisher=PUBLISHER, **settings):
    rows = ParkedRows(None, batches[0].schema)
    for batch in batches:
        rows.add(batch)
    return write_snapshot(
        folder, Contents(publisher, Captured(rows), SnapshotSettings(**settings), {}), check=check
    )


def write(folder, value=1.0):
    return write_batches(folder, [batch_of(np.full((3, 4), value))])


def checked_manifest(snapshot):
    manifest = json.loads((snapshot / "manifest.json").read_text())
    files = {path.name: path.read_bytes() for path in snapshot.iterdir()}
    del files["manifest.json"]
    assert manifest["files"] == {
        name: {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in files.items()
    }
    assert manifest["rows"] == pq.read_table(snapshot / "embeddings.parquet").num_rows
    return manifest
