"""The excitation features of a source and its candidates, as `examples.py` lays them out."""

import math

from streamer.examples import (
    BLANK,
    BY_CHANNEL,
    CHANNEL_GROUPS,
    COHORT,
    IS_SOURCE,
    NOVEL,
    OWN_CHANNEL,
    RECEIVED,
    SENT,
    TASTE,
    TASTE_SPANS,
    YOUTH,
    Examples,
)
from streamer.graph.arena import latest
from streamer.graph.counters import age_at, read_counter, recency, total_before
from streamer.graph.histories import latest_untied
from streamer.graph.layout import IN, OUT, GraphArrays
from streamer.graph.pairs import read_pair
from streamer.graph.versions import node_at
from streamer.kernels import Array, Record, inlined, inner, kernel

# Of a node's histories, the own relation's and this many others are read.
MOST_CHANNELS = 16
COHORT_NEIGHBOURS = TASTE_SPANS[-1]
# Closeness is 1 at about this many numbers apart, or at ages that differ this many times in log.
COHORT_NUMBERS, COHORT_SHARPNESS, COHORT_GAIN = 256.0, 8.0, 16.0


@inlined
def _clear(features: Array) -> None:
    for column in range(len(features)):
        features[column] = 0


@inlined
def _has_past(node: Record, time: int) -> bool:
    return total_before(node.sent, time) + total_before(node.received, time) > 0


@inlined
def _youth(node: Record, time: int, stream: Record) -> float:
    return recency(age_at(time, node.first_seen), stream)


@inner
def _read_channels(graph: GraphArrays, node: Record, own: int, time: int, features: Array) -> None:
    """When each of the node's relations was last used. Distant channels share a feature."""
    stream, others = graph.stream[0], 0
    for index in range(node.directory.start, node.directory.start + node.directory.added):
        history = graph.arena.histories[index]
        if history.channel != own and others >= MOST_CHANNELS:
            continue
        # Half a history, so that ties which push out its oldest entries change nothing.
        start, stop = latest_untied(graph, history.ring, time, stream.history_limit // 2)
        if start == stop:
            continue
        entry = graph.arena.entries[latest(history.ring, start, stream.history_limit)]
        is_fact = graph.relations[history.channel // 2].is_fact
        last_use = recency(0 if is_fact else age_at(time, entry.time), stream)
        if history.channel == own:
            features[OWN_CHANNEL], features[OWN_CHANNEL + 1] = last_use, stop - start
        else:
            others += 1
        group = BY_CHANNEL + history.channel % CHANNEL_GROUPS
        features[group] = max(features[group], last_use)


@inner
def _read_node(graph: GraphArrays, node: Record, own: int, time: int, features: Array) -> None:
    stream = graph.stream[0]
    read_counter(node.sent, time, stream, features, SENT)
    read_counter(node.received, time, stream, features, RECEIVED)
    novel = node.novel_sent if own % 2 == OUT else node.novel_received
    read_counter(novel, time, stream, features, NOVEL)
    features[YOUTH] = _youth(node, time, stream)
    _read_channels(graph, node, own, time, features)


@inner
def _read_taste(graph: GraphArrays, history: Array, time: int, features: Array) -> None:
    """Geometric means of how popular and how young the latest neighbours are."""
    popularity, youth, rank = 0.0, 0.0, -1
    for slot in history[: TASTE_SPANS[-1]]:
        if slot == BLANK:
            continue
        neighbour, rank = node_at(graph, slot), rank + 1
        popularity += math.log1p(total_before(neighbour.received, time))
        youth += math.log1p(_youth(neighbour, time, graph.stream[0]))
        for index, span in enumerate(TASTE_SPANS):
            if rank < span:
                features[TASTE + 2 * index] = math.expm1(popularity / (rank + 1))
                features[TASTE + 2 * index + 1] = math.expm1(youth / (rank + 1))


@inner
def _read_cohort(graph: GraphArrays, history: Array, slot: int, time: int, features: Array) -> None:
    """Whether the candidate first appeared beside the latest neighbours, in order and in time."""
    for rank, other in enumerate(history[:COHORT_NEIGHBOURS]):
        if other != BLANK and other != slot:
            neighbour = node_at(graph, other)
            apart = abs(neighbour.number - graph.nodes[slot].number)
            features[COHORT] += COHORT_NUMBERS / ((1 + rank) * apart)
            youth = _youth(neighbour, time, graph.stream[0])
            unlike = abs(math.log((1 + youth) / (1 + features[YOUTH])))
            features[COHORT + 1] += COHORT_GAIN / ((1 + rank) * (1 + COHORT_SHARPNESS * unlike))


@kernel
def read_features(graph: GraphArrays, time: int, examples: Examples[Array], row: int) -> None:
    """For a row whose source, history and candidates are set."""
    source, relation = node_at(graph, examples.source[row]), examples.relation[row]
    history = examples.history[row]
    _clear(examples.source_features[row])
    if _has_past(source, time):
        _read_node(graph, source, 2 * relation + OUT, time, examples.source_features[row])
        _read_taste(graph, history, time, examples.source_features[row])
    for column, slot in enumerate(examples.candidates[row]):
        features = examples.candidate_features[row, column]
        _clear(features)
        if slot == BLANK:
            continue
        target = node_at(graph, slot)
        features[IS_SOURCE] = slot == examples.source[row]
        if _has_past(target, time):
            _read_node(graph, target, 2 * relation + IN, time, features)
            read_pair(graph, (examples.source[row], slot), relation, time, features)
            _read_cohort(graph, history, slot, time, features)
