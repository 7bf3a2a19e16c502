"""Excitation of pairs: each source has a bounded hash table of its partners.

A partner's counters, one per relation, share a bucket, whose used entries come first. A full bucket
doubles the table or, at the limit, gives up the pair met longest ago.
"""

from streamer.draws import scramble
from streamer.examples import PAIR, PAIR_OTHER_RELATIONS, PAIR_RANK, REVERSE_PAIR
from streamer.graph.arena import PAIR_WORDS, allocate, copy_words, release
from streamer.graph.counters import count_event, has_later, read_counter, read_fact, total_before
from streamer.graph.layout import LATE, NO_NODE, Arena, Events, GraphArrays
from streamer.graph.versions import PAIRS, bucket_at, copy_block, leave, node_at
from streamer.kernels import Array, Record, inlined, inner, kernel

NO_PAIR = -1
BUCKET_SIZE = 8
BUCKETS_PER_MASK = 64
# A pair that is this many of the source's events back has a rank feature of about 1.
RANK_HORIZON = 256.0
# Repeats weigh an event down for the vectors. Counted over all time, they would freeze those.
REPEAT_HORIZON = 32.0


@inlined
def bucket_count(node: Record) -> int:
    count: int = (node.pairs_capacity + BUCKET_SIZE - 1) // BUCKET_SIZE
    return count


@inlined
def bucket_of(node: Record, partner: int) -> int:
    return scramble(partner) & (bucket_count(node) - 1)


@inlined
def _span_from(pairs: Array, node: Record, start: int) -> tuple[int, int]:
    stop = start
    while stop < start + min(node.pairs_capacity, BUCKET_SIZE) and pairs[stop].partner != NO_NODE:
        stop += 1
    return start, stop


@inlined
def bucket_span(pairs: Array, node: Record, bucket: int) -> tuple[int, int]:
    """The indices from which and up to which the bucket's entries are in use."""
    return _span_from(pairs, node, node.pairs_start + bucket * BUCKET_SIZE)


@inner
def _span_at(graph: GraphArrays, slot: int, node: Record, partner: int) -> tuple[int, int]:
    """`bucket_span` for a partner, as the event that is being read finds it."""
    if not node.pairs_capacity:
        return 0, 0
    start = node.pairs_start + bucket_of(node, partner) * BUCKET_SIZE
    return _span_from(graph.arena.pairs, node, bucket_at(graph, slot, start))


@inlined
def _clear(words: Array, index: int, count: int) -> None:
    for word in range(index * PAIR_WORDS, (index + count) * PAIR_WORDS):
        words[word] = 0


@kernel
def allocate_pairs(words: Array, free: Array, node: Record, capacity: int) -> None:
    node.pairs_start = allocate(words, free, capacity * PAIR_WORDS) // PAIR_WORDS
    node.pairs_capacity = capacity
    _clear(words, node.pairs_start, capacity)


@kernel
def _double(words: Array, free: Array, pairs: Array, node: Record) -> None:
    """Each bucket splits in two, so none can overflow."""
    start, capacity = node.pairs_start, node.pairs_capacity
    allocate_pairs(words, free, node, max(1, 2 * capacity))
    for index in range(start, start + capacity):
        if pairs[index].partner != NO_NODE:
            _, to = bucket_span(pairs, node, bucket_of(node, pairs[index].partner))
            copy_words(words, index * PAIR_WORDS, words, to * PAIR_WORDS, PAIR_WORDS)
    if capacity:
        release(words, free, start * PAIR_WORDS, capacity * PAIR_WORDS)
    node.changed_buckets = -1


@inlined
def _place_for(pairs: Array, source: Record, partner: int, relation: int, limit: int) -> int:
    """The pair's entry, an unused one, or one to give up. NO_PAIR if the table must double."""
    start, stop = bucket_span(pairs, source, bucket_of(source, partner))
    stalest, has_others = start, False
    for index in range(start, stop):
        if pairs[index].partner == partner and pairs[index].relation == relation:
            return index
        if pairs[index].sent_before < pairs[stalest].sent_before:
            stalest = index
        has_others |= pairs[index].partner != partner
    if stop - start < min(source.pairs_capacity, BUCKET_SIZE):
        return stop
    # No doubling can split a bucket that one partner's relations fill.
    if source.pairs_capacity >= limit or (stop - start == BUCKET_SIZE and not has_others):
        return stalest
    return NO_PAIR


@inner
def _find_or_claim(arena: Arena, source: Record, partner: int, relation: int, limit: int) -> int:
    while True:
        index = _place_for(arena.pairs, source, partner, relation, limit)
        if index != NO_PAIR:
            break
        _double(arena.words, arena.free, arena.pairs, source)
    if arena.pairs[index].partner != partner or arena.pairs[index].relation != relation:
        _clear(arena.words, index, 1)
    return index


@inner
def _shifts_ranks(source: Record, events: Events, event: int) -> bool:
    """Not for an event that is merely behind: that happens often, and shifts a rank by little."""
    is_late: bool = events.lateness[event] >= LATE
    return is_late and has_later(source.sent, events.time[event], events.horizon[event])


