"""Link prediction through the real engine: each test event is scored, then learned."""

from typing import Any

from streamer.evaluation.arrays import Array
from streamer.evaluation.baselines import Baselines
from streamer.evaluation.negatives import FOR_AP
from streamer.evaluation.population import Population
from streamer.evaluation.protocol import run_test, tested_rows
from streamer.evaluation.replay import Replay


def predict_links(replay: Replay, *, frozen: bool, negatives: str) -> dict[str, Any]:
    """Plays all the events to an engine that has learned none."""
    engine, times = replay.engine, replay.events.time
    population, test = Population(replay.events), tested_rows(times)
    baselines = Baselines(population)

    def score_then_learn(rows: slice, candidates: Array) -> dict[str, Array]:
        rivals = population.target_ids.take(candidates[:, FOR_AP:].ravel())
        terms = replay.play(rows, rivals)
        by_engine = {"intensity": terms[:, :, 0], "vectors": terms[:, :, 1]}
        return by_engine | baselines.score(rows, candidates)

    replay.learn_until(test.start)
    if frozen and test.start < test.stop:
        engine.freeze()
    summary = run_test(population, test, negatives, engine.settings.seed, score_then_learn)
    return {
        "preset": engine.settings.model.preset,
        "seed": engine.settings.seed,
        "weights": "frozen" if frozen else "live",
        "negatives": negatives,
        "earlier_events": test.start,
        "rejected": engine.ledger.rejected,
        **summary.by_group(),
        "relations": summary.by_relation(),
        "timeline": summary.by_period(lambda row: engine.times.show(int(times[row]))),
    }
