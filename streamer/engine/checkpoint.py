"""A learner's whole state into one commit, and back."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from streamer.config import Settings
from streamer.engine import migration
from streamer.engine.admission import Admission
from streamer.engine.expiry import Expiry
from streamer.engine.learner import Learner
from streamer.engine.ledger import Ledger
from streamer.engine.opening import HEADER_BLOB, Header
from streamer.engine.rehearsal import RehearsalCredit
from streamer.engine.spill import TypeTally
from streamer.errors import StateError
from streamer.graph import saving
from streamer.graph.graph import Graph
from streamer.kernels import Array
from streamer.packed import NO_KEYS, PackedRows, pack_arrays, unpack_arrays
from streamer.sources.times import TimeBase
from streamer.store.faults import RESTORE
from streamer.store.overlay import Overlay
from streamer.store.store import Store

REPEATS_TABLE = "repeats"


class Changes(NamedTuple):
    """The arguments of `Store.commit`."""

    tables: Mapping[str, Iterable[PackedRows]]
    blobs: Mapping[str, bytes]
    deleted: Mapping[str, Array]
    keyed: Mapping[str, Mapping[bytes, bytes | None]]


def changed_tables(learner: Learner) -> tuple[dict[str, Iterator[PackedRows]], dict[str, Array]]:
    """The rows and the deleted keys, for the nodes in memory and those that have left it."""
    graph, residence = learner.graph, learner.residence
    tables = saving.changed_rows(graph, learner.housekeeping.lists)
    deleted = {"pairs": np.concatenate([NO_KEYS, *residence.deleted_buckets])}
    by_node = {name: table.changed_rows() for name, table in residence.tables().items()}
    for name, changed in (saving.changed_nodes(graph) | by_node).items():
        rows, gone = residence.paging.plan(name, changed)
        tables |= rows
        deleted |= gone
    return tables, deleted


def keyed_tables(learner: Learner, admission: Admission) -> list[Overlay]:
    return [*learner.residence.spill.tables, learner.deferred.table, *admission.tables]


def changes(
    learner: Learner, ledger: Ledger, times: TimeBase, admission: Admission, status: dict[str, Any]
) -> Changes:
    """All that the next commit holds. Rows are packed as they are asked for.

    The model catches up first. The open batch stays open, and is stored as it is.
    """
    graph, model, residence = learner.graph, learner.model, learner.residence
    lists = learner.housekeeping.lists
    learner.settle()
    tables, deleted = changed_tables(learner)
    tables[REPEATS_TABLE] = admission.repeats.changed_rows()
    admission.overlaps.flush()
    header = Header(
        settings=msgspec.to_builtins(learner.settings),
        ledger=ledger,
        time_base=times.to_json(),
        schema=graph.schema.to_json(),
        rehearsal=asdict(learner.credit),
        event_ids=admission.repeats.count,
        status=status,
    )
    blobs = {
        HEADER_BLOB: msgspec.json.encode(header),
        "graph": pack_arrays(saving.small_arrays(graph, lists)),
        "model": pack_arrays(model.small_arrays()),
        "batch": pack_arrays(learner.batch.arrays()),
        "event_weights": learner.event_weights.to_blob(),
        "records": learner.records.to_blob(),
        "spill": msgspec.json.encode((residence.spill.by_type, learner.housekeeping.expiry)),
    }
    keyed = {table.name: table.changes for table in keyed_tables(learner, admission)}
    return Changes(tables, blobs, deleted, keyed)


def mark_stored(learner: Learner, admission: Admission) -> None:
    """The changes are a commit's now. Once it is in the store, call `mark_written`."""
    admission.repeats.mark_stored()
    saving.mark_stored(learner.graph, learner.housekeeping.lists)
    learner.residence.paging.mark_stored()
    learner.residence.deleted_buckets.clear()
    for overlay in keyed_tables(learner, admission):
        overlay.hand_over()
    for table in learner.residence.tables().values():
        table.mark_stored()


def mark_written(learner: Learner, admission: Admission) -> None:
    for overlay in keyed_tables(learner, admission):
        overlay.settle()


def restore(
    store: Store, header: Header, settings: Settings, device: torch.device, times: TimeBase
) -> Learner:
    """Loads the nodes that were in memory, each into the slot that it had."""
    if (spill := store.blob("spill")) is None:
        raise StateError(f"{store.folder}: the state has no list of its spilled nodes; {RESTORE}")
    small = {name: unpack_arrays(store.blob(name) or b"") for name in ("graph", "model", "batch")}
    graph = Graph(settings, header.schema)
    small["graph"] = migration.graph_arrays(
        small["graph"], spill, len(graph.schema.relations), times
    )
    learner = Learner(settings, graph, device, store, times)
    node_rows = partial(learner.residence.paging.rows, store.rows)

    def fill_tables() -> None:
        for name, table in learner.residence.tables().items():
            for run in node_rows(name):
                table.restore(graph.slots_of(run.keys), run, is_stored=True)

    try:
        saving.restore_ids(graph, small["graph"], node_rows("ids"))
        learner.residence.spill.by_type, learner.housekeeping.expiry = msgspec.json.decode(
            spill, type=tuple[dict[int, TypeTally], Expiry]
        )
        learner.credit = RehearsalCredit(**header.rehearsal)
        learner.records.restore(store.blob("records") or b"")
        learner.share_records()
        learner.settle()
        learner.model.restore(small["model"])
        learner.model.reserve(graph.ids.used)
        # Most of the time goes to touching new memory, which two threads can do at once.
        learner.trainer.submit(fill_tables)
        saving.restore_nodes(
            graph, learner.housekeeping.lists, small["graph"], store.rows, node_rows
        )
        learner.trainer.drain()
    except BaseException:
        learner.trainer.stop()
        raise
    learner.event_weights.restore(store.blob("event_weights"), graph.arrays.nodes[: graph.ids.used])
    learner.residence.paging.resume()
    graph.resume(small["graph"]["returning"])
    learner.housekeeping.is_full()  # for the limit that the metrics show
    learner.batch = learner.new_batch(int(graph.stream["events"]) - len(small["batch"]["source"]))
    learner.batch.restore(small["batch"])
    return learner
