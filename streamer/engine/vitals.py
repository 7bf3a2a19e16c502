"""Readings of a learner that any thread may take at any moment. They may lag by a step."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamer.engine.learner import Learner
from streamer.engine.ledger import Ledger
from streamer.engine.ranking import RankSums
from streamer.graph.metapaths import channel_ends
from streamer.kernels import Array
from streamer.queries.encoder_weights import Explanations, explanations


class Vitals:
    """Counts start with the process. A state's own go back after a kill, which reads as a reset."""

    def __init__(self, learner: Learner, ledger: Ledger) -> None:
        self._learner, self._ledger = learner, ledger
        self._outcomes_at_start = ledger.outcomes()
        self._skipped_at_start = learner.model.skipped_steps

    def outcomes(self) -> dict[str, int]:
        now = self._ledger.outcomes()
        return {outcome: now[outcome] - count for outcome, count in self._outcomes_at_start.items()}

    def nodes(self) -> int:
        return self._learner.nodes

    def spilled_nodes(self) -> int:
        return len(self._learner.residence)

    def relations(self) -> int:
        return len(self._learner.graph.schema.relations)

    def node_limit(self) -> int:
        return self._learner.housekeeping.limit

    def forgotten_nodes(self) -> int:
        return self._learner.residence.forgotten

    def clock(self) -> int | None:
        return self._learner.graph.watermark.clock()

    def time_counts(self) -> dict[str, int]:
        """Of the state, and not of the process."""
        learner = self._learner
        return {
            "ahead_events": learner.graph.watermark.ahead_events,
            "late_events": learner.graph.watermark.late_events,
            "expired_nodes": learner.housekeeping.expiry.expired,
            "waiting_node_records": len(learner.deferred),
        }

    def loss(self) -> float:
        return self._learner.model.loss

    def skipped_steps(self) -> int:
        return self._learner.model.skipped_steps - self._skipped_at_start

    def gpu_memory_bytes(self) -> int:
        return self._learner.model.device_memory_bytes()

    def stage_seconds(self) -> dict[str, float]:
        return dict(self._learner.timings.seconds)

    def ranking(self) -> list[tuple[str, RankSums]]:
        """By relation, in order of first appearance."""
        names = [" ".join(relation) for relation in list(self._learner.graph.schema.relations)]
        return list(zip(names, self._learner.ranking.by_relation(len(names)), strict=True))

    def decay_curves(self, ages: Array) -> dict[str, dict[str, Array]]:
        """The weight left at each age, in ticks: by what it weighs, then by relation."""
        graph = self._learner.graph
        names = [" ".join(relation) for relation in list(graph.schema.relations)]
        curves = self._learner.model.decay_curves(ages * float(graph.stream["rates"][0]))
        return {part: dict(zip(names, each, strict=False)) for part, each in curves.items()}

    def explanations(self, show_time: Callable[[int], Any] = int) -> Explanations:
        return explanations(self._learner.graph, self._learner.model, show_time)

    def metapath_weights(self, most_relations: int) -> Iterator[tuple[tuple[str, str], float]]:
        """ω by relation and path, over the paths that start at the relation's source type."""
        schema = self._learner.graph.schema
        # Paths before relations: a relation is added before the paths through it.
        paths, relations = list(schema.paths), list(schema.relations)
        names = [" > ".join(schema.spelled(path)) for path in paths]
        starts = np.array([channel_ends(relations, path[0])[0] for path in paths], object)
        logits = self._learner.model.path_logits()
        for relation, row in zip(relations[:most_relations], logits, strict=False):
            usable = np.flatnonzero(starts == relation.src_type)
            mass = np.exp(row[usable] - row[usable].max(initial=-np.inf))
            for path, weight in zip(usable, mass / mass.sum(), strict=True):
                yield (" ".join(relation), names[path]), float(weight)
