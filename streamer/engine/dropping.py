"""Drops relations from a learner. All of it is in memory, so the next commit holds it whole."""

from collections.abc import Collection

import numpy as np

from streamer.engine.committer import Committer
from streamer.engine.learner import Learner
from streamer.engine.paging import pages_of
from streamer.engine.residence import Residence
from streamer.graph import saving
from streamer.graph.dropping import renumber_nodes
from streamer.graph.graph import Graph
from streamer.graph.layout import UNDATED
from streamer.graph.schema import DROPPED, Relation, Renumbering
from streamer.kernels import Array
from streamer.models.renumbering import renumber_model
from streamer.packed import PackedRows


def drop_relations(
    learner: Learner, commits: Committer, relations: Collection[Relation], record_types: bool
) -> Renumbering:
    """With the gate held. The other relations close up, so a later one finds an unused place.

    With `record_types`, node records do not keep a type that has no relation.
    """
    graph, schema = learner.graph, learner.graph.schema
    # 1. The open batch names relations and paths by their old ids.
    learner.close_batch()
    learner.settle()
    # 2. The schema, less the types that nothing else has named.
    types, tables = dict(schema.types), set(learner.residence.tables())
    new_ids, unused_types = schema.drop(relations, () if record_types else learner.records.types)
    # 3. Nodes of those types go, and the others lose their edges.
    _forget_types(learner, [types[name] for name in unused_types])
    for name in unused_types:
        learner.records.types.pop(name, None)
    learner.share_records()
    learner.settle()
    renumber_nodes(graph, graph.ids.occupied(), new_ids)
    _renumber_spilled(graph, learner.residence, new_ids)
    # 4. What the graph keeps by relation follows from the schema and the nodes.
    graph.release_blocks(graph.ids.occupied()[:0], graph.arrays.relations)
    graph.arrays.relations[:] = graph.arrays.matched[:] = 0
    graph.mirror_schema(0)
    learner.housekeeping.lists.rebuild(len(learner.residence))
    # 5. The weights.
    old_relations = _old_ids(new_ids.relations, len(schema.relations))
    graph.watermark.renumber(old_relations)
    old_paths = _old_ids(new_ids.paths, len(schema.paths))
    learner.trainer.run(renumber_model, learner.model, old_relations, old_paths)
    learner.share_schema()
    # 6. Stored rows that no change would reach: those of lists and of features that are gone.
    tables -= learner.residence.tables().keys()
    commits.replaced_tables |= {"negatives", *tables, *map(pages_of, tables)}
    commits.has_changes = True
    return new_ids


def _old_ids(new_ids: Array, count: int) -> Array:
    """By new id; -1 where there was none."""
    old_ids, kept = np.full(count, -1), np.flatnonzero(new_ids != DROPPED)
    old_ids[new_ids[kept]] = kept
    return old_ids


def _forget_types(learner: Learner, types: list[int]) -> None:
    residence, ids = learner.residence, learner.graph.ids
    slots = ids.occupied()
    if len(slots := slots[np.isin(ids.types[slots], types)]):
        residence.forget(slots)
    for node_type in types:
        residence.spill.expire(node_type, UNDATED + 1, residence.spilled(node_type) + 1)
        residence.spill.by_type.pop(node_type, None)
        learner.housekeeping.expiry.swept.pop(node_type, None)


def _renumber_spilled(graph: Graph, residence: Residence, new_ids: Renumbering) -> None:
    rewritten = []
    for _, nodes in residence.spill.scan():
        with residence.hosting():
            slots = residence.host(nodes)
            renumber_nodes(graph, slots, new_ids)
            if len(rows := np.flatnonzero(graph.arrays.changed[slots])):
                names = dict.fromkeys(name for row in rows for name in nodes[row])
                parts = {name: [nodes[row].get(name, b"") for row in rows] for name in names}
                parts |= saving.pack_whole(graph, slots[rows])
                rewritten.append((saving.records_of(graph, slots[rows]), parts))
    # After the scan, which would sort the table's changes anew for each run.
    while rewritten:
        records, parts = rewritten.pop()
        residence.spill.take(PackedRows.of(records["number"].copy(), parts["ids"]))
        residence.spill.put(records, parts)
