"""The graph stage: read an event's example from what came before it, then add the event."""

from typing import NamedTuple

import numpy as np

from streamer.draws import SAMPLE, below, draw
from streamer.examples import POOL_SIZE, Examples
from streamer.graph.adding import OUTCOME, add_to_node, add_to_stream, count_novelty
from streamer.graph.arena import held, is_short, latest
from streamer.graph.board import claim, finish
from streamer.graph.counters import has_later
from streamer.graph.features import read_features
from streamer.graph.histories import read_history, read_latest
from streamer.graph.instances import (
    EVENTS_PER_WALK,
    Walkers,
    blank_repeats,
    keep_in_pool,
    new_walkers,
    read_instances,
    walk_fresh,
)
from streamer.graph.layout import BEHIND, ENTRY, IN, LATE, OUT, Events, GraphArrays
from streamer.graph.matching import FIRST_FAN_OUT, Prefixes, new_prefixes, read_matches
from streamer.graph.negatives import draw_negatives, prefetch_negatives
from streamer.graph.removal import Removals, remove_edges
from streamer.graph.surroundings import Row, read_surroundings
from streamer.graph.versions import node_at
from streamer.kernels import CACHE_LINE_BYTES, Array, Record, inner, kernel, prefetch

EVENTS_AHEAD = 4
NODE_LINES = 4
LINE_ENTRIES = CACHE_LINE_BYTES // ENTRY.itemsize
EVENTS_PER_CLAIM = 32
# A graph of more nodes seldom fits in a processor's cache.
CACHED_NODES = 2**15


class Scratch(NamedTuple):
    walkers: Walkers
    prefixes: Prefixes
    entries: Array  # ENTRY, as many as a history holds
    outcomes: Array  # OUTCOME, by direction


def new_scratch(walkers: int, history_limit: int) -> Scratch:
    entries = np.zeros(history_limit, ENTRY)
    return Scratch(new_walkers(walkers), new_prefixes(), entries, np.zeros(2, OUTCOME))


@kernel
def read_past(
    graph: GraphArrays, events: Events, event: int, walkers: Walkers, examples: Examples[Array]
) -> int:
    """Start the event's blank row. Returns how many fresh instances there are."""
    time, relation, slot = events.time[event], events.relation[event], events.source[event]
    source = node_at(graph, slot)
    examples.relation[event] = relation
    examples.weight[event] = events.weight[event]
    examples.source[event] = slot
    if graph.reading[0].as_in_papers:
        read_latest(graph, source, time, examples.history[event], examples.history_age[event])
    else:
        read_history(graph, source, time, examples, event)
    found = walk_fresh(graph, events, event, 1, walkers)
    read_instances(graph, time, walkers.fresh, found, examples, event)
    if graph.reading[0].as_in_papers:
        blank_repeats(examples, event)
    return found


@inner
def _prefetch_step(graph: GraphArrays, slots: Array, step: int) -> None:
    """Load the nodes, in the next step their directories, and in the last their latest entries."""
    for slot in slots:
        if step == 0:
            for line in range(NODE_LINES):
                prefetch(graph.nodes, slot, line)
        elif step == 1:
            prefetch(graph.arena.histories, graph.nodes[slot].directory.start, 0)
            prefetch(graph.arena.histories, graph.nodes[slot].directory.start, 1)
        else:
            _prefetch_entries(graph, graph.nodes[slot].directory, 3)


@inner
def _prefetch_entries(graph: GraphArrays, directory: Record, most_lines: int) -> None:
    limit = graph.stream[0].history_limit
    for index in range(directory.start, directory.start + min(directory.added, 4)):
        ring = graph.arena.histories[index].ring
        for back in range(0, min(ring.added, most_lines * LINE_ENTRIES), LINE_ENTRIES):
            prefetch(graph.arena.entries, latest(ring, back, limit), 0)


@kernel
def read_rest(
    graph: GraphArrays, time: int, prefixes: Prefixes, examples: Examples[Array], row: int
) -> None:
    """Complete a row whose past and candidates are set. Only queries have no candidate."""
    if examples.candidates.shape[1]:
        for step in range(3 if graph.stream[0].slots > CACHED_NODES else 0):
            _prefetch_step(graph, examples.candidates[row], step)
            _prefetch_step(graph, examples.history[row, :FIRST_FAN_OUT], step)
        read_features(graph, time, examples, row)
        if not graph.reading[0].as_in_papers:
            read_matches(graph, time, prefixes, examples, row)
    if graph.reading[0].near:
        around = examples.around[row], examples.around_age[row], examples.around_kind[row]
        seen = Row(around[0], around[1], around[2], time, True)
        read_surroundings(graph, examples.source[row], seen, graph.stream[0].events)


