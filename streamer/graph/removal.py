"""Takes the edges of one source, relation and target out of the graph, or just one of them.

Histories and pair counters lose them at once. Stored instances are masked on reading.
"""

from typing import NamedTuple

import numpy as np

from streamer.events import MAX_TICKS
from streamer.graph.arena import ENTRY_WORDS, held, latest, shrink
from streamer.graph.histories import NO_HISTORY, find_history
from streamer.graph.layout import IN, OUT, GraphArrays
from streamer.graph.pairs import reduce_pair
from streamer.kernels import Array, Record, inner, kernel


class Removals(NamedTuple):
    source: Array  # slot
    relation: Array
    target: Array  # slot
    time: Array
    is_single: Array
    rows: Array  # of a database that gave the edge, so that `time` is exact; 0 if unknown
    # Removals `bounds[i]` to `bounds[i + 1]` follow event i. Empty if there are none.
    bounds: Array


NO_REMOVALS = Removals._make(np.zeros(0, kind) for kind in ["i4"] * 3 + ["i8", "?", "i8", "i8"])


@inner
def _choose(graph: GraphArrays, removals: Removals, row: int) -> tuple[int, int, int, float]:
    """Which entries go: from which time, up to which, and at most how many. And what share stays.

    The source's history decides. If none of the pair's entries there would stay, all go.
    """
    arena, limit, time = graph.arena, graph.stream[0].history_limit, removals.time[row]
    source, partner = graph.nodes[removals.source[row]], graph.nodes[removals.target[row]].number
    index = find_history(arena.histories, source, 2 * removals.relation[row] + OUT)
    count, later, single = 0, 0, 0
    if index != NO_HISTORY:
        ring = arena.histories[index].ring
        for back in range(held(ring, limit)):
            entry = arena.entries[latest(ring, back, limit)]
            if entry.neighbour == partner:
                single = entry.time if not count or entry.time == time else single
                count, later = count + 1, later + (entry.time > time)
    if removals.is_single[row] and removals.rows[row] > 1:  # the history may have lost some
        return time, time, 1, 1 - 1 / max(count, removals.rows[row])
    if removals.is_single[row] and count > 1:
        return single, single, 1, (count - 1) / count
    if not removals.is_single[row] and later:
        return -MAX_TICKS, time, limit, later / count
    return -MAX_TICKS, MAX_TICKS, limit, 0.0


@inner
def _forget_entries(
    graph: GraphArrays,
    node: Record,
    channel: int,
    neighbour: int,
    chosen: tuple[int, int, int, float],
    kept: Array,
) -> bool:
    arena, limit = graph.arena, graph.stream[0].history_limit
    index = find_history(arena.histories, node, channel)
    if index == NO_HISTORY:
        return False
    (first, last, left, _), ring, count = chosen, arena.histories[index].ring, 0
    for back in range(held(ring, limit) - 1, -1, -1):
        kept[count] = arena.entries[latest(ring, back, limit)]
        if left and kept[count].neighbour == neighbour and first <= kept[count].time <= last:
            left -= 1
        else:
            count += 1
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
        relation, chosen = removals.relation[row], _choose(graph, removals, row)
        found = _forget_entries(graph, source, 2 * relation + OUT, target.number, chosen, kept)
        found |= _forget_entries(graph, target, 2 * relation + IN, source.number, chosen, kept)
        if chosen[3] < 1:
            found |= reduce_pair(graph.arena, source, target.number, relation, chosen[3])
        if found:
            source.has_removals = True
            graph.changed[removals.source[row]] = graph.changed[removals.target[row]] = True
            graph.stream[0].removals += 1
