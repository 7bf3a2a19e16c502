"""What a learned encoder reads of a node: two rings of neighbours, and meta-path instances.

For an event, these are the latest entries that are not at its time. For the stored graph, they are
a random sample, ties included, with ages counted from the node's last event.
"""

from typing import NamedTuple

from streamer.config import MAX_HOPS
from streamer.draws import SURROUNDINGS, below, draw, scramble
from streamer.examples import BLANK, Surroundings
from streamer.graph.arena import held, latest
from streamer.graph.board import claim, finish
from streamer.graph.counters import age_at
from streamer.graph.histories import NO_HISTORY, ageing_rate, find_history, latest_untied
from streamer.graph.instances import NO_ENTRY
from streamer.graph.layout import GraphArrays, slot_of
from streamer.graph.versions import node_at
from streamer.kernels import Array, Record, inner, kernel

# A prime above any history's length: its multiples visit every entry once before any twice.
ENTRY_STRIDE = 1_000_003
NODES_PER_CLAIM = 32


class Row(NamedTuple):
    """One node's part of `Surroundings`, and the moment that it is seen from."""

    slots: Array
    age: Array
    kind: Array
    time: int
    is_event: bool


@inner
def _entry(graph: GraphArrays, ring: Record, row: Row, rank: int, bits: int) -> int:
    """No two ranks give the same entry."""
    limit = graph.stream[0].history_limit
    if not row.is_event:
        count = held(ring, limit)
        if rank >= count:
            return NO_ENTRY
        return latest(ring, (below(bits, count) + rank * ENTRY_STRIDE) % count, limit)
    start, stop = latest_untied(graph, ring, row.time, limit // 2)
    if start + rank >= stop:
        return NO_ENTRY
    entry = latest(ring, start + rank, limit)
    return NO_ENTRY if graph.arena.entries[entry].time == row.time else entry


@inner
def _put(graph: GraphArrays, index: int, channel: int, row: Row, column: int) -> None:
    entry = graph.arena.entries[index]
    row.slots[column] = slot_of(graph.slot_index, entry.neighbour)
    row.age[column] = age_at(row.time, entry.time) * ageing_rate(graph, channel)
    row.kind[column] = channel


@kernel
def _read_ring(graph: GraphArrays, slot: int, row: Row, start: int, stop: int, bits: int) -> None:
    """The node's histories take turns, so that a busy relation never crowds out a rare one."""
    directory, column = node_at(graph, slot).directory, start
    first = below(bits, directory.added)
    for rank in range(stop - start):
        before = column
        for turn in range(directory.added):
            history = graph.arena.histories[directory.start + (first + turn) % directory.added]
            entry = _entry(graph, history.ring, row, rank, scramble(bits + turn))
            if entry != NO_ENTRY:
                _put(graph, entry, history.channel, row, column)
                column += 1
                if column == stop:
                    return
        if column == before:
            return


@kernel
def _walk(graph: GraphArrays, slot: int, path: int, row: Row, start: int, bits: int) -> bool:
    """Fill columns with one instance of the path. At a dead end, leave them blank."""
    for hop in range(graph.paths[path].hops):
        channel, entry, bits = graph.paths[path].channels[hop], NO_ENTRY, scramble(bits)
        index = find_history(graph.arena.histories, node_at(graph, slot), channel)
        if index != NO_HISTORY:
            ring = graph.arena.histories[index].ring
            first, stop = latest_untied(graph, ring, row.time, graph.reading[0].near)
            entry = _entry(graph, ring, row, below(bits, stop - first), scramble(~bits))
        if entry == NO_ENTRY:
            for column in range(start, start + hop):
                row.slots[column], row.age[column], row.kind[column] = BLANK, 0, 0
            return False
        _put(graph, entry, channel, row, start + hop)
        row.kind[start + hop], slot = path, row.slots[start + hop]
    return True


@kernel
def read_surroundings(graph: GraphArrays, slot: int, row: Row, occasion: int) -> None:
    """Fill a blank row. The sample differs with `occasion`."""
    near, far, paths = graph.reading[0].near, graph.reading[0].far, len(graph.paths)
    bits = scramble(draw(graph.stream[0].seed, occasion, SURROUNDINGS))
    if not row.is_event:  # an event's source may be blank in a query, and numbered in the stream
        bits = scramble(bits ^ graph.nodes[slot].number)
    _read_ring(graph, slot, row, 0, near, bits)
    for column in range(near if far else 0):
        start, bits = near + column * far, scramble(bits)
        _read_ring(graph, row.slots[column], row, start, start + far, bits)
    start, path, failures = near + near * far, below(bits, paths), 0
    while start < len(row.slots) and failures < paths:
        bits = scramble(~bits)
        if _walk(graph, slot, path, row, start, bits):
            start, failures = start + MAX_HOPS, 0
        else:
            failures += 1
        path = (path + 1) % paths


@kernel
def sample_surroundings(
    graph: GraphArrays, occasion: int, out: Surroundings[Array], board: Array
) -> None:
    while True:
        start, stop = claim(board, NODES_PER_CLAIM, len(out.centre))
        if start == stop:
            return
        for at in range(start, stop):
            slot = out.centre[at]
            row = Row(out.slots[at], out.age[at], out.kind[at], graph.nodes[slot].last_seen, False)
            read_surroundings(graph, slot, row, occasion)
        finish(board, stop - start)