@inner
def _sees_future(graph: GraphArrays, events: Events, event: int) -> bool:
    """Whether its features would hold later events, and so mislead the shared weights.

    That is accepted for a relation that is late as a whole, which would otherwise never be learned.
    """
    if events.lateness[event] == BEHIND:
        sent = node_at(graph, events.source[event]).sent
        return has_later(sent, events.time[event], events.horizon[event])
    is_late: bool = events.lateness[event] == LATE
    return is_late


@inner
def choose_candidates(
    graph: GraphArrays, events: Events, event: int, examples: Examples[Array], features_one_in: int
) -> None:
    """And whether they get features."""
    lot = draw(graph.stream[0].seed, graph.stream[0].events, SAMPLE)
    examples.vectors_only[event] = below(lot, features_one_in) != 0 or _sees_future(
        graph, events, event
    )
    examples.candidates[event, 0] = events.target[event]
    if not graph.reading[0].as_in_papers:  # or else they have been drawn by degree
        later = events.relation[min(event + EVENTS_AHEAD, len(events.time) - 1)]
        prefetch_negatives(graph, later, EVENTS_AHEAD, examples.candidates.shape[1])
        draw_negatives(graph, events.relation[event], examples, event)


@inner
def prefetch_ahead(graph: GraphArrays, nodes: Array, rows: Array, at: int) -> None:
    """A large graph waits on memory, so load later `rows` of `nodes`, then what those point to."""
    last, arena = len(rows) - 1, graph.arena
    for line in range(NODE_LINES):
        prefetch(nodes, rows[min(at + 3 * EVENTS_AHEAD, last)], line)
    node = nodes[rows[min(at + 2 * EVENTS_AHEAD, last)]]
    prefetch(arena.histories, node.directory.start, 0)
    for line in range(min(node.pairs_capacity, 8)):
        prefetch(arena.pairs, node.pairs_start, line)
    for line in range(held(node.pool, POOL_SIZE)):
        prefetch(arena.instances, node.pool.start, line)
    _prefetch_entries(graph, nodes[rows[min(at + EVENTS_AHEAD, last)]].directory, 1)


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
    at_source, at_target = scratch.outcomes[OUT], scratch.outcomes[IN]
    last_scouted = len(events.time) - EVENTS_PER_WALK if graph.stream[0].slots > CACHED_NODES else 0
    for event in range(start, len(events.time)):
        if is_short(graph.arena):
            return event
        time = events.time[event]
        prefetch_ahead(graph, graph.nodes, events.source, event + EVENTS_AHEAD)
        prefetch_ahead(graph, graph.nodes, events.target, event)
        if event % EVENTS_PER_WALK == 0 and event < last_scouted:
            walk_fresh(graph, events, event, EVENTS_PER_WALK, scratch.walkers)
        if len(probes.source):
            read_past(graph, events, event, scratch.walkers, probes)
            read_rest(graph, time, scratch.prefixes, probes, event)
        choose_candidates(graph, events, event, examples, features_one_in)
        found = read_past(graph, events, event, scratch.walkers, examples)
        if not examples.vectors_only[event]:
            read_rest(graph, time, scratch.prefixes, examples, event)
        keep_in_pool(graph, graph.nodes[events.source[event]], scratch.walkers.fresh, found)
        for direction in OUT, IN:
            add_to_node(graph, events, event, direction, scratch.outcomes[direction])
        novel = graph.nodes[events.target[event]].novel_received
        count_novelty(novel, at_source, events, event, graph.stream[0])
        add_to_stream(graph, events, event, at_source, at_target)
        examples.repeats[event] = at_source.repeats
        if len(removals.bounds):
            first, stop = removals.bounds[event], removals.bounds[event + 1]
            remove_edges(graph, removals, first, stop, scratch.entries)
    return len(events.time)


@kernel
def read_examples(
    graph: GraphArrays, events: Events, scratch: Scratch, examples: Examples[Array], board: Array
) -> None:
    """Read each event as if it were the stream's next, and change nothing."""
    while True:
        start, stop = claim(board, EVENTS_PER_CLAIM, len(events.time))
        if start == stop:
            return
        for event in range(start, stop):
            read_past(graph, events, event, scratch.walkers, examples)
            read_rest(graph, events.time[event], scratch.prefixes, examples, event)
        finish(board, stop - start)
