"""The graph stage for a block of events on many threads, with the results of `stage.py`.

Adding an event needs nothing that is read for it, so the whole block is added first, node by node,
and each event is then read from the versions that this leaves. Each sweep is cut into parts, and
starts when the last has ended:

1. Add the writes. A part has all those of some nodes.
2. Walk and read each event's past. A part has all the events of some sources, because each refills
   its source's pool. Beside that, count novel pairs at targets, and in one job, go through the
   events in order for what they do to the stream, and for their negatives.
3. Read features.
4. Release the blocks that only versions used.
"""

from typing import NamedTuple

from streamer.examples import Examples
from streamer.graph import stage
from streamer.graph.adding import add_to_node, add_to_stream, count_novelty, ends_of
from streamer.graph.arena import SIZE_CLASSES, copy_words, is_short, release
from streamer.graph.board import claim, finish, wait_for
from streamer.graph.histories import NO_HISTORY, find_history
from streamer.graph.instances import keep_in_pool
from streamer.graph.layout import IN, MARKS, OUT, Events, GraphArrays, Versions
from streamer.graph.pairs import detach_pairs
from streamer.graph.versions import detach_directory, detach_entries, slot_in, write_in
from streamer.kernels import Array, Record, inner, kernel, prefetch

ADD, FOLLOW_STREAM, READ_PAST, COUNT_NOVELTY, READ_REST, RELEASE = range(6)


class Block(NamedTuple):
    """A *place* is a write's row in `Versions.keys`."""

    jobs: Array  # JOB
    stream: Array  # [1] the graph's own; each thread's counts the events before the one at hand
    lists: Array  # [more than parts, SIZE_CLASSES] free blocks, as in `Arena.free`
    slots: Array  # by place
    places: Array  # by write
    outcomes: Array  # OUTCOME, by place
    left: Array  # [places, KINDS_LEFT, 2] first word and size of each block left to versions
    readers: Array  # the events, part after part
    reader_places: Array  # of those events' sources
    features_one_in: int


@kernel
def index_writes(versions: Versions, slots: Array, places: Array, leaders: Array) -> None:
    """`leaders` gives all events of a source the same one of them, early or late by chance."""
    keys, start = versions.keys, 0
    for stop in range(1, len(keys) + 1):
        slot = slot_in(keys[start])
        if stop == len(keys) or slot_in(keys[stop]) != slot:
            versions.marks[slot % MARKS] = True
            leader = write_in(keys[start + slot % (stop - start)]) // 2
            for place in range(start, stop):
                write = write_in(keys[place])
                slots[place], places[write], leaders[write] = slot, place, leader
            start = stop


@inner
def _turn_to(graph: GraphArrays, event: int) -> None:
    graph.stream[0].events = graph.versions.first_event + event


