"""How well training events' targets were ranked, before the model had learned those events."""

from typing import NamedTuple

import numpy as np

from streamer.examples import RECEIVED, TOTAL, Examples
from streamer.graph.layout import MAX_RELATIONS
from streamer.kernels import Array


class RankSums(NamedTuple):
    events: float
    model: float  # the sum of reciprocal ranks by the intensity
    popularity: float  # and by how many events a candidate has received


def reciprocal_ranks(true: Array, false: Array) -> Array:
    """`true` is [events], and `false` [events, negatives]. A tie counts half."""
    beaten = (false > true[:, None]).sum(1) + (false == true[:, None]).sum(1) / 2
    ranks: Array = 1 / (1 + beaten)
    return ranks


class LiveRanking:
    def __init__(self) -> None:
        self._sums = np.zeros((len(RankSums._fields), MAX_RELATIONS))

    def add(self, examples: Examples[Array], log_intensity: Array) -> None:
        popularity = examples.candidate_features[:, :, RECEIVED + TOTAL]
        ranks = [reciprocal_ranks(each[:, 0], each[:, 1:]) for each in (log_intensity, popularity)]
        added = [np.bincount(examples.relation, each, MAX_RELATIONS) for each in (None, *ranks)]
        self._sums = self._sums + added  # a new array, so another thread never sees half a batch

    def by_relation(self, relations: int) -> list[RankSums]:
        return [RankSums(*sums) for sums in self._sums.T[:relations].tolist()]
