"""Meta-path instances: walkers that find them, and the pool in which a node keeps the latest."""

from typing import NamedTuple

import numpy as np

from streamer.config import MAX_HOPS
from streamer.draws import WALK, below, draw, scramble
from streamer.examples import BLANK, Examples
from streamer.graph.arena import INSTANCE_WORDS, held, latest, push
from streamer.graph.histories import NO_HISTORY, ageing_rate, count_ties, find_history
from streamer.graph.layout import INSTANCE, MAX_CHANNELS, NO_NODE, OUT, Events, GraphArrays, slot_of
from streamer.graph.pairs import is_removed
from streamer.graph.versions import node_at
from streamer.kernels import Array, Record, inlined, inner, kernel, prefetch

# A walker picks among this many of a history's latest entries.
WALK_FAN_OUT = 32
PATH_CODES = 2**16
EVENTS_PER_WALK = 8  # at most
NO_ENTRY = NO_PATH = -1


class Walkers(NamedTuple):
    each: int  # for an event
    fresh: Array  # INSTANCE, one for each walker
    ends: Array  # by event, of its walkers in `fresh`
    bits: Array  # by event, its latest draw
    is_open: Array  # by channel, whether a walk may start with it; all False between walks


def new_walkers(each: int) -> Walkers:
    ends, bits = np.zeros((2, EVENTS_PER_WALK), np.int64)
    fresh = np.zeros(each * EVENTS_PER_WALK, INSTANCE)
    return Walkers(each, fresh, ends, bits, np.zeros(MAX_CHANNELS, np.bool_))


@inner
def _pick_entry(graph: GraphArrays, node: Record, channel: int, time: int, bits: int) -> int:
    """A recent entry of the node's history that is not at `time`."""
    index = find_history(graph.arena.histories, node, channel)
    if index == NO_HISTORY:
        return NO_ENTRY
    ring, limit = graph.arena.histories[index].ring, graph.stream[0].history_limit
    ties = count_ties(graph.arena.entries, ring, time, limit)
    choices = min(held(ring, limit) - ties, WALK_FAN_OUT)
    if choices == 0:
        return NO_ENTRY
    entry = latest(ring, ties + below(bits, choices), limit)
    return NO_ENTRY if graph.arena.entries[entry].time == time else entry


@inner
def _mark_channels(graph: GraphArrays, node: Record, marks: Array, value: bool) -> None:
    for index in range(node.directory.start, node.directory.start + node.directory.added):
        marks[graph.arena.histories[index].channel] = value


@inner
def _pick_path(
    graph: GraphArrays, node: Record, end_type: int, time: int, bits: int, is_open: Array
) -> int:
    """A path that the node can start, and if there is one, that ends at the wanted type."""
    while True:
        best = 0  # a priority, with the path in its low bits, so that no branch is mispredicted
        for number, path in enumerate(graph.paths):
            priority = (scramble(bits + number) >> 1) | (path.end_type == end_type) << 62
            marked = priority - priority % PATH_CODES + number + 1
            best = max(best, marked * is_open[path.channels[0]])
        if not best:
            return NO_PATH
        chosen = best % PATH_CODES - 1
        channel = graph.paths[chosen].channels[0]
        if _pick_entry(graph, node, channel, time, 0) != NO_ENTRY:
            return chosen
        is_open[channel] = False


@inner
def _prefetch_standpoints(graph: GraphArrays, fresh: Array, walkers: int, hop: int) -> None:
    """Load the nodes that the walkers stand on, then their directories, all waits overlapping."""
    for instance in fresh[:walkers]:
        prefetch(graph.nodes, slot_of(graph.slot_index, instance.nodes[hop - 1]), 0)
    for instance in fresh[:walkers]:
        node = graph.nodes[slot_of(graph.slot_index, instance.nodes[hop - 1])]
        prefetch(graph.arena.histories, node.directory.start, 0)
    for instance in fresh[:walkers]:
        node = graph.nodes[slot_of(graph.slot_index, instance.nodes[hop - 1])]
        index = find_history(graph.arena.histories, node, graph.paths[instance.path].channels[hop])
        if index != NO_HISTORY:
            newest = latest(graph.arena.histories[index].ring, 0, graph.stream[0].history_limit)
            prefetch(graph.arena.entries, newest, 0)
            prefetch(graph.arena.entries, newest, -1)


@inner
def _take_hop(
    graph: GraphArrays, source: int, time: int, bits: int, instance: Record, hop: int
) -> bool:
    """Extend the instance along its path, if that has such a hop. False at a dead end."""
    path = graph.paths[instance.path]
    if hop >= path.hops:
        return True
    node = node_at(graph, slot_of(graph.slot_index, instance.nodes[hop - 1]) if hop else source)
    index = _pick_entry(graph, node, path.channels[hop], time, bits)
    if index == NO_ENTRY:
        return False
    entry = graph.arena.entries[index]
    if hop == 0 or entry.time > instance.newest:
        for earlier in range(hop):
            instance.older_by[earlier] += np.float32(entry.time - instance.newest)
        instance.newest = entry.time
    instance.nodes[hop] = entry.neighbour
    instance.older_by[hop] = instance.newest - entry.time
    prefetch(graph.slot_index, entry.neighbour & (len(graph.slot_index) - 1), 0)
    return True


