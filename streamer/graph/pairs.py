"""Excitation of pairs: each source has a bounded hash table of its partners.

A partner's counters, one per relation, share a bucket, whose used entries come first. A full bucket
doubles the table or, at the limit, gives up the pair met longest ago.
"""

from streamer.draws import scramble
from streamer.examples import PAIR, PAIR_OTHER_RELATIONS, PAIR_RANK, REVERSE_PAIR
from streamer.graph.arena import PAIR_WORDS, allocate, copy_words, release
from streamer.graph.counters import count_event, read_counter, read_fact, total_before
from streamer.graph.layout import NO_NODE, Arena, GraphArrays
from streamer.kernels import Array, Record, inlined, kernel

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
def bucket_span(pairs: Array, node: Record, bucket: int) -> tuple[int, int]:
    """The indices from which and up to which the bucket's entries are in use."""
    start = node.pairs_start + bucket * BUCKET_SIZE
    stop = start
    while stop < start + min(node.pairs_capacity, BUCKET_SIZE) and pairs[stop].partner != NO_NODE:
        stop += 1
    return start, stop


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
def _find_or_claim(arena: Arena, source: Record, partner: int, relation: int, limit: int) -> int:
    pairs = arena.pairs
    while True:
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
            _clear(arena.words, stalest, 1)
            return stalest
        _double(arena.words, arena.free, pairs, source)


@inlined
def count_pair(
    arena: Arena,
    stream: Record,
    source: Record,
    partner: int,
    relation: int,
    time: int,
    weight: float,
) -> float:
    """Returns the weight of the pair's earlier events, ties included.

    That is at most what REPEAT_HORIZON of the source's events would hold, at the pair's last pace.
    """
    pair = arena.pairs[_find_or_claim(arena, source, partner, relation, stream.pair_limit)]
    earlier: float = pair.counter.total + pair.counter.tied
    pair.partner = partner
    pair.relation = relation
    sent = total_before(source.sent, time)
    earlier = min(earlier, REPEAT_HORIZON * weight / max(sent - pair.sent_before, weight))
    if count_event(pair.counter, time, weight, stream):
        pair.sent_in_gap = sent - pair.sent_before
    pair.sent_before = sent
    source.changed_buckets |= 1 << (bucket_of(source, partner) % BUCKETS_PER_MASK)
    return earlier


@inlined
def find_pair(pairs: Array, source: Record, partner: int, relation: int) -> int:
    start, stop = bucket_span(pairs, source, bucket_of(source, partner))
    for index in range(start, stop):
        if pairs[index].partner == partner and pairs[index].relation == relation:
            return index
    return NO_PAIR


@inlined
def forget_pair(arena: Arena, source: Record, partner: int, relation: int) -> bool:
    """The entry stays, with no events, so that its stored bucket is overwritten."""
    index = find_pair(arena.pairs, source, partner, relation)
    if index != NO_PAIR:
        _clear(arena.words, index, 1)
        arena.pairs[index].partner, arena.pairs[index].relation = partner, relation
        source.changed_buckets |= 1 << (bucket_of(source, partner) % BUCKETS_PER_MASK)
    return index != NO_PAIR


@inlined
def is_removed(pairs: Array, source: Record, partner: int, relation: int) -> bool:
    """Of an edge that once was there. One that a full table has given up may count as removed."""
    if not source.has_removals:
        return False
    index = find_pair(pairs, source, partner, relation)
    return index == NO_PAIR or not pairs[index].counter.tied


@inlined
def _read(graph: GraphArrays, pair: Record, time: int, features: Array, start: int) -> None:
    if graph.relations[pair.relation].is_fact:
        read_fact(pair.counter, time, graph.stream[0], features, start)
    else:
        read_counter(pair.counter, time, graph.stream[0], features, start)


@inlined
def read_pair(
    graph: GraphArrays, source: Record, target: Record, relation: int, time: int, features: Array
) -> None:
    """Add the features of source → target, and of target → source."""
    pairs = graph.arena.pairs
    start, stop = bucket_span(pairs, source, bucket_of(source, target.number))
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
    start, stop = bucket_span(pairs, target, bucket_of(target, source.number))
    for index in range(start, stop):
        if pairs[index].partner == source.number:
            _read(graph, pairs[index], time, features, REVERSE_PAIR)
