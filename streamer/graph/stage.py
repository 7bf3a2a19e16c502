"""The graph stage: read an event's example from what came before it, then add the event."""

from typing import NamedTuple

import numpy as np

from streamer.draws import SAMPLE, below, draw
from streamer.examples import POOL_SIZE, Examples
from streamer.graph.arena import HEADROOM_WORDS, held
from streamer.graph.counters import count_event, observe_gap
from streamer.graph.features import read_features
from streamer.graph.histories import read_history, read_latest, remember
from streamer.graph.instances import blank_repeats, keep_in_pool, read_instances, walk_fresh
from streamer.graph.layout import CLOCK_WINDOW, ENTRY, IN, INSTANCE, OUT, Events, GraphArrays
from streamer.graph.matching import Prefixes, new_prefixes, read_matches
from streamer.graph.negatives import draw_negatives
from streamer.graph.pairs import count_pair
from streamer.graph.removal import Removals, remove_edges
from streamer.graph.surroundings import Row, read_surroundings
from streamer.kernels import Array, inlined, kernel, prefetch

EVENTS_AHEAD = 4
NODE_LINES = 4


class Scratch(NamedTuple):
    fresh: Array  # INSTANCE, one for each walker
    prefixes: Prefixes
    entries: Array  # ENTRY, as many as a history holds


def new_scratch(walkers: int, history_limit: int) -> Scratch:
    return Scratch(np.zeros(walkers, INSTANCE), new_prefixes(), np.zeros(history_limit, ENTRY))


@kernel
def read_example(
    graph: GraphArrays,
    events: Events,
    event: int,
    scratch: Scratch,
    examples: Examples[Array],
    row: int,
) -> int:
    """Fill a blank row whose candidates are set. Returns how many fresh instances there are."""
    time, relation = events.time[event], events.relation[event]
    source = graph.nodes[events.source[event]]
    examples.relation[row] = relation
    examples.weight[row] = events.weight[event]
    examples.source[row] = events.source[event]
    fresh, has_features = scratch.fresh, not examples.vectors_only[row]
    if has_features:
        for slot in examples.candidates[row]:
            for line in range(NODE_LINES):
                prefetch(graph.nodes, slot, line)
    if graph.reading[0].as_in_papers:
        read_latest(graph, source, time, examples.history[row], examples.history_age[row])
    else:
        read_history(graph, source, time, examples, row)
    found = walk_fresh(graph, source, relation, time, fresh)
    read_instances(graph, source, time, fresh, found, examples, row)
    if graph.reading[0].as_in_papers:
        blank_repeats(examples, row)
    if has_features:
        read_features(graph, time, examples, row)
        if not graph.reading[0].as_in_papers:
            read_matches(graph, time, scratch.prefixes, examples, row)
    # A query with no candidate has no features, but needs the encoder.
    if graph.reading[0].near and (has_features or not examples.candidates.shape[1]):
        around = examples.around[row], examples.around_age[row], examples.around_kind[row]
        seen = Row(around[0], around[1], around[2], time, True)
        read_surroundings(graph, events.source[event], seen, graph.stream[0].events)
    return found


@inlined
def _touch(graph: GraphArrays, slot: int, node_type: int, time: int) -> None:
    node = graph.nodes[slot]
    if not node.events:
        node.first_seen = node.last_seen = time
        node.type = node_type
        graph.stream[0].met = max(graph.stream[0].met, slot)
    node.named_at = graph.stream[0].events
    node.last_seen = max(node.last_seen, time)
    node.events += 1
    graph.changed[slot] = True


@inlined
def _add_event(graph: GraphArrays, events: Events, event: int) -> float:
    """Returns the weight of the pair's earlier events."""
    stream = graph.stream[0]
    time, relation, weight = events.time[event], events.relation[event], events.weight[event]
    source, target = graph.nodes[events.source[event]], graph.nodes[events.target[event]]
    repeats = count_pair(graph.arena, stream, source, target.number, relation, time, weight)
    if not repeats:
        count_event(source.novel_sent, time, 1.0, stream)
        count_event(target.novel_received, time, 1.0, stream)
    if count_event(source.sent, time, weight, stream):
        observe_gap(stream, source.sent.gap)
    if count_event(target.received, time, weight, stream):
        observe_gap(stream, target.received.gap)
    remember(graph, source, 2 * relation + OUT, target.number, time)
    remember(graph, target, 2 * relation + IN, source.number, time)
    _touch(graph, events.source[event], graph.relations[relation].src_type, time)
    if events.target[event] != events.source[event]:
        _touch(graph, events.target[event], graph.relations[relation].dst_type, time)
    stream.recent_times[stream.events % CLOCK_WINDOW] = time
    stream.events += 1
    return repeats


@inlined
def _prefetch_ahead(graph: GraphArrays, slots: Array, event: int) -> None:
    """A large graph waits on memory, so load later events' nodes, then what those point to."""
    last, arena = len(slots) - 1, graph.arena
    for line in range(NODE_LINES):
        prefetch(graph.nodes, slots[min(event + 3 * EVENTS_AHEAD, last)], line)
    node = graph.nodes[slots[min(event + 2 * EVENTS_AHEAD, last)]]
    prefetch(arena.histories, node.directory.start, 0)
    for line in range(min(node.pairs_capacity, 8)):
        prefetch(arena.pairs, node.pairs_start, line)
    for line in range(held(node.pool, POOL_SIZE)):
        prefetch(arena.instances, node.pool.start, line)
    node = graph.nodes[slots[min(event + EVENTS_AHEAD, last)]]
    for index in range(node.directory.start, node.directory.start + min(node.directory.added, 4)):
        ring = arena.histories[index].ring
        newest = (ring.added - 1) & (graph.stream[0].history_limit - 1)
        prefetch(arena.entries, ring.start + newest, 0)


@kernel
def learn_events(
    graph: GraphArrays,
    events: Events,
    removals: Removals,
    start: int,
    scratch: Scratch,
    examples: Examples[Array],
    probes: Examples[Array],
    features_one_in: int,
) -> int:
    """Read and add events from `start`, until the arena runs short. Returns the next event.

    Event i fills row i of `examples`, and of `probes` (whose candidates are set) if it has rows.
    """
    for event in range(start, len(events.time)):
        if graph.arena.free[0] + HEADROOM_WORDS > len(graph.arena.words):
            return event
        _prefetch_ahead(graph, events.source, event)
        _prefetch_ahead(graph, events.target, event)
        if len(probes.source):
            read_example(graph, events, event, scratch, probes, event)
        lot = draw(graph.stream[0].seed, graph.stream[0].events, SAMPLE)
        examples.vectors_only[event] = below(lot, features_one_in) != 0
        examples.candidates[event, 0] = events.target[event]
        if not graph.reading[0].as_in_papers:  # or else they have been drawn by degree
            draw_negatives(graph, events.relation[event], examples, event)
        found = read_example(graph, events, event, scratch, examples, event)
        keep_in_pool(graph, graph.nodes[events.source[event]], scratch.fresh, found)
        examples.repeats[event] = _add_event(graph, events, event)
        if len(removals.bounds):
            first, stop = removals.bounds[event], removals.bounds[event + 1]
            remove_edges(graph, removals, first, stop, scratch.entries)
    return len(events.time)


@kernel
def read_examples(
    graph: GraphArrays, events: Events, scratch: Scratch, examples: Examples[Array]
) -> None:
    """Read each event as if it were the stream's next, and change nothing."""
    for event in range(len(events.time)):
        read_example(graph, events, event, scratch, examples, event)