@inner
def _add(graph: GraphArrays, events: Events, block: Block, place: int) -> None:
    versions = graph.versions
    stage.prefetch_ahead(graph, graph.nodes, block.slots, place)
    later = write_in(versions.keys[min(place + 2 * stage.EVENTS_AHEAD, len(versions.keys) - 1)])
    prefetch(graph.nodes, ends_of(events, later // 2, later % 2)[1], 0)
    event, direction = divmod(write_in(versions.keys[place]), 2)
    slot, other = ends_of(events, event, direction)
    node, left, relation = graph.nodes[slot], block.left[place], events.relation[event]
    versions.nodes[place] = node
    versions.buckets[place, 0] = 0
    detach_directory(graph, node, left)
    index = find_history(graph.arena.histories, node, 2 * relation + direction)
    if index != NO_HISTORY:
        detach_entries(graph, graph.arena.histories[index].ring, events.time[event], left)
    if direction == OUT:
        partner = graph.nodes[other].number
        detach_pairs(graph, node, partner, events, event, left, versions.buckets[place])
    _turn_to(graph, event)
    add_to_node(graph, events, event, direction, block.outcomes[place])


@inner
def _follow_stream(
    graph: GraphArrays, events: Events, block: Block, examples: Examples[Array], event: int
) -> None:
    later = min(event + 2 * stage.EVENTS_AHEAD, len(events.time) - 1)
    prefetch(graph.nodes, events.target[later], 0)
    prefetch(block.outcomes, block.places[2 * later + OUT], 0)
    prefetch(block.outcomes, block.places[2 * later + IN], 0)
    at_source = block.outcomes[block.places[2 * event + OUT]]
    at_target = block.outcomes[block.places[2 * event + IN]]
    stage.choose_candidates(graph, events, event, examples, block.features_one_in)
    add_to_stream(graph, events, event, at_source, at_target)
    examples.repeats[event] = at_source.repeats


@inner
def _count_novelty(graph: GraphArrays, events: Events, block: Block, place: int) -> None:
    later = min(place + 2 * stage.EVENTS_AHEAD, len(block.slots) - 1)
    prefetch(graph.nodes, block.slots[later], stage.NODE_LINES - 1)
    prefetch(graph.versions.nodes, later, stage.NODE_LINES - 1)
    event, direction = divmod(write_in(graph.versions.keys[place]), 2)
    novel = graph.nodes[block.slots[place]].novel_received
    graph.versions.nodes[place].novel_received = novel
    if direction == IN:
        _turn_to(graph, event)
        at_source = block.outcomes[block.places[2 * event + OUT]]
        count_novelty(novel, at_source, events, event, graph.stream[0])


@inner
def _do(
    graph: GraphArrays,
    events: Events,
    block: Block,
    scratch: stage.Scratch,
    examples: Examples[Array],
    probes: Examples[Array],
    kind: int,
    row: int,
) -> None:
    if kind == ADD:
        _add(graph, events, block, row)
    elif kind == FOLLOW_STREAM:
        _follow_stream(graph, events, block, examples, row)
    elif kind == READ_PAST:
        event, later = block.readers[row], min(row + stage.EVENTS_AHEAD, len(block.readers) - 1)
        stage.prefetch_ahead(graph, graph.versions.nodes, block.reader_places, row)
        prefetch(graph.nodes, events.source[block.readers[later]], 2)  # the line of its pool
        _turn_to(graph, event)
        if len(probes.source):
            stage.read_past(graph, events, event, scratch.walkers, probes)
        found = stage.read_past(graph, events, event, scratch.walkers, examples)
        keep_in_pool(graph, graph.nodes[events.source[event]], scratch.walkers.fresh, found)
    elif kind == COUNT_NOVELTY:
        _count_novelty(graph, events, block, row)
    elif kind == READ_REST:
        _turn_to(graph, row)
        if len(probes.source):
            stage.read_rest(graph, events.time[row], scratch.prefixes, probes, row)
        if not examples.vectors_only[row]:
            stage.read_rest(graph, events.time[row], scratch.prefixes, examples, row)
    else:
        for left in block.left[row]:
            if left[1]:
                release(graph.arena.words, graph.arena.free, left[0], left[1])
                left[1] = 0


@inner
def _swap_in(graph: GraphArrays, block: Block, job: Record) -> None:
    free = graph.arena.free
    if job.lists >= 0:
        copy_words(block.lists[job.lists], 0, free, len(free) - SIZE_CLASSES, SIZE_CLASSES)
    if job.kind == FOLLOW_STREAM:
        graph.stream[0] = block.stream[0]


@inner
def _swap_out(graph: GraphArrays, block: Block, job: Record) -> None:
    free = graph.arena.free
    if job.lists >= 0:
        copy_words(free, len(free) - SIZE_CLASSES, block.lists[job.lists], 0, SIZE_CLASSES)
    if job.kind == FOLLOW_STREAM:
        block.stream[0] = graph.stream[0]


@kernel
def sweep(
    graph: GraphArrays,
    events: Events,
    block: Block,
    scratch: stage.Scratch,
    examples: Examples[Array],
    probes: Examples[Array],
    board: Array,
) -> None:
    """Once the arena is short, all jobs stop where they are, and the next call takes them up."""
    while True:
        number, stop = claim(board, 1, len(block.jobs))
        if number == stop:
            return
        job = block.jobs[number]
        wait_for(board, job.after)
        _swap_in(graph, block, job)
        row, kind, stop = job.start, job.kind, job.stop
        while row < stop and not is_short(graph.arena):
            _do(graph, events, block, scratch, examples, probes, kind, row)
            row += 1
        job.start = row
        _swap_out(graph, block, job)
        finish(board, 1)