@inner
def detach_pairs(
    graph: GraphArrays,
    source: Record,
    partner: int,
    events: Events,
    event: int,
    left: Array,
    bucket: Array,
) -> None:
    """Spare versions what `count_pair` will spoil. A table is large, so mostly just one bucket."""
    start, capacity, limit = source.pairs_start, source.pairs_capacity, graph.stream[0].pair_limit
    if not capacity:
        return
    place = _place_for(graph.arena.pairs, source, partner, events.relation[event], limit)
    if place == NO_PAIR or _shifts_ranks(source, events, event):
        leave(left[PAIRS], start, capacity, PAIR_WORDS)
        source.pairs_start = copy_block(graph, start, capacity, PAIR_WORDS)
    else:
        bucket[0] = start + bucket_of(source, partner) * BUCKET_SIZE
        bucket[1] = copy_block(graph, bucket[0], min(capacity, BUCKET_SIZE), PAIR_WORDS)
        leave(left[PAIRS], bucket[1], min(capacity, BUCKET_SIZE), PAIR_WORDS)


@inner
def _make_room_in_ranks(pairs: Array, source: Record, time: int, weight: float) -> float:
    """Put an event before the pairs that were met after it. Returns what was sent before it."""
    sent: float = source.sent.total
    for place in range(source.pairs_capacity):
        pair = pairs[source.pairs_start + place]
        if pair.counter.tied and pair.counter.last > time:
            sent = min(sent, pair.sent_before)
            pair.sent_before += weight
            source.changed_buckets |= 1 << (place // BUCKET_SIZE % BUCKETS_PER_MASK)
    return sent


@inner
def count_pair(
    arena: Arena, stream: Record, source: Record, partner: int, events: Events, event: int
) -> float:
    """Returns the weight of the pair's other events, ties included.

    That is at most what REPEAT_HORIZON of the source's events would hold, at the pair's last pace.
    """
    time, relation, weight = events.time[event], events.relation[event], events.weight[event]
    pair = arena.pairs[_find_or_claim(arena, source, partner, relation, stream.pair_limit)]
    earlier: float = pair.counter.total + pair.counter.tied
    pair.partner = partner
    pair.relation = relation
    sent = total_before(source.sent, time)
    if _shifts_ranks(source, events, event):
        sent = _make_room_in_ranks(arena.pairs, source, time, weight)
    earlier = min(earlier, REPEAT_HORIZON * weight / max(abs(sent - pair.sent_before), weight))
    if count_event(pair.counter, time, events.horizon[event], weight, stream):
        pair.sent_in_gap = sent - pair.sent_before
    if pair.counter.last == time:
        pair.sent_before = sent
    source.changed_buckets |= 1 << (bucket_of(source, partner) % BUCKETS_PER_MASK)
    return earlier


@inlined
def _find_in(pairs: Array, span: tuple[int, int], partner: int, relation: int) -> int:
    for index in range(span[0], span[1]):
        if pairs[index].partner == partner and pairs[index].relation == relation:
            return index
    return NO_PAIR


@inner
def reduce_pair(arena: Arena, source: Record, partner: int, relation: int, share: float) -> bool:
    """Keep this share of its weight. With none, the entry stays to overwrite its stored bucket."""
    span = bucket_span(arena.pairs, source, bucket_of(source, partner))
    index = _find_in(arena.pairs, span, partner, relation)
    if index == NO_PAIR:
        return False
    pair = arena.pairs[index]
    if share:
        pair.counter.total *= share
        pair.counter.tied *= share
        for scale in range(len(pair.counter.decayed)):
            pair.counter.decayed[scale] *= share
    else:
        _clear(arena.words, index, 1)
        pair.partner, pair.relation = partner, relation
    source.changed_buckets |= 1 << (bucket_of(source, partner) % BUCKETS_PER_MASK)
    return True


@inner
def is_removed(graph: GraphArrays, slot: int, partner: int, relation: int) -> bool:
    """Of an edge that once was there. One that a full table has given up may count as removed."""
    if not graph.nodes[slot].has_removals:
        return False
    pairs, span = graph.arena.pairs, _span_at(graph, slot, node_at(graph, slot), partner)
    index = _find_in(pairs, span, partner, relation)
    return index == NO_PAIR or not pairs[index].counter.tied


@inner
def _read(graph: GraphArrays, pair: Record, time: int, features: Array, start: int) -> None:
    if graph.relations[pair.relation].is_fact:
        read_fact(pair.counter, time, graph.stream[0], features, start)
    else:
        read_counter(pair.counter, time, graph.stream[0], features, start)


@inner
def read_pair(
    graph: GraphArrays, slots: tuple[int, int], relation: int, time: int, features: Array
) -> None:
    """Add the features of source → target, and of target → source."""
    pairs, source, target = graph.arena.pairs, node_at(graph, slots[0]), node_at(graph, slots[1])
    start, stop = _span_at(graph, slots[0], source, target.number)
    for index in range(start, stop):
        pair = pairs[index]
        if pair.partner != target.number:
            continue
        group = PAIR if pair.relation == relation else PAIR_OTHER_RELATIONS
        _read(graph, pair, time, features, group)
        if total_before(pair.counter, time) > 0:
            sent_since = total_before(source.sent, time) - pair.sent_before
            if pair.counter.last == time:
                sent_since += pair.sent_in_gap
            rank = RANK_HORIZON / max(sent_since, 1.0)
            features[PAIR_RANK] = max(features[PAIR_RANK], rank)
    start, stop = _span_at(graph, slots[1], target, source.number)
    for index in range(start, stop):
        if pairs[index].partner == source.number:
            _read(graph, pairs[index], time, features, REVERSE_PAIR)
