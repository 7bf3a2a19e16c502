"""The files of a snapshot, written a batch at a time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamer.config import SnapshotSettings
from streamer.engine.walks import merged
from streamer.errors import ExportError
from streamer.snapshots import formats
from streamer.snapshots.baseline import (
    BASELINE_FILE,
    BASELINE_SCHEMA,
    EMBEDDINGS_FILE,
    baseline_batch,
    baseline_of,
)
from streamer.snapshots.changes import Changes
from streamer.snapshots.folder import Draft, drafting, writing_in
from streamer.snapshots.manifest import write_manifest
from streamer.snapshots.publisher import Publisher
from streamer.snapshots.tables import ParkedRows, parquet_writer, vectors_of, with_keys

Check = Callable[[], None]


class Captured(NamedTuple):
    """A table with `type`, `id`, `vector` and `number`, which ascends in both its parts."""

    rows: ParkedRows
    spilled: Iterator[pa.RecordBatch] | None = None  # yet to be read from the engine


@dataclass(frozen=True)
class Contents:
    """Everything in a snapshot."""

    publisher: Publisher
    embeddings: Captured
    settings: SnapshotSettings
    description: Mapping[str, Any]  # for the manifest
    further: Mapping[str, Captured] = field(default_factory=dict)  # by file name


def write_snapshot(
    folder: Path,
    contents: Contents,
    until: str | None = None,
    check: Check = lambda: None,
    earlier_in: Path | None = None,
) -> Path:
    """Publish the next snapshot in `folder`, or that of a period, and release `contents`.

    `check` is called before each batch, and may raise to give up. Earlier periods may also lie in
    the folder `earlier_in`.
    """
    with ExitStack() as parked:
        for table in contents.embeddings, *contents.further.values():
            parked.enter_context(table.rows)
        with writing_in(folder):
            embeddings = _whole(contents.embeddings, folder, parked, check)
            further = {
                name: _whole(each, folder, parked, check) for name, each in contents.further.items()
            }
        with drafting(folder, contents.publisher, until, earlier_in) as draft:
            findings = _write_embeddings(draft, embeddings, contents.settings, check)
            for name, rows in further.items():
                with parquet_writer(draft.path / name, _keyed_schema(rows)) as writer:
                    for batch in _keyed(rows, folder, check):
                        writer.write_batch(batch.drop_columns("number"))
            own: dict[str, Any] = {
                "name": draft.name,
                "number": draft.number,
                "rows": embeddings.count,
            }
            own |= contents.publisher.signature()
            write_manifest(draft.path, own | findings | dict(contents.description))
            return draft.publish()


def _whole(table: Captured, folder: Path, parked: ExitStack, check: Check) -> ParkedRows:
    if table.spilled is None:
        return table.rows
    whole = parked.enter_context(ParkedRows(folder, table.rows.schema))
    for batch in merged(iter(table.rows), table.spilled):
        check()
        whole.add(batch)
    return whole


def _write_embeddings(
    draft: Draft, rows: ParkedRows, settings: SnapshotSettings, check: Check
) -> dict[str, Any]:
    """In every format, with the changes. Returns what the manifest says of them."""
    folder = draft.path
    schema = _keyed_schema(rows)
    dim = schema.field("vector").type.list_size
    with ExitStack() as files:
        outputs = [
            files.enter_context(parquet_writer(folder / EMBEDDINGS_FILE, schema)).write_batch
        ]
        for name, writer in formats.WRITERS.items():
            if name in settings.formats:
                outputs.append(files.enter_context(writer(folder, rows.count, dim)))
        baseline_file = files.enter_context((folder / BASELINE_FILE).open("wb"))
        baseline = files.enter_context(pa.ipc.new_stream(baseline_file, BASELINE_SCHEMA))
        base = files.enter_context(baseline_of(draft.previous, dim))
        changes = Changes(folder, schema, base, settings.tolerance, files) if base else None
        for numbered in _keyed(rows, folder.parent, check):
            batch, numbers = numbered.drop_columns("number"), numbered["number"].to_numpy()
            for add in outputs:
                add(batch)
            vectors = vectors_of(batch)
            published = changes.add(batch, numbers) if changes else vectors
            baseline.write_batch(baseline_batch(numbers, vectors, published))
        return {
            "dim": dim,
            "ids": {name: formats.ID_NOTES[name] for name in ("parquet", *settings.formats)},
            **(changes.finish() if changes else {"changes": None, "drift": None}),
        }


def _keyed_schema(rows: ParkedRows) -> pa.Schema:
    return rows.schema.remove(rows.schema.get_field_index("number")).append(
        pa.field("key", pa.int64())
    )


def _keyed(rows: ParkedRows, folder: Path, check: Check) -> Iterator[pa.RecordBatch]:
    for batch in rows:
        check()
        is_finite = np.isfinite(vectors_of(batch))
        if not is_finite.all():
            # The message is logged, and an erasure cannot reach logs, so it names no id.
            node_type = batch["type"][int(is_finite.all(1).argmin())].as_py()
            raise ExportError(
                f"{folder}: the vector of a node of type {node_type!r} is not "
                "finite, so no snapshot was written; restore the state from a backup, or learn anew"
            )
        yield with_keys(batch)
