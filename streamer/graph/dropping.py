"""Takes whole relations out of nodes, and gives the remaining relations and paths their new ids."""

import numpy as np

from streamer.graph.arena import (
    ENTRY_WORDS,
    HISTORY_WORDS,
    INSTANCE_WORDS,
    PAIR_WORDS,
    held,
    latest,
    shrink,
)
from streamer.graph.graph import Graph
from streamer.graph.layout import HISTORY, INSTANCE, MAX_CHANNELS, GraphArrays
from streamer.graph.pairs import bucket_count, bucket_span
from streamer.graph.schema import DROPPED, Renumbering
from streamer.kernels import Array, Record, inner, kernel


@inner
def _renumber_histories(graph: GraphArrays, node: Record, relations: Array, kept: Array) -> bool:
    arena, limit = graph.arena, graph.stream[0].history_limit
    count, has_changed = 0, False
    for history in arena.histories[node.directory.start :][: node.directory.added]:
        relation = relations[history.channel // 2]
        has_changed |= relation != history.channel // 2
        if relation != DROPPED:
            kept[count] = history
            kept[count].channel = 2 * relation + history.channel % 2
            count += 1
        elif history.ring.added:
            shrink(arena.words, arena.free, history.ring, ENTRY_WORDS, limit, 0)
    if has_changed:
        shrink(arena.words, arena.free, node.directory, HISTORY_WORDS, MAX_CHANNELS, count)
        for rank in range(count):
            arena.histories[node.directory.start + rank] = kept[rank]
    return has_changed


@inner
def _renumber_pool(graph: GraphArrays, node: Record, paths: Array, kept: Array) -> bool:
    arena, limit = graph.arena, graph.reading[0].pool_limit
    count, has_changed = 0, False
    for back in range(held(node.pool, limit) - 1, -1, -1):
        instance = arena.instances[latest(node.pool, back, limit)]
        has_changed |= paths[instance.path] != instance.path
        if paths[instance.path] != DROPPED:
            kept[count] = instance
            kept[count].path = paths[instance.path]
            count += 1
    if has_changed:
        shrink(arena.words, arena.free, node.pool, INSTANCE_WORDS, limit, count)
        for rank in range(count):
            arena.instances[node.pool.start + rank] = kept[rank]
    return has_changed


@inner
def _renumber_pairs(graph: GraphArrays, node: Record, relations: Array) -> bool:
    """A pair's bucket follows from its partner alone, so each bucket only closes its gaps."""
    pairs, has_changed = graph.arena.pairs, False
    for bucket in range(bucket_count(node)):
        start, stop = bucket_span(pairs, node, bucket)
        end = start
        for index in range(start, stop):
            relation = relations[pairs[index].relation]
            has_changed |= relation != pairs[index].relation
            if relation != DROPPED:
                pairs[index].relation = relation
                if end < index:
                    pairs[end] = pairs[index]
                end += 1
        for word in range(end * PAIR_WORDS, stop * PAIR_WORDS):
            graph.arena.words[word] = 0
    if has_changed:
        node.changed_buckets = -1
    return has_changed


@kernel
def _renumber(
    graph: GraphArrays, slots: Array, new_ids: Renumbering, histories: Array, instances: Array
) -> None:
    for slot in slots:
        node = graph.nodes[slot]
        graph.changed[slot] |= _renumber_histories(graph, node, new_ids.relations, histories)
        graph.changed[slot] |= _renumber_pool(graph, node, new_ids.paths, instances)
        graph.changed[slot] |= _renumber_pairs(graph, node, new_ids.relations)


def renumber_nodes(graph: Graph, slots: Array, new_ids: Renumbering) -> None:
    """Those that change are marked for the next commit."""
    histories = np.zeros(MAX_CHANNELS, HISTORY)
    instances = np.zeros(graph.arrays.reading[0]["pool_limit"], INSTANCE)
    _renumber(graph.arrays, slots, new_ids, histories, instances)
