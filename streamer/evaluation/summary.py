"""From each test event's outcome to AP and MRR by group, relation and period, as JSON values."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamer.evaluation.arrays import Array
from streamer.evaluation.metrics import grouped_average_precision
from streamer.evaluation.population import Population

# The scores of the true target and of AP's negative. The rank is NaN if there is no other target.
OUTCOME = np.dtype([("true", np.float64), ("false", np.float64), ("reciprocal_rank", np.float64)])
MOST_PERIODS = 20
LEAST_EVENTS_PER_PERIOD = 50


class Summary:
    """Rows count from the first test event."""

    def __init__(
        self, outcomes: Mapping[str, Array], population: Population, first_test: int
    ) -> None:
        self._outcomes, self._first_test, self._names = outcomes, first_test, population.names
        self._relation = population.relation[first_test:]
        # An event past the engine's limit on relations has no score, and counts for no scorer.
        is_refused = np.zeros(len(self._relation), np.bool_)
        for each in outcomes.values():
            is_refused |= np.isnan(each["true"])
        self._scored = np.flatnonzero(~is_refused)
        is_new_pair = population.is_new_pair[first_test:]
        is_loop = population.is_self_loop[first_test:]
        is_new_target = population.is_new_target[first_test:]
        self._groups = {
            "repeated_pairs": ~is_new_pair,
            "new_pairs": is_new_pair,
            "self_loops": is_loop,
            "first_seen_targets": is_new_target,
            "other_events": ~is_loop & ~is_new_target,
        }

    def by_group(self) -> dict[str, Any]:
        return self._with_groups(self._scored)

    def by_relation(self) -> dict[str, Any]:
        """The busiest first."""
        relation = self._relation[self._scored]
        present, counts = np.unique(relation, return_counts=True)
        return {
            self._names[each]: self._with_groups(self._scored[relation == each])
            for each in present[np.argsort(-counts, kind="stable")]
        }

    def by_period(self, time_of_row: Callable[[int], float | str]) -> list[dict[str, Any]]:
        """Runs of equally many events. `time_of_row` takes a row of the whole file."""
        periods = np.clip(len(self._scored) // LEAST_EVENTS_PER_PERIOD, 1, MOST_PERIODS)
        return [
            {"start": time_of_row(self._first_test + int(rows[0])), **self._with_groups(rows)}
            for rows in np.array_split(self._scored, periods)
            if len(rows)
        ]

    def _with_groups(self, rows: Array) -> dict[str, Any]:
        groups = {name: self._measure(rows[flags[rows]]) for name, flags in self._groups.items()}
        return self._measure(rows) | groups

    def _measure(self, rows: Array) -> dict[str, Any]:
        scorers = {name: _figures(each[rows]) for name, each in self._outcomes.items()}
        headline = scorers.get("intensity", {"ap": None, "mrr": None})
        return {"events": len(rows), **headline, "scorers": scorers}


def _figures(outcomes: Array) -> dict[str, float | None]:
    true, false, ranks = outcomes["true"], outcomes["false"], outcomes["reciprocal_rank"]
    ranks = ranks[~np.isnan(ranks)]
    return {
        "ap": 100 * grouped_average_precision(true, false) if len(true) else None,
        "mrr": float(ranks.mean()) if len(ranks) else None,
    }
