"""A relation's targets that stand out whoever asks: the popular, and the recently active."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamer.examples import DECAY_SCALES, DECAYED, RECENCY
from streamer.graph.prospects import POPULARITY, standings_of
from streamer.queries.arrays import Array, best, parts_of
from streamer.queries.upkeep import Upkeep
from streamer.queries.view import Read, View

# Up to this many nodes of a type are ranked anew for each query.
MOST_RANKED_LIVE = MOST_SPILLED_RANKED = 16384
# Enough that the most that a query may ask for are left when a source's partners are taken out.
KEPT = 6144
TRENDING = DECAYED + DECAY_SCALES - 1


class Rankings(NamedTuple):
    """Numbers, best first."""

    popular: Array
    trending: Array
    recent: Array


def _standings(numbers: Array, relation: int, time: int, view: View) -> Array:
    def read(slots: Array) -> Array:
        return standings_of(view.graph.arrays, slots, relation, time)

    return view.read_nodes(numbers, read)[0].T[[POPULARITY, TRENDING, RECENCY]]


def _target_type(view: View, relation: int) -> int:
    return int(view.graph.arrays.relations[relation]["dst_type"])


def _targets(view: View, relation: int) -> Array:
    """Of a type that is widely spilled, only those in memory: the others have long been idle."""
    node_type = _target_type(view, relation)
    is_wide = view.beyond.spilled(node_type) > MOST_SPILLED_RANKED
    return view.residents(node_type) if is_wide else view.members(node_type)


def _rank(read: Read, relation: int, count: int = KEPT) -> Rankings:
    numbers, time = read(lambda view: (_targets(view, relation), view.graph.watermark.next_time()))
    parts = [read(partial(_standings, part, relation, time)) for part in parts_of(numbers)]
    ranked = []
    for values in np.concatenate(parts, 1):
        places = np.flatnonzero(values)
        ranked.append(numbers[places[best(values[places], count)]])
    return Rankings(*ranked)


class Leaders:
    def __init__(self, read: Read) -> None:
        self.rankings: Upkeep[int, Rankings] = Upkeep(read, _rank)

    def of(self, view: View, relation: int, count: int) -> Rankings:
        """The first `count` of each ranking, up to KEPT, or more."""
        rank = partial(_rank, lambda look: look(view), relation)
        if len(view.members(_target_type(view, relation))) <= MOST_RANKED_LIVE:
            return rank(min(count, KEPT))
        if not (rankings := self.rankings.get(view, relation)):
            self.rankings.offer(view, relation, rankings := rank())
        return rankings
