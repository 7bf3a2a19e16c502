"""Where a source's likely targets lie, so that a query need not score every node."""

import numpy as np

from streamer.examples import BLANK, COUNTER_FEATURES
from streamer.graph.arena import held, latest
from streamer.graph.counters import age_at, read_counter
from streamer.graph.histories import NO_HISTORY, find_history
from streamer.graph.layout import IN, GraphArrays, slot_of
from streamer.graph.matching import BUCKETS, Prefixes, follow_prefixes, new_prefixes
from streamer.kernels import Array, kernel, prefetch

# A target's standing: the features of what it has received, then its events in one relation.
POPULARITY = COUNTER_FEATURES
NODES_AHEAD = 16
# Of the history at a path's last node but one, this many entries are read.
LAST_FAN_OUT = 128


@kernel
def _read_standings(
    graph: GraphArrays, slots: Array, relation: int, time: int, standings: Array
) -> None:
    last, histories = len(slots) - 1, graph.arena.histories
    for row, slot in enumerate(slots):
        for line in range(3):
            prefetch(graph.nodes, slots[min(row + 2 * NODES_AHEAD, last)], line)
        prefetch(histories, graph.nodes[slots[min(row + NODES_AHEAD, last)]].directory.start, 0)
        node, own, counted = graph.nodes[slot], 0, 0
        read_counter(node.received, time, graph.stream[0], standings[row], 0)
        for index in range(node.directory.start, node.directory.start + node.directory.added):
            counted += histories[index].ring.added
            if histories[index].channel == 2 * relation + IN:
                own = histories[index].ring.added
        # A removal cuts a history's count to what it holds, so a hub's is scaled back up.
        is_cut = own and node.events > max(counted, graph.stream[0].history_limit)
        standings[row, POPULARITY] = own * node.events / counted if is_cut else own


def standings_of(graph: GraphArrays, slots: Array, relation: int, time: int) -> Array:
    """[slots, POPULARITY + 1]."""
    standings = np.zeros((len(slots), POPULARITY + 1), np.float32)
    _read_standings(graph, slots, relation, time, standings)
    return standings


@kernel
def _follow_path(
    graph: GraphArrays, source: int, relation: int, rank: int, time: int, prefixes: Prefixes
) -> int:
    path = graph.matched[relation, rank]
    count = follow_prefixes(graph, graph.nodes[source], path, time, prefixes) if path.hops else 0
    for item in prefixes.items[1 : count + 1]:
        prefixes.heads[item.number % BUCKETS] = 0
    return count


def ways_along(
    graph: GraphArrays, source: int, relation: int, rank: int, time: int
) -> tuple[Array, Array]:
    """The PREFIX items of one of the relation's matched paths, and each one's first node."""
    prefixes = new_prefixes()
    ways = prefixes.items[1 : 1 + _follow_path(graph, source, relation, rank, time, prefixes)]
    return ways, prefixes.firsts[ways["rank"]]


@kernel
def _take_last_hop(
    graph: GraphArrays, ways: Array, channel: int, ends: Array, masses: Array
) -> int:
    stream, count = graph.stream[0], 0
    for way in ways:
        node = graph.nodes[slot_of(graph.slot_index, way.number)]
        index = find_history(graph.arena.histories, node, channel)
        if index == NO_HISTORY:
            continue
        ring = graph.arena.histories[index].ring
        entries = min(held(ring, stream.history_limit), LAST_FAN_OUT)
        for back in range(entries):
            entry = graph.arena.entries[latest(ring, back, stream.history_limit)]
            closeness = 1 / (1 + age_at(entry.time, way.time) * stream.rates[1])
            ends[count] = entry.neighbour
            masses[count] = (way.share / entries + closeness) / (1 + way.rank)
            count += 1
    return count


def path_ends(graph: GraphArrays, source: int, relation: int, time: int) -> tuple[Array, Array]:
    """The numbers at which the relation's matched paths end, and about how well each matches."""
    ends, masses = [np.zeros(0, np.int64)], [np.zeros(0, np.float32)]
    for rank, path in enumerate(graph.matched[relation]):
        if not path["hops"] or source == BLANK:
            break
        ways, _ = ways_along(graph, source, relation, rank, time)
        room = len(ways) * LAST_FAN_OUT
        reached, mass = np.empty(room, np.int64), np.empty(room, np.float32)
        count = _take_last_hop(graph, ways, int(path["channels"][path["hops"] - 1]), reached, mass)
        ends.append(reached[:count])
        masses.append(mass[:count])
    numbers, places = np.unique(np.concatenate(ends), return_inverse=True)
    return numbers, np.bincount(places, np.concatenate(masses), len(numbers))
