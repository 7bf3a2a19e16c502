"""The link test: which events are tested, against which negatives, and how each one came out."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from streamer.engine.ranking import reciprocal_ranks
from streamer.evaluation.arrays import Array
from streamer.evaluation.negatives import FOR_AP, FOR_MRR, TRUE, Candidates, Negatives
from streamer.evaluation.population import Population
from streamer.evaluation.summary import OUTCOME, Summary

TEST_QUANTILE = 0.85
# Bounds memory when every target is a candidate. One event's candidates are never split.
CANDIDATES_PER_CHUNK = 2**19

# From rows of the file and their candidate targets, [events, candidates], to each scorer's scores.
Scorers = Callable[[slice, Array], Mapping[str, Array]]


def tested_rows(times: Array) -> slice:
    """Those after the quantile, or those of the last time if the quantile falls on it."""
    cut = times[int(TEST_QUANTILE * (len(times) - 1))]
    first = np.searchsorted(times, cut, side="left" if times[0] < cut == times[-1] else "right")
    return slice(int(first), len(times))


def run_test(
    population: Population, test: slice, negatives: str, seed: int, scorers: Scorers
) -> Summary:
    """Calls `scorers` on the test's rows in order. The negatives do not depend on who scores."""
    sampler, outcomes = Negatives(population, negatives, seed), defaultdict(list)
    size = max(CANDIDATES_PER_CHUNK // (1 + sampler.count(test)), 1)
    for start in range(test.start, test.stop, size):
        rows = slice(start, min(start + size, test.stop))
        candidates = sampler.draw(rows)
        for name, scores in scorers(rows, candidates.targets).items():
            outcomes[name].append(_outcomes(scores, candidates))
    joined = {name: np.concatenate(parts) for name, parts in outcomes.items()}
    return Summary(joined, population, test.start)


def _outcomes(scores: Array, candidates: Candidates) -> Array:
    outcomes = np.empty(len(scores), OUTCOME)
    outcomes["true"], outcomes["false"] = scores[:, TRUE], scores[:, FOR_AP]
    ranked = np.where(candidates.is_ranked, scores[:, FOR_MRR], -np.inf)
    ranks = reciprocal_ranks(scores[:, TRUE], ranked)
    outcomes["reciprocal_rank"] = np.where(candidates.is_ranked.any(1), ranks, np.nan)
    return outcomes
