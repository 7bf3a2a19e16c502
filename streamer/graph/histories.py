"""Recent neighbours per node, relation and direction, each history allocated on first use."""

from streamer.examples import HISTORY_LENGTH, OTHER_IN, OTHER_OUT, SAME_RELATION, Examples
from streamer.graph.arena import ENTRY_WORDS, HISTORY_WORDS, held, latest, push
from streamer.graph.counters import age_at
from streamer.graph.layout import MAX_CHANNELS, OUT, GraphArrays, slot_of
from streamer.kernels import Array, Record, inlined, inner, kernel

NO_HISTORY = -1


@inlined
def find_history(histories: Array, node: Record, channel: int) -> int:
    for index in range(node.directory.start, node.directory.start + node.directory.added):
        if histories[index].channel == channel:
            return index
    return NO_HISTORY


@inner
def remember(
    graph: GraphArrays, node: Record, channel: int, neighbour: int, time: int, horizon: int
) -> bool:
    """Add a neighbour, in order of time. Returns whether the node had no such history."""
    arena = graph.arena
    index = find_history(arena.histories, node, channel)
    is_new = index == NO_HISTORY
    if is_new:
        index = push(arena.words, arena.free, node.directory, HISTORY_WORDS, MAX_CHANNELS)
        history = arena.histories[index]
        history.channel = channel
        history.ring.added = 0
        history.padding = 0
    ring, limit = arena.histories[index].ring, graph.stream[0].history_limit
    entries, later = arena.entries, 0
    while later < held(ring, limit) and time < entries[latest(ring, later, limit)].time <= horizon:
        later += 1
    if later == limit:  # older than all of a full history
        return False
    if not later:
        _spare_the_past(entries, ring, time, limit)
    push(arena.words, arena.free, ring, ENTRY_WORDS, limit)
    for back in range(later):
        entries[latest(ring, back, limit)] = entries[latest(ring, back + 1, limit)]
    entry = entries[latest(ring, later, limit)]
    entry.neighbour = neighbour
    entry.time = time
    return is_new


@inlined
def count_ties(entries: Array, ring: Record, time: int, limit: int) -> int:
    """How many of the newest entries are at `time`."""
    count = held(ring, limit)
    if not count or entries[latest(ring, 0, limit)].time != time:
        return 0
    # Spares a hub the scan when one timestamp fills its history.
    if entries[latest(ring, count - 1, limit)].time == time:
        return count
    ties = 1
    while entries[latest(ring, ties, limit)].time == time:
        ties += 1
    return ties


@inlined
def _spare_the_past(entries: Array, ring: Record, time: int, limit: int) -> None:
    """Once ties fill half a full history, the next pushes out the oldest tie.

    Otherwise a past that has vanished would tell a reader that the node is busy at this very time.
    """
    if ring.added >= limit and entries[latest(ring, limit // 2 - 1, limit)].time == time:
        ties = count_ties(entries, ring, time, limit)
        if ties >= limit // 2:
            for back in range(ties - 1, limit - 1):
                entries[latest(ring, back, limit)] = entries[latest(ring, back + 1, limit)]


@inner
def ageing_rate(graph: GraphArrays, channel: int) -> float:
    """Turns ticks into an example's ages. A fact never ages."""
    rate: float = 0 if graph.relations[channel // 2].is_fact else graph.stream[0].rates[0]
    return rate


@inner
def latest_untied(graph: GraphArrays, ring: Record, time: int, most: int) -> tuple[int, int]:
    """From and up to how far back lie the `most` latest entries past those at `time`."""
    limit = graph.stream[0].history_limit
    ties = count_ties(graph.arena.entries, ring, time, limit)
    return ties, min(held(ring, limit), ties + most)


@inner
def _copy_latest(
    graph: GraphArrays,
    history: Record,
    time: int,
    examples: Examples[Array],
    row: int,
    start: int,
    stop: int,
) -> int:
    """Fill columns from `start`, up to `stop`, with entries not at `time`. Returns the next one."""
    stream, entries = graph.stream[0], graph.arena.entries
    limit = stream.history_limit
    kind = OTHER_OUT if history.channel % 2 == OUT else OTHER_IN
    if history.channel == 2 * examples.relation[row] + OUT:
        kind = SAME_RELATION
    column, rate = start, ageing_rate(graph, history.channel)
    for back in range(count_ties(entries, history.ring, time, limit), held(history.ring, limit)):
        if column >= stop:
            break
        entry = entries[latest(history.ring, back, limit)]
        if entry.time != time:
            examples.history[row, column] = slot_of(graph.slot_index, entry.neighbour)
            examples.history_age[row, column] = age_at(time, entry.time) * rate
            examples.history_kind[row, column] = kind
            column += 1
    return column


@inner
def _has_past(graph: GraphArrays, history: Record, time: int) -> bool:
    limit = graph.stream[0].history_limit
    oldest = latest(history.ring, held(history.ring, limit) - 1, limit)
    has_past: bool = history.ring.added > 0 and graph.arena.entries[oldest].time != time
    return has_past


@inner
def read_history(
    graph: GraphArrays, node: Record, time: int, examples: Examples[Array], row: int
) -> None:
    """The node's latest neighbours. Its other histories share up to half of the columns."""
    histories = graph.arena.histories
    own = find_history(histories, node, 2 * examples.relation[row] + OUT)
    first, stop = node.directory.start, node.directory.start + node.directory.added
    others = 0
    for index in range(first, stop):
        if others < HISTORY_LENGTH and index != own and _has_past(graph, histories[index], time):
            others += 1
    column = 0
    if own != NO_HISTORY:
        room = HISTORY_LENGTH // 2 if others else HISTORY_LENGTH
        column = _copy_latest(graph, histories[own], time, examples, row, 0, room)
    share = max(1, (HISTORY_LENGTH - column) // max(1, others))
    for index in range(first, stop):
        if index != own and column < HISTORY_LENGTH:
            room = min(column + share, HISTORY_LENGTH)
            column = _copy_latest(graph, histories[index], time, examples, row, column, room)


@inlined
def _insert_by_age(slots: Array, ages: Array, filled: int, slot: int, age: float) -> None:
    """Keep the youngest, in order. `filled` counts the earlier calls."""
    column = min(filled, len(slots))
    while column and ages[column - 1] > age:
        if column < len(slots):
            slots[column], ages[column] = slots[column - 1], ages[column - 1]
        column -= 1
    if column < len(slots):
        slots[column], ages[column] = slot, age


@kernel
def read_latest(graph: GraphArrays, node: Record, time: int, slots: Array, ages: Array) -> None:
    """The node's latest neighbours not met at `time`, whatever the relation and direction."""
    stream, entries = graph.stream[0], graph.arena.entries
    limit, filled = stream.history_limit, 0
    for index in range(node.directory.start, node.directory.start + node.directory.added):
        ring, enough = graph.arena.histories[index].ring, filled + len(slots)
        ages_by = not graph.relations[graph.arena.histories[index].channel // 2].is_fact
        for back in range(count_ties(entries, ring, time, limit), held(ring, limit)):
            if filled == enough:
                break
            entry = entries[latest(ring, back, limit)]
            if entry.time != time:
                slot = slot_of(graph.slot_index, entry.neighbour)
                _insert_by_age(slots, ages, filled, slot, float(age_at(time, entry.time) * ages_by))
                filled += 1
    for column in range(len(ages)):
        ages[column] *= stream.rates[0]
