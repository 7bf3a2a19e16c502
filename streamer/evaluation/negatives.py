"""The false targets that a test event's true one is compared with."""

from typing import NamedTuple

import numpy as np

from streamer.errors import SettingsError
from streamer.evaluation.arrays import Array
from streamer.evaluation.population import Occurrences, Population
from streamer.evaluation.tables import NEGATIVES

MRR_NEGATIVES = 100
# The columns of an event's candidates.
TRUE, FOR_AP, FOR_MRR = 0, 1, slice(2, None)


class Candidates(NamedTuple):
    targets: Array  # [events, 2 + negatives]
    is_ranked: Array  # [events, negatives]; false for padding


class Negatives:
    def __init__(self, population: Population, kind: str, seed: int) -> None:
        if kind not in NEGATIVES:
            raise SettingsError(f'negatives "{kind}" are unknown; use {", ".join(NEGATIVES)}')
        self._population, self._kind = population, kind
        self._random = np.random.default_rng(seed)
        if kind == "historical":
            first = population.pair_first_row
            self._partners = Occurrences(
                population.sender[first], population.moment[first], population.moments
            )
            self._partner_targets = population.target[first][self._partners.order]
            self._place_of_pair = np.argsort(self._partners.order)

    def count(self, rows: slice) -> int:
        """How many negatives MRR has for each of these events, padding included."""
        if self._kind == "all":
            return int(self._population.target_count[rows].max(initial=1)) - 1
        return MRR_NEGATIVES

    def draw(self, rows: slice) -> Candidates:
        population = self._population
        true = population.target[rows, None]
        first, size = population.first_target[rows, None], population.target_count[rows, None]
        for_ap = first + self._random.integers(size)
        shape = len(true), self.count(rows)
        # A shift from 1 to size - 1 reaches every target of the relation but the true one.
        if self._kind == "all":
            shift = np.broadcast_to(1 + np.arange(shape[1]), shape)
        else:
            shift = 1 + self._random.integers(np.maximum(size - 1, 1), size=shape)
        for_mrr = first + (true - first + shift) % size
        if self._kind == "historical":
            partners, is_partner = self._earlier_partners(rows)
            for_mrr = np.where(is_partner, partners, for_mrr)
            for_ap = np.where(is_partner[:, :1], partners[:, :1], for_ap)
        return Candidates(np.hstack([true, for_ap, for_mrr]), shift < size)

    def _earlier_partners(self, rows: slice) -> tuple[Array, Array]:
        """Distinct earlier targets of each sender but the true one, and which columns hold one."""
        population = self._population
        start, count = self._partners.before(
            population.sender[rows, None], population.moment[rows, None]
        )
        others = count - ~population.is_new_pair[rows, None]
        columns, cycle = np.arange(MRR_NEGATIVES), np.maximum(others, 1)
        place = start + (self._random.integers(cycle) + columns) % cycle
        # A new pair's own place is past those of the earlier ones, so it shifts nothing.
        place += place >= self._place_of_pair[population.pair[rows, None]]
        return self._partner_targets.take(place, mode="clip"), columns < others
