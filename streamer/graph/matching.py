"""Counts the instances of a meta-path between a source and each candidate, from both ends.

Walkers sample a few instances, and seldom hit a given candidate. Here all but a path's last hop
are followed from the source once, and each candidate's own history supplies the last.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.examples import (
    ALL_MATCHES,
    BLANK,
    CLOSE_MATCHES,
    MATCH_FEATURES,
    MATCHES,
    NEAR_MATCHES,
    RECENT_MATCHES,
    Examples,
)
from streamer.graph.arena import latest
from streamer.graph.counters import age_at
from streamer.graph.histories import NO_HISTORY, find_history, latest_untied
from streamer.graph.layout import NO_NODE, GraphArrays, slot_of
from streamer.graph.versions import node_at
from streamer.kernels import Array, Record, inlined, inner, kernel

# Each hop reads this many of a history's latest entries, and the first of three keeps fewer.
FAN_OUT = 32
FIRST_FAN_OUT = 8
BUCKETS = 1024
# Lifts one good instance clear of 0 on the model's log scale.
GAIN = 32.0

PREFIX = np.dtype(
    [
        ("number", "i8"),  # of the node that it ends at
        ("time", "i8"),  # of its last edge
        ("rank", "i4"),  # of its first edge among the source's latest
        ("share", "f4"),  # less for a way through a busy node
        ("following", "i4"),  # in its bucket, or 0
    ],
    align=True,
)


class Prefixes(NamedTuple):
    """A chained hash table of the ways from the source to a path's last node but one."""

    heads: Array  # [BUCKETS], all 0 between uses
    items: Array  # PREFIX, from 1
    firsts: Array  # the numbers reached by the first hop


def new_prefixes() -> Prefixes:
    items = np.zeros(1 + FIRST_FAN_OUT * FAN_OUT, PREFIX)
    return Prefixes(np.zeros(BUCKETS, np.int32), items, np.zeros(FAN_OUT, np.int64))


@inner
def _add(prefixes: Prefixes, count: int, entry: Record, rank: int, share: float) -> int:
    """Returns the new count. Only the latest of the edges from one node to another is kept."""
    bucket = entry.neighbour % BUCKETS
    head = prefixes.items[prefixes.heads[bucket]]
    if head.number == entry.neighbour and head.rank == rank:
        return count
    item = prefixes.items[count + 1]
    item.number, item.time, item.rank, item.share = entry.neighbour, entry.time, rank, share
    item.following, prefixes.heads[bucket] = prefixes.heads[bucket], count + 1
    return count + 1


@inner
def _recent(graph: GraphArrays, node: Record, channel: int, time: int) -> tuple[int, int, int]:
    """A history's index, and from and up to how far back its entries are to be read."""
    index = find_history(graph.arena.histories, node, channel)
    if index == NO_HISTORY:
        return index, 0, 0
    most = min(FAN_OUT, graph.stream[0].history_limit // 2)
    start, stop = latest_untied(graph, graph.arena.histories[index].ring, time, most)
    return index, start, stop


@inner
def _entry(graph: GraphArrays, history: int, back: int) -> Record:
    ring = graph.arena.histories[history].ring
    return graph.arena.entries[latest(ring, back, graph.stream[0].history_limit)]


@inlined
def _leads_on(entry: Record, source: Record, time: int) -> bool:
    leads: bool = entry.time != time and entry.neighbour != source.number
    return leads


@inner
def follow_prefixes(
    graph: GraphArrays, source: Record, path: Record, time: int, prefixes: Prefixes
) -> int:
    """Fill the table, and return its count."""
    count, rank = 0, 0
    history, start, stop = _recent(graph, source, path.channels[0], time)
    for back in range(start, stop):
        first = _entry(graph, history, back)
        is_new = _leads_on(first, source, time)
        for earlier in prefixes.firsts[:rank]:
            is_new &= earlier != first.neighbour
        if not is_new:
            continue
        if path.hops == 2:
            count = _add(prefixes, count, first, rank, 1.0)
        elif rank == FIRST_FAN_OUT:
            break
        else:
            middle = node_at(graph, slot_of(graph.slot_index, first.neighbour))
            onward, nearest, furthest = _recent(graph, middle, path.channels[1], time)
            share = 1 / math.sqrt(max(furthest - nearest, 1))
            for step in range(nearest, furthest):
                second = _entry(graph, onward, step)
                if _leads_on(second, source, time):
                    count = _add(prefixes, count, second, rank, share)
        prefixes.firsts[rank] = first.neighbour
        rank += 1
    return count


@inner
def _meet(
    graph: GraphArrays, target: Record, channel: int, time: int, prefixes: Prefixes, features: Array
) -> None:
    """`channel` leads from the candidate back along the path's last hop."""
    rates = graph.stream[0].rates
    decays = not graph.relations[channel // 2].is_fact
    history, start, stop = _recent(graph, target, channel, time)
    previous = NO_NODE
    for back in range(start, stop):
        last = _entry(graph, history, back)
        if last.neighbour == previous or last.time == time:
            continue
        previous, index = last.neighbour, prefixes.heads[last.neighbour % BUCKETS]
        while index:
            item = prefixes.items[index]
            index = item.following
            if item.number == last.neighbour and slot_of(graph.slot_index, item.number) != BLANK:
                mass = GAIN / (1 + item.rank)
                age, apart = decays * age_at(time, last.time), decays * age_at(item.time, last.time)
                features[ALL_MATCHES] += mass * item.share
                features[RECENT_MATCHES] += mass * item.share / (1 + age * rates[1])
                features[CLOSE_MATCHES] += mass / (1 + apart * rates[0])
                features[NEAR_MATCHES] += mass / (1 + apart * rates[1])


@kernel
def read_matches(
    graph: GraphArrays, time: int, prefixes: Prefixes, examples: Examples[Array], row: int
) -> None:
    source = node_at(graph, examples.source[row])
    for rank, path in enumerate(graph.matched[examples.relation[row]]):
        count = follow_prefixes(graph, source, path, time, prefixes) if path.hops else 0
        if not count:
            continue
        backwards = path.channels[path.hops - 1] ^ 1
        for column, slot in enumerate(examples.candidates[row]):
            if slot != BLANK:
                features = examples.candidate_features[
                    row, column, MATCHES + rank * MATCH_FEATURES :
                ]
                _meet(graph, node_at(graph, slot), backwards, time, prefixes, features)
        for item in prefixes.items[1 : count + 1]:
            prefixes.heads[item.number % BUCKETS] = 0
