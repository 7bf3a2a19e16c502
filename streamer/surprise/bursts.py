"""How far a source's activity just now exceeds its own habit.

The intensity cannot tell: to a Hawkes model, each event of a burst makes the next one likelier.
"""

import numpy as np

from streamer.surprise.percentiles import Array

NOW, HABIT = 0, -1  # the fastest and the slowest decay scale
# Keeps a source with little past from being expected to do nothing.
PRIOR_COUNT = 1.0


def burstiness(counts: Array, rates: Array) -> Array:
    """The Poisson log-likelihood ratio n·log(n/e) - (n - e), or 0 unless n > e.

    `counts` [N, scales] have decayed at `rates`. n is the fastest, and e what n would be at the
    steady pace that the slowest implies.
    """
    counts, rates = counts.astype(np.float64), rates.astype(np.float64)
    share = np.divide(rates[:, HABIT], rates[:, NOW], np.ones(len(rates)), where=rates[:, NOW] > 0)
    expected = (counts[:, HABIT] + PRIOR_COUNT) * share
    seen = np.maximum(counts[:, NOW], expected)
    ratio: Array = seen * np.log(seen / expected) - (seen - expected)
    return ratio
