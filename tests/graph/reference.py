"""What the graph should give, worked out slowly from the list of events that came before."""

from bisect import insort
from collections import defaultdict
from itertools import takewhile

import numpy as np

from streamer.examples import (
    COUNTER_FEATURES,
    HISTORY_LENGTH,
    OTHER_IN,
    OTHER_OUT,
    SAME_RELATION,
)
from streamer.graph.layout import IN, OUT
from streamer.graph.pairs import RANK_HORIZON
from tests.graph.helpers import BLANK_NAME, HISTORY_LIMIT


def decay(spent):
    """The rational stand-in for exp(-spent)."""
    return 1 / (1 + spent + spent**2 / 2)


def counter(events, time, stream):
    """Recency, total and decayed counts, hiding the events at `time` if that is the latest."""
    last = max((event.time for event in events), default=None)
    seen = [event for event in events if not event.time == time == last]
    if not seen:
        return np.zeros(COUNTER_FEATURES)
    rates = stream["rates"].astype(float)
    # The decay is no exponential, so it matters in which steps a count has aged.
    decayed, at = np.zeros(len(rates)), events[0].time
    for event in events:
        decayed *= decay(max(event.time - at, 0) * rates)
        at = max(at, event.time)
        decayed += (
            (not event.time == time == last) * event.weight * decay((at - event.time) * rates)
        )
    age = abs(time - max(event.time for event in seen))
    recency = float(stream["far"]) / (age + float(stream["near"]))
    total = sum(event.weight for event in seen)
    return np.array([recency, total, *decayed * decay(abs(time - at) * rates)])


def activity(earlier, node, time, stream):
    sent = counter([event for event in earlier if event.src == node], time, stream)
    received = counter([event for event in earlier if event.dst == node], time, stream)
    return sent, received


def pair_counters(earlier, src, dst, time, stream):
    """By relation."""
    between = defaultdict(list)
    for event in earlier:
        if (event.src, event.dst) == (src, dst):
            between[event.relation].append(event)
    return {relation: counter(events, time, stream) for relation, events in between.items()}


def pair_rank(earlier, src, dst, time):
    """For a stream in order of time: falls with what the source has sent since the pair met."""
    sent = [event for event in earlier if event.src == src and event.time < time]
    met = [event.time for event in sent if event.dst == dst]
    if not met:
        return 0
    return RANK_HORIZON / max(1, sum(event.weight for event in sent if event.time >= met[-1]))


def _keep(entries, neighbour, time):
    """A full history gives up its oldest entry or, once half of it ties, its oldest tie."""
    if entries and time < entries[-1][1]:
        insort(entries, (neighbour, time), key=lambda entry: entry[1])
        del entries[:-HISTORY_LIMIT]
        return
    if len(entries) == HISTORY_LIMIT:
        ties = len(list(takewhile(lambda entry: entry[1] == time, reversed(entries))))
        del entries[-ties if ties >= HISTORY_LIMIT // 2 else 0]
    entries.append((neighbour, time))


def histories(earlier, node):
    """The kept (neighbour, time), oldest first, by (relation, direction) in order of first use."""
    found = defaultdict(list)
    for event in earlier:
        if event.src == node:
            _keep(found[event.relation, OUT], event.dst, event.time)
        if event.dst == node:
            _keep(found[event.relation, IN], event.src, event.time)
    return dict(found)


def neighbours(earlier, node):
    return [name for entries in histories(earlier, node).values() for name, _ in entries]


def visible_histories(earlier, event):
    """Of the event's source: lists of (neighbour, age, kind), newest first, without ties."""
    visible = []
    for (relation, direction), entries in histories(earlier, event.src).items():
        kind = OTHER_IN if direction == IN else OTHER_OUT
        if (relation, direction) == (event.relation, OUT):
            kind = SAME_RELATION
        untied = [(name, abs(event.time - at), kind) for name, at in entries if at != event.time]
        if untied:
            visible.append(untied[::-1])
    return visible


def history(earlier, event):
    """The event's own relation first. The other histories share what it leaves, at least half."""
    visible = visible_histories(earlier, event)
    own = [entry for entries in visible for entry in entries if entry[2] == SAME_RELATION]
    others = [entries for entries in visible if entries[0][2] != SAME_RELATION]
    chosen = own[: HISTORY_LENGTH // 2 if others else HISTORY_LENGTH]
    share = max(1, (HISTORY_LENGTH - len(chosen)) // max(1, len(others)))
    return [*chosen, *(entry for entries in others for entry in entries[:share])][:HISTORY_LENGTH]


def edge_times(earlier, start, relation, direction, end):
    ends = (start, end) if direction == OUT else (end, start)
    return [
        each.time for each in earlier if (each.src, each.dst, each.relation) == (*ends, relation)
    ]


def assert_real_paths(graph, events, examples):
    """Returns how many instances there were."""
    relations, rate = list(graph.schema.relations), graph.stream["rates"][0]
    found = np.argwhere(examples.instances[:, :, 0] != BLANK_NAME)
    for row, column in found:
        event, nodes = events[row], examples.instances[row, column]
        path = graph.schema.paths[examples.instance_path[row, column]]
        assert (nodes[len(path) :] == BLANK_NAME).all()
        ages = examples.instance_age[row, column]
        for start, channel, end, age in zip([event.src, *nodes], path, nodes, ages, strict=False):
            times = edge_times(events[:row], start, relations[channel // 2], channel % 2, end)
            possible = [abs(event.time - time) * rate for time in times if time != event.time]
            assert np.isclose(possible, age, rtol=1e-4).any()
    return len(found)
