"""The graph stage: read an event's example from what came before it, then add the event."""

from streamer.config import MAX_HOPS
from streamer.draws import NEGATIVE, SAMPLE, below, draw, scramble
from streamer.examples import BLANK, IS_SOURCE, POOL_SIZE, RECEIVED, SENT, WALK_HITS, Examples
from streamer.graph.arena import HEADROOM_WORDS, held
from streamer.graph.counters import count_event, observe_gap, read_counter
from streamer.graph.histories import read_history, read_latest, remember
from streamer.graph.instances import blank_repeats, keep_in_pool, read_instances, walk_fresh
from streamer.graph.layout import CLOCK_WINDOW, IN, MAX_TARGETS, OUT, Events, GraphArrays, slot_of
from streamer.graph.pairs import count_pair, read_pair
from streamer.kernels import Array, Record, inlined, kernel, prefetch

# One negative in this many is a node never seen. Otherwise only true targets would ever be new,
# and the model would learn that unknown means likely.
BLANK_ONE_IN = 10
EVENTS_AHEAD = 4


@inlined
def draw_negatives(graph: GraphArrays, relation: int, candidates: Array) -> None:
    """Fill `candidates[1:]` evenly from the relation's earlier targets, never with the true one."""
    stream, targets = graph.stream[0], graph.relations[relation].targets
    bits = draw(stream.seed, stream.events, NEGATIVE)
    for column in range(1, len(candidates)):
        bits = scramble(bits)
        slot = BLANK
        if targets.added and bits % BLANK_ONE_IN:
            number = graph.arena.words[targets.start + below(bits, held(targets, MAX_TARGETS))]
            slot = slot_of(graph.slot_index, number)
        candidates[column] = BLANK if slot == candidates[0] else slot


@inlined
def _read_activity(node: Record, time: int, stream: Record, features: Array) -> None:
    read_counter(node.sent, time, stream, features, SENT)
    read_counter(node.received, time, stream, features, RECEIVED)


@inlined
def _read_candidates(graph: GraphArrays, time: int, examples: Examples[Array], row: int) -> None:
    stream, source = graph.stream[0], graph.nodes[examples.source[row]]
    for column in range(examples.candidates.shape[1]):
        slot = examples.candidates[row, column]
        if slot == BLANK:
            continue
        target, features = graph.nodes[slot], examples.candidate_features[row, column]
        _read_activity(target, time, stream, features)
        read_pair(graph.arena.pairs, stream, source, target, examples.relation[row], time, features)
        features[IS_SOURCE] = slot == examples.source[row]
        for hop in range(MAX_HOPS):
            hits = 0
            for instance in range(examples.instances.shape[1]):
                hits += examples.instances[row, instance, hop] == slot
            features[WALK_HITS + hop] = hits


@kernel
def read_example(
    graph: GraphArrays,
    events: Events,
    event: int,
    fresh: Array,
    examples: Examples[Array],
    row: int,
) -> int:
    """Fill a blank row whose candidates are set. Returns how many instances are in `fresh`."""
    time, relation = events.time[event], events.relation[event]
    source = graph.nodes[events.source[event]]
    examples.relation[row] = relation
    examples.weight[row] = events.weight[event]
    examples.source[row] = events.source[event]
    has_features = not examples.vectors_only[row]
    if has_features:
        for slot in examples.candidates[row]:
            prefetch(graph.nodes, slot, 0)
            prefetch(graph.nodes, slot, 1)
    if graph.reading[0].as_in_papers:
        read_latest(graph, source, time, examples.history[row], examples.history_age[row])
    else:
        read_history(graph, source, time, examples, row)
    found = walk_fresh(graph, source, relation, time, fresh)
    read_instances(graph, source, time, fresh, found, examples, row)
    if graph.reading[0].as_in_papers:
        blank_repeats(examples, row)
    if has_features:
        _read_activity(source, time, graph.stream[0], examples.source_features[row])
        _read_candidates(graph, time, examples, row)
    return found


@inlined
def _touch(graph: GraphArrays, slot: int, time: int) -> None:
    node = graph.nodes[slot]
    node.last_seen = max(node.last_seen, time) if node.events else time
    node.events += 1
    graph.changed[slot] = True


@inlined
def _add_event(graph: GraphArrays, events: Events, event: int) -> None:
    stream = graph.stream[0]
    time, relation, weight = events.time[event], events.relation[event], events.weight[event]
    source, target = graph.nodes[events.source[event]], graph.nodes[events.target[event]]
    count_pair(graph.arena, stream, source, target.number, relation, time, weight)
    if count_event(source.sent, time, weight, stream):
        observe_gap(stream, source.sent.gap)
    if count_event(target.received, time, weight, stream):
        observe_gap(stream, target.received.gap)
    remember(graph, source, 2 * relation + OUT, target.number, time)
    remember(graph, target, 2 * relation + IN, source.number, time)
    _touch(graph, events.source[event], time)
    if events.target[event] != events.source[event]:
        _touch(graph, events.target[event], time)
    stream.recent_times[stream.events % CLOCK_WINDOW] = time
    stream.events += 1


@inlined
def _prefetch_ahead(graph: GraphArrays, slots: Array, event: int) -> None:
    """A large graph waits on memory, so load later events' nodes, then what those point to."""
    last, arena = len(slots) - 1, graph.arena
    for line in range(3):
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
    start: int,
    fresh: Array,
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
            read_example(graph, events, event, fresh, probes, event)
        lot = draw(graph.stream[0].seed, graph.stream[0].events, SAMPLE)
        examples.vectors_only[event] = below(lot, features_one_in) != 0
        examples.candidates[event, 0] = events.target[event]
        if not graph.reading[0].as_in_papers:  # or else they have been drawn by degree
            draw_negatives(graph, events.relation[event], examples.candidates[event])
        found = read_example(graph, events, event, fresh, examples, event)
        keep_in_pool(graph, graph.nodes[events.source[event]], fresh, found)
        _add_event(graph, events, event)
    return len(events.time)


@kernel
def read_examples(
    graph: GraphArrays, events: Events, fresh: Array, examples: Examples[Array]
) -> None:
    """Read each event as if it were the stream's next, and change nothing."""
    for event in range(len(events.time)):
        read_example(graph, events, event, fresh, examples, event)
