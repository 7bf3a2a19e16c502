"""Link prediction through the real engine: each test event is scored, then learned."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.engine.ranking import reciprocal_ranks
from streamer.engine.streamer import Streamer
from streamer.errors import InputError
from streamer.evaluation.metrics import grouped_average_precision
from streamer.events import Delivery, EventBatch
from streamer.kernels import Array
from streamer.sources.files import FileSource

TEST_QUANTILE = 0.85
MRR_NEGATIVES = 100
EVENTS_PER_CHUNK = 4096


@dataclass(frozen=True)
class Outcomes:
    """Per test event."""

    relation: Array
    true_score: Array
    false_score: Array  # of AP's one negative
    reciprocal_rank: Array  # NaN where the relation has no other target
    is_self_loop: Array
    is_new_target: Array


class Population:
    """The file's distinct targets of each relation, from which negatives are drawn."""

    def __init__(self, events: EventBatch) -> None:
        nul = pa.scalar("\0", pa.large_string())
        kind = pc.binary_join_element_wise(events.src_type, events.relation, events.dst_type, nul)
        kinds, ids = kind.dictionary_encode(), events.dst.dictionary_encode()
        self.names = [" ".join(name.split("\0")) for name in kinds.dictionary.to_pylist()]
        self.relation = kinds.indices.to_numpy().astype(np.int64)
        self._ids = ids.dictionary
        codes = self.relation * len(self._ids) + ids.indices.to_numpy()
        self._codes, first_rows, self._own = np.unique(
            codes, return_index=True, return_inverse=True
        )
        self._starts = np.searchsorted(
            self._codes // len(self._ids), np.arange(len(self.names) + 1)
        )
        self.is_new_target = events.time[first_rows][self._own] == events.time

    def sizes(self, rows: slice) -> Array:
        sizes: Array = np.diff(self._starts)[self.relation[rows]]
        return sizes

    def draw(self, rows: slice, random: np.random.Generator) -> pa.Array:
        """For each event: AP's negative, from all targets; then MRR's, from all but the true."""
        start, size = self._starts[self.relation[rows], None], self.sizes(rows)[:, None]
        any_target = random.integers(size)
        shift = 1 + random.integers(np.maximum(size - 1, 1), size=(len(size), MRR_NEGATIVES))
        others = (self._own[rows, None] - start + shift) % size
        chosen = self._codes[start + np.hstack([any_target, others])]
        return self._ids.take(chosen.ravel() % len(self._ids))


def evaluate(
    path: Path,
    config: Mapping[str, Any],
    *,
    frozen: bool = False,
    report_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, Any]:
    """AP and MRR of the events after the 0.85 quantile of time, overall and by group."""
    with _whole_file(path, config) as (engine, events):
        first_test = _first_test_row(path, events.time)
        population, random = Population(events), np.random.default_rng(engine.settings.seed)
        parts: list[tuple[Array, Array, Array]] = []
        for rows in _chunks(0, first_test):
            engine.apply(Delivery(path.name, events[rows]))
            report_progress(rows.stop, len(events))
        if frozen:
            engine.freeze()
        for rows in _chunks(first_test, len(events)):
            scores = engine.apply(Delivery(path.name, events[rows]), population.draw(rows, random))
            ranks = reciprocal_ranks(scores[:, 0], scores[:, 2:])
            ranks[population.sizes(rows) == 1] = np.nan
            parts.append((scores[:, 0].copy(), scores[:, 1].copy(), ranks))
            report_progress(rows.stop, len(events))
        test = events[first_test:]
        is_loop = pc.and_(pc.equal(test.src, test.dst), pc.equal(test.src_type, test.dst_type))
        true_score, false_score, reciprocal_rank = map(np.concatenate, zip(*parts, strict=True))
        outcomes = Outcomes(
            relation=population.relation[first_test:],
            true_score=true_score,
            false_score=false_score,
            reciprocal_rank=reciprocal_rank,
            is_self_loop=is_loop.to_numpy(zero_copy_only=False),
            is_new_target=population.is_new_target[first_test:],
        )
        return {
            "weights": "frozen" if frozen else "live",
            "rejected": engine.ledger.rejected,
            **_summary(outcomes, population.names),
        }


@contextmanager
def _whole_file(path: Path, config: Mapping[str, Any]) -> Iterator[tuple[Streamer, EventBatch]]:
    with Streamer(config=config) as engine:
        with FileSource(path, engine.times, {}) as source:
            deliveries = list(source)
        for delivery in deliveries:
            engine.ledger.enter(0, delivery.rejects)
        yield engine, EventBatch.joined([delivery.events for delivery in deliveries])


def _first_test_row(path: Path, times: Array) -> int:
    cut = times[int(TEST_QUANTILE * (len(times) - 1))]
    first = int(np.searchsorted(times, cut, side="right"))
    if first == len(times):
        raise InputError(
            f"{path}: nothing to test on, because no event is later than the {TEST_QUANTILE} "
            "quantile of time; evaluation needs events spread over time"
        )
    return first


def _chunks(start: int, stop: int) -> Iterator[slice]:
    for at in range(start, stop, EVENTS_PER_CHUNK):
        yield slice(at, min(at + EVENTS_PER_CHUNK, stop))


def _summary(outcomes: Outcomes, relation_names: list[str]) -> dict[str, Any]:
    is_scored = ~np.isnan(outcomes.true_score)

    def measure(wanted: Array) -> dict[str, Any]:
        rows = wanted & is_scored
        true, false = outcomes.true_score[rows], outcomes.false_score[rows]
        ranks = outcomes.reciprocal_rank[rows & ~np.isnan(outcomes.reciprocal_rank)]
        return {
            "events": len(true),
            "ap": 100 * grouped_average_precision(true, false) if len(true) else None,
            "mrr": float(ranks.mean()) if len(ranks) else None,
        }

    return {
        **measure(is_scored),
        "relations": {
            relation_names[relation]: measure(outcomes.relation == relation)
            for relation in np.unique(outcomes.relation)
        },
        "self_loops": measure(outcomes.is_self_loop),
        "first_seen_targets": measure(outcomes.is_new_target),
        "other_events": measure(~outcomes.is_self_loop & ~outcomes.is_new_target),
    }