@inner
def _start_walkers(
    graph: GraphArrays, node: Record, relation: int, time: int, bits: int, crowd: Walkers, at: int
) -> tuple[int, int]:
    """Give paths to the event's walkers, from `fresh[at]`. Returns their end, and the next bits."""
    if not node.directory.added:
        return at, bits
    end_type = graph.relations[relation].dst_type
    _mark_channels(graph, node, crowd.is_open, True)
    for walker in crowd.fresh[at : at + crowd.each]:
        bits = scramble(bits)
        walker.path = _pick_path(graph, node, end_type, time, bits, crowd.is_open)
        if walker.path == NO_PATH:
            break
        for hop in range(MAX_HOPS):
            walker.nodes[hop] = NO_NODE
        at += 1
    _mark_channels(graph, node, crowd.is_open, False)
    return at, bits


@kernel
def walk_fresh(graph: GraphArrays, events: Events, first: int, count: int, crowd: Walkers) -> int:
    """Walk for the stream's next `count` events, all as of now. Returns the instances in `fresh`.

    Only those of one event are of use. Walking for more loads what they will read, and is worth it
    in a large graph, because all walkers take each hop together and their waits overlap.
    """
    stream, fresh, ends, draws = graph.stream[0], crowd.fresh, crowd.ends, crowd.bits
    walkers = 0
    for rank in range(count):
        node = node_at(graph, events.source[first + rank])
        relation, time = events.relation[first + rank], events.time[first + rank]
        bits = draw(stream.seed, stream.events + rank, WALK)
        walkers, draws[rank] = _start_walkers(graph, node, relation, time, bits, crowd, walkers)
        ends[rank] = walkers
    for hop in range(MAX_HOPS):
        if not walkers:
            break
        if 0 < hop < MAX_HOPS - 1:
            _prefetch_standpoints(graph, fresh, walkers, hop)
        walkers = start = 0
        for rank in range(count):
            source, time = events.source[first + rank], events.time[first + rank]
            for walker in range(start, ends[rank]):
                draws[rank] = scramble(~draws[rank])
                if _take_hop(graph, source, time, draws[rank], fresh[walker], hop):
                    if walkers < walker:
                        fresh[walkers] = fresh[walker]
                    walkers += 1
            start, ends[rank] = ends[rank], walkers
    return walkers


@inner
def keep_in_pool(graph: GraphArrays, node: Record, fresh: Array, found: int) -> None:
    arena, limit = graph.arena, graph.reading[0].pool_limit
    for walker in range(found):
        index = push(arena.words, arena.free, node.pool, INSTANCE_WORDS, limit)
        arena.instances[index] = fresh[walker]


@inlined
def _edge_age(instance: Record, hop: int, time: int) -> float:
    age: float = abs(np.float32(time - instance.newest) + instance.older_by[hop])
    return age


@inner
def _has_removed_edge(graph: GraphArrays, slot: int, instance: Record) -> bool:
    node = graph.nodes[slot]
    path, here = graph.paths[instance.path], node.number
    for hop in range(path.hops):
        there, channel = instance.nodes[hop], path.channels[hop]
        source, target = (here, there) if channel % 2 == OUT else (there, here)
        sender = slot if source == node.number else slot_of(graph.slot_index, source)
        if is_removed(graph, sender, target, channel // 2):
            return True
        here = there
    return False


@inner
def read_instances(
    graph: GraphArrays,
    time: int,
    fresh: Array,
    found: int,
    examples: Examples[Array],
    row: int,
) -> None:
    """The fresh instances, then the pool's latest, less those with an edge at `time` or removed."""
    slot = examples.source[row]
    node, limit = graph.nodes[slot], graph.reading[0].pool_limit
    for column in range(min(found + held(node.pool, limit), examples.instances.shape[1])):
        if column < found:
            instance = fresh[column]
        else:
            instance = graph.arena.instances[latest(node.pool, column - found, limit)]
        hops = graph.paths[instance.path].hops
        has_tie = False
        for hop in range(hops):
            has_tie |= _edge_age(instance, hop, time) == 0
        if has_tie or (graph.stream[0].removals and _has_removed_edge(graph, slot, instance)):
            continue
        examples.instance_path[row, column] = instance.path
        for hop in range(hops):
            examples.instances[row, column, hop] = slot_of(graph.slot_index, instance.nodes[hop])
            rate = ageing_rate(graph, graph.paths[instance.path].channels[hop])
            examples.instance_age[row, column, hop] = _edge_age(instance, hop, time) * rate


@inner
def _are_alike(examples: Examples[Array], row: int, one: int, other: int) -> bool:
    nodes, ages = examples.instances[row], examples.instance_age[row]
    for hop in range(MAX_HOPS):
        if nodes[one, hop] != nodes[other, hop] or ages[one, hop] != ages[other, hop]:
            return False
    is_same_path: bool = examples.instance_path[row, one] == examples.instance_path[row, other]
    return is_same_path


@kernel
def blank_repeats(examples: Examples[Array], row: int) -> None:
    """Leave one of each instance, where walkers found it several times."""
    for column in range(examples.instances.shape[1]):
        if examples.instances[row, column, 0] == BLANK:
            continue
        for earlier in range(column):
            if _are_alike(examples, row, earlier, column):
                for hop in range(MAX_HOPS):
                    examples.instances[row, column, hop] = BLANK
                break
