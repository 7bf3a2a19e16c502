"""Link prediction through the real engine: each test event is scored, then learned."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamer.engine.ranking import reciprocal_ranks
from streamer.errors import InputError
from streamer.evaluation.arrays import Array
from streamer.evaluation.baselines import Baselines
from streamer.evaluation.negatives import FOR_AP, FOR_MRR, TRUE, Candidates, Negatives
from streamer.evaluation.population import Population
from streamer.evaluation.replay import EVENTS_PER_CHUNK, Progress, Replay, no_progress, replay_of
from streamer.evaluation.summary import OUTCOME, Summary

TEST_QUANTILE = 0.85
# Bounds memory when every target is a candidate. One event's candidates are never split.
CANDIDATES_PER_CHUNK = 2**19


def evaluate(
    path: Path,
    config: Mapping[str, Any],
    *,
    frozen: bool = False,
    negatives: str = "random",
    report_progress: Progress = no_progress,
) -> dict[str, Any]:
    """AP and MRR of the events after the 0.85 quantile of time, overall and by group."""
    with replay_of(path, config, report_progress) as replay:
        require_test_events(replay)
        return predict_links(replay, frozen=frozen, negatives=negatives)


def require_test_events(replay: Replay) -> None:
    if _first_test_row(replay.events.time) == len(replay.events):
        raise InputError(
            f"{replay.path}: nothing to test on, because no event is later than the "
            f"{TEST_QUANTILE} quantile of time; evaluation needs events spread over time, "
            "or labels of nodes"
        )


def predict_links(replay: Replay, *, frozen: bool, negatives: str) -> dict[str, Any]:
    """Plays all the events to a new engine."""
    engine, times = replay.engine, replay.events.time
    population = Population(replay.events)
    sampler = Negatives(population, negatives, engine.settings.seed)
    test = slice(_first_test_row(times), len(times))
    replay.learn_until(test.start)
    if frozen:
        engine.freeze()
    outcomes = _score_then_learn(replay, test, population, sampler)
    summary = Summary(outcomes, population, test.start)
    return {
        "weights": "frozen" if frozen else "live",
        "negatives": negatives,
        "rejected": engine.ledger.rejected,
        **summary.by_group(),
        "relations": summary.by_relation(),
        "timeline": summary.by_period(lambda row: engine.times.show(int(times[row]))),
    }


def _first_test_row(times: Array) -> int:
    cut = times[int(TEST_QUANTILE * (len(times) - 1))]
    return int(np.searchsorted(times, cut, side="right"))


def _score_then_learn(
    replay: Replay, test: slice, population: Population, sampler: Negatives
) -> dict[str, Array]:
    """Each scorer's outcome for each test event."""
    if test.start == test.stop:
        return {}
    baselines, parts = Baselines(population), defaultdict(list)
    size = np.clip(CANDIDATES_PER_CHUNK // (1 + sampler.count(test)), 1, EVENTS_PER_CHUNK)
    for rows, delivery in replay.deliveries(test.start, test.stop, int(size)):
        candidates = sampler.draw(rows)
        rivals = population.target_ids.take(candidates.targets[:, FOR_AP:].ravel())
        terms = replay.engine.score_and_apply(delivery, rivals)
        scores = {"intensity": terms[:, :, 0], "vectors": terms[:, :, 1]}
        for scorer, each in (scores | baselines.score(rows, candidates.targets)).items():
            parts[scorer].append(_outcomes(each, candidates))
    return {scorer: np.concatenate(each) for scorer, each in parts.items()}


def _outcomes(scores: Array, candidates: Candidates) -> Array:
    outcomes = np.empty(len(scores), OUTCOME)
    outcomes["true"], outcomes["false"] = scores[:, TRUE], scores[:, FOR_AP]
    ranked = np.where(candidates.is_ranked, scores[:, FOR_MRR], -np.inf)
    ranks = reciprocal_ranks(scores[:, TRUE], ranked)
    outcomes["reciprocal_rank"] = np.where(candidates.is_ranked.any(1), ranks, np.nan)
    return outcomes
