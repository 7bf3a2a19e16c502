"""Takes all the edges of one source, relation and target out of the graph.

Histories and pair counters lose them at once. Stored instances are masked on reading.
"""

from typing import NamedTuple

import numpy as np

from streamer.graph.arena import ENTRY_WORDS, held, latest, shrink
from streamer.graph.histories import NO_HISTORY, find_history
from streamer.graph.layout import IN, OUT, GraphArrays
from streamer.graph.pairs import forget_pair
from streamer.kernels import Array, Record, inner, kernel


class Removals(NamedTuple):
    source: Array  # slot
    relation: Array
    target: Array  # slot
    # Removals `bounds[i]` to `bounds[i + 1]` follow event i. Empty if there are none.
    bounds: Array


NO_REMOVALS = Removals._make(np.zeros(0, kind) for kind in (np.int32, np.int32, np.int32, np.int64))


@inner
def _forget_entries(
    graph: GraphArrays, node: Record, channel: int, neighbour: int, kept: Array
) -> bool:
    arena, limit = graph.arena, graph.stream[0].history_limit
    index = find_history(arena.histories, node, channel)
    if index == NO_HISTORY:
        return False
    ring, count = arena.histories[index].ring, 0
    for back in range(held(ring, limit) - 1, -1, -1):
        kept[count] = arena.entries[latest(ring, back, limit)]
        count += kept[count].neighbour != neighbour
    if count == held(ring, limit):
        return False
    shrink(arena.words, arena.free, ring, ENTRY_WORDS, limit, count)
    for rank in range(count):
        arena.entries[ring.start + rank] = kept[rank]
    return True


@kernel
def remove_edges(
    graph: GraphArrays, removals: Removals, start: int, stop: int, kept: Array
) -> None:
    """`kept` is scratch for a history's entries. An edge that is not there changes nothing."""
    for row in range(start, stop):
        source, target = graph.nodes[removals.source[row]], graph.nodes[removals.target[row]]
        relation = removals.relation[row]
        found = _forget_entries(graph, source, 2 * relation + OUT, target.number, kept)
        found |= _forget_entries(graph, target, 2 * relation + IN, source.number, kept)
        found |= forget_pair(graph.arena, source, target.number, relation)
        if found:
            source.has_removals = True
            graph.changed[removals.source[row]] = graph.changed[removals.target[row]] = True
            graph.stream[0].removals += 1
