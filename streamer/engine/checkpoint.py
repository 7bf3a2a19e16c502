"""A learner's whole state into one commit, and back."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import msgspec

from streamer.config import Settings
from streamer.engine.learner import Learner
from streamer.engine.ledger import Ledger
from streamer.engine.opening import HEADER_BLOB, Header
from streamer.engine.rehearsal import RehearsalCredit
from streamer.engine.repeats import Repeats
from streamer.examples import SLOT_FIELDS
from streamer.graph import saving
from streamer.graph.graph import Graph
from streamer.models.rows import RowTable
from streamer.packed import PackedRows, pack_arrays, unpack_arrays
from streamer.record_rows import RecordRows
from streamer.sources.times import TimeBase
from streamer.store.store import Store

REPEATS_TABLE = "repeats"


class Changes(NamedTuple):
    tables: Mapping[str, Iterable[PackedRows]]
    blobs: Mapping[str, bytes]


def _node_tables(learner: Learner) -> dict[str, RowTable | RecordRows]:
    encoding = learner.model.encoding
    of_features = encoding.tables() if encoding else {}
    return {**learner.model.tables, **of_features, **learner.records.tables()}


def changes(
    learner: Learner, ledger: Ledger, times: TimeBase, repeats: Repeats, status: dict[str, Any]
) -> Changes:
    """All that the next commit holds. Rows are packed as they are asked for.

    The model catches up first. The open batch stays open, and is stored as it is.
    """
    graph, model = learner.graph, learner.model
    learner.settle()
    tables = saving.changed_rows(graph)
    for name, table in _node_tables(learner).items():
        tables[name] = table.changed_rows(graph.numbers)
    tables[REPEATS_TABLE] = repeats.changed_rows()
    header = Header(
        settings=msgspec.to_builtins(learner.settings),
        ledger=ledger,
        time_base=times.to_json(),
        schema=graph.schema.to_json(),
        rehearsal=asdict(learner.credit),
        event_ids=repeats.count,
        status=status,
    )
    blobs = {
        HEADER_BLOB: msgspec.json.encode(header),
        "graph": pack_arrays(saving.small_arrays(graph)),
        "model": pack_arrays(model.small_arrays()),
        "batch": pack_arrays(learner.batch.arrays(graph.numbers)),
        "records": learner.records.to_blob(graph.numbers),
    }
    return Changes(tables, blobs)


def mark_stored(learner: Learner, repeats: Repeats) -> None:
    repeats.mark_stored()
    saving.mark_stored(learner.graph)
    for table in _node_tables(learner).values():
        table.mark_stored()


def restore(store: Store, header: Header, settings: Settings) -> Learner:
    small = {name: unpack_arrays(store.blob(name) or b"") for name in ("graph", "model", "batch")}
    graph = Graph(settings, header.schema)
    saving.restore(graph, small["graph"], store.rows)
    learner = Learner(settings, graph)
    learner.credit = RehearsalCredit(**header.rehearsal)
    learner.records.waiting = graph.slots_of(learner.records.restore(store.blob("records") or b""))
    learner.share_records()
    learner.settle()
    learner.model.restore(small["model"])
    learner.model.reserve(graph.ids.used)
    for name, table in _node_tables(learner).items():
        for run in store.rows(name):
            table.restore(graph.slots_of(run.keys), run, is_stored=True)
    batch = small["batch"] | {name: graph.slots_of(small["batch"][name]) for name in SLOT_FIELDS}
    events_before = int(graph.stream["events"]) - len(batch["source"])
    learner.batch = learner.new_batch(events_before)
    learner.batch.restore(batch)
    return learner
