"""Samples of the whole stored graph, ties included: neighbourhoods and rehearsal walks."""

from streamer.draws import (
    NEIGHBOURHOOD,
    REHEARSAL_NEGATIVE,
    REHEARSAL_START,
    REHEARSAL_WALK,
    below,
    draw,
    scramble,
)
from streamer.examples import BLANK, NEIGHBOURHOOD_SIZE, WALK_LENGTH, Neighbourhoods, Walks
from streamer.graph.arena import held
from streamer.graph.board import claim, finish
from streamer.graph.layout import NO_NODE, GraphArrays, slot_of
from streamer.kernels import Array, Record, inner, kernel, prefetch

# A prime above any node count: multiples of it visit every node once before any twice.
START_STRIDE = 2**31 - 1
# After a lowered limit or much expiry, most slots may be vacant.
MOST_START_TRIES = 256
NODES_AHEAD = 16
NODES_PER_CLAIM = 256


@inner
def stored_degree(graph: GraphArrays, node: Record) -> int:
    count = 0
    for index in range(node.directory.start, node.directory.start + node.directory.added):
        count += held(graph.arena.histories[index].ring, graph.stream[0].history_limit)
    return count


@inner
def stored_entry(graph: GraphArrays, node: Record, rank: int) -> int:
    """The index of entry `rank` of the node's histories, laid end to end."""
    index = node.directory.start
    while rank >= held(graph.arena.histories[index].ring, graph.stream[0].history_limit):
        rank -= held(graph.arena.histories[index].ring, graph.stream[0].history_limit)
        index += 1
    entry: int = graph.arena.histories[index].ring.start + rank
    return entry


@inner
def _prefetch_ahead(graph: GraphArrays, slots: Array, row: int) -> None:
    last = len(slots) - 1
    prefetch(graph.nodes, slots[min(row + 3 * NODES_AHEAD, last)], 0)
    directory = graph.nodes[slots[min(row + 2 * NODES_AHEAD, last)]].directory
    prefetch(graph.arena.histories, directory.start, 0)
    directory = graph.nodes[slots[min(row + NODES_AHEAD, last)]].directory
    for index in range(directory.start, directory.start + min(directory.added, 4)):
        prefetch(graph.arena.entries, graph.arena.histories[index].ring.start, 0)


@inner
def _sample_neighbours(graph: GraphArrays, node: Record, bits: int, neighbours: Array) -> None:
    """All of them if they fit, or evenly spaced ones from a random offset."""
    degree = stored_degree(graph, node)
    count = min(degree, NEIGHBOURHOOD_SIZE)
    offset = below(scramble(bits ^ node.number), degree)
    for column in range(count):
        rank = column if count == degree else (column * degree + offset) // NEIGHBOURHOOD_SIZE
        entry = graph.arena.entries[stored_entry(graph, node, rank)]
        neighbours[column] = slot_of(graph.slot_index, entry.neighbour)


@kernel
def sample_neighbourhoods(
    graph: GraphArrays, occasion: int, out: Neighbourhoods[Array], board: Array
) -> None:
    """Fill blank rows."""
    bits = draw(graph.stream[0].seed, occasion, NEIGHBOURHOOD)
    while True:
        start, stop = claim(board, NODES_PER_CLAIM, len(out.centre))
        if start == stop:
            return
        for row in range(start, stop):
            _prefetch_ahead(graph, out.centre, row)
            _sample_neighbours(graph, graph.nodes[out.centre[row]], bits, out.neighbours[row])
        # In a loop of their own, these loads from all over the nodes overlap.
        for row in range(start, stop):
            for column in range(NEIGHBOURHOOD_SIZE):
                prefetch(graph.nodes, out.neighbours[min(row + NODES_AHEAD, stop - 1), column], 0)
                out.degree[row, column] = graph.nodes[out.neighbours[row, column]].events
        finish(board, stop - start)


@kernel
def walk_graph(graph: GraphArrays, first_walk: int, out: Walks[Array]) -> None:
    """Random walks, numbered from `first_walk`, and negatives from the ends of other walks."""
    stream, count = graph.stream[0], len(out.start)
    for row in range(count):
        slot = 1 + (first_walk + row) % stream.slots * START_STRIDE % stream.slots
        lot = draw(stream.seed, first_walk + row, REHEARSAL_START)
        for _ in range(MOST_START_TRIES):
            if graph.nodes[slot].number != NO_NODE:
                break
            slot, lot = 1 + below(lot, stream.slots), scramble(lot)
        out.start[row] = BLANK if graph.nodes[slot].number == NO_NODE else slot
    bits = draw(stream.seed, first_walk, REHEARSAL_WALK)
    # All walks take each hop together, so that their waits on memory overlap.
    for hop in range(WALK_LENGTH):
        here = out.hops[:, hop - 1] if hop else out.start[:]
        for row in range(count):
            _prefetch_ahead(graph, here, row)
            node = graph.nodes[here[row]]
            degree, bits = stored_degree(graph, node), scramble(bits)
            out.hops[row, hop] = BLANK
            if degree:
                entry = graph.arena.entries[stored_entry(graph, node, below(bits, degree))]
                out.hops[row, hop] = slot_of(graph.slot_index, entry.neighbour)
    bits = draw(stream.seed, first_walk, REHEARSAL_NEGATIVE)
    for group in range(len(out.negatives)):
        for column in range(out.negatives.shape[1]):
            bits = scramble(bits)
            out.negatives[group, column] = out.hops[below(bits, count), bits % WALK_LENGTH]


@kernel
def keep_distinct(slots: Array, seen: Array) -> int:
    """Move each slot's first mention to the front, and return their count. `seen` stays False."""
    count = 0
    for slot in slots:
        if slot != BLANK and not seen[slot]:
            seen[slot] = True
            slots[count] = slot
            count += 1
    for slot in slots[:count]:
        seen[slot] = False
    return count
