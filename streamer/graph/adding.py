"""What an event does to each of its two nodes, and to the stream."""

import numpy as np

from streamer.graph.arena import push
from streamer.graph.counters import count_event, observe_gap
from streamer.graph.histories import remember
from streamer.graph.layout import IN, MAX_TARGETS, OUT, Events, GraphArrays
from streamer.graph.pairs import count_pair
from streamer.kernels import Record, inlined, inner

# What a write found at its node that matters beyond it.
OUTCOME = np.dtype(
    [
        ("gap", "f4"),  # that the event ended, or 0
        ("repeats", "f4"),  # at the source, the weight of the pair's earlier events
        ("is_first", "?"),  # the node had no event
        ("is_new_channel", "?"),
    ],
    align=True,
)


@inner
def ends_of(events: Events, event: int, direction: int) -> tuple[int, int]:
    """The slots of the node that sees the event in this direction, and of the other one."""
    source, target = events.source[event], events.target[event]
    return (source, target) if direction == OUT else (target, source)


@inner
def add_to_node(
    graph: GraphArrays, events: Events, event: int, direction: int, outcome: Record
) -> None:
    """Changes no other node. The source's turn comes before the target's."""
    stream, (slot, other) = graph.stream[0], ends_of(events, event, direction)
    time, relation, weight = events.time[event], events.relation[event], events.weight[event]
    node, partner = graph.nodes[slot], graph.nodes[other].number
    horizon = events.horizon[event]
    if direction == OUT:
        outcome.repeats = count_pair(graph.arena, stream, node, partner, events, event)
        count_novelty(node.novel_sent, outcome, events, event, stream)
    counter = node.sent if direction == OUT else node.received
    outcome.gap = counter.gap if count_event(counter, time, horizon, weight, stream) else 0
    outcome.is_new_channel = remember(graph, node, 2 * relation + direction, partner, time, horizon)
    outcome.is_first = not node.events
    if outcome.is_first:
        signature = graph.relations[relation]
        node.type = signature.src_type if direction == OUT else signature.dst_type
        node.first_seen = node.last_seen = time
    node.named_at = stream.events
    node.first_seen, node.last_seen = min(node.first_seen, time), max(node.last_seen, time)
    node.events += direction == OUT or slot != other
    graph.changed[slot] = True


@inlined
def count_novelty(
    counter: Record, at_source: Record, events: Events, event: int, stream: Record
) -> None:
    """Apart from the rest of a target's turn, because only the source knows if the pair is new."""
    if not at_source.repeats:
        count_event(counter, events.time[event], events.horizon[event], 1.0, stream)


@inner
def add_to_stream(
    graph: GraphArrays, events: Events, event: int, at_source: Record, at_target: Record
) -> None:
    """A relation's first event into a node makes it a possible negative."""
    stream, arena = graph.stream[0], graph.arena
    for direction in OUT, IN:
        outcome = at_source if direction == OUT else at_target
        if outcome.gap:
            observe_gap(stream, outcome.gap)
        stream.met = max(stream.met, outcome.is_first * ends_of(events, event, direction)[0])
    if at_target.is_new_channel:
        targets = graph.relations[events.relation[event]].targets
        index = push(arena.words, arena.free, targets, 1, MAX_TARGETS)
        arena.words[index] = graph.nodes[events.target[event]].number
    stream.events += 1
