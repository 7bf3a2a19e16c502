"""What a user could do with no model. Each score uses strictly earlier events of the relation."""

import numpy as np

from streamer.evaluation.arrays import Array
from streamer.evaluation.population import Occurrences, Population


class Baselines:
    def __init__(self, population: Population) -> None:
        self._population = population
        self._receipts = Occurrences(population.target, population.moment, population.moments)
        self._contacts = Occurrences(population.pair, population.moment, population.moments)
        self._contact_moments = population.moment[self._contacts.order]

    def score(self, rows: slice, candidates: Array) -> dict[str, Array]:
        """`candidates` and each baseline's scores are [events, candidates]."""
        moment = np.broadcast_to(self._population.moment[rows, None], candidates.shape)
        popularity = self._receipts.before(candidates, moment)[1]
        contact = self._last_contact(self._population.sender[rows, None], candidates, moment)
        above_any_popularity = len(self._population.moment) + 1
        return {
            "popularity": popularity,
            "last_contact": contact * above_any_popularity + popularity,
            "edgebank": np.sign(contact),
        }

    def _last_contact(self, sender: Array, candidates: Array, moment: Array) -> Array:
        """1 + the moment of the pair's latest earlier event, or 0 if it has none."""
        known, codes = self._population.pair_codes, self._population.pair_code(sender, candidates)
        pair = np.searchsorted(known, codes).clip(max=len(known) - 1)
        ever_meets = known[pair] == codes
        start, count = self._contacts.before(pair[ever_meets], moment[ever_meets])
        contact = np.zeros(candidates.shape, np.int64)
        contact[ever_meets] = np.where(count > 0, 1 + self._contact_moments[start + count - 1], 0)
        return contact
