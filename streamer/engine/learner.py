"""The training loop: events go through the graph at once, and to the model in batches."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamer.config import Settings
from streamer.engine.batching import OpenBatch
from streamer.engine.foresight import Foresight
from streamer.engine.ranking import LiveRanking
from streamer.engine.rehearsal import RehearsalCredit
from streamer.engine.timings import Timings
from streamer.engine.trainer import Trainer
from streamer.events import EventBatch
from streamer.examples import Examples
from streamer.graph.graph import Graph
from streamer.graph.schema import UNKNOWN, Relation
from streamer.kernels import Array
from streamer.models.model import Model, choose_device

# Bounds the memory of examples that are only scored.
CANDIDATES_PER_READ = 65536
_NO_RIVALS = pa.array([], pa.large_string())


def _taken(events: EventBatch, rows: Array) -> EventBatch:
    return events if len(rows) == len(events) else events[rows]


class Removals(NamedTuple):
    events: EventBatch
    rows: Array
    follows: Array  # the rank of the added event before each

    def following(self, start: int, stop: int) -> tuple[EventBatch, Array] | None:
        """Those that follow these added events, with ranks counted from `start`."""
        part = slice(*np.searchsorted(self.follows, (start, stop)))
        rows = self.rows[part]
        return (self.events[rows], self.follows[part] - start) if len(rows) else None


class Learner:
    """Only the trainer's thread touches `model`, unless the trainer has been drained."""

    def __init__(self, settings: Settings, graph: Graph) -> None:
        self.settings = settings
        self.graph = graph
        self.model = Model(settings, choose_device(settings.device))
        self.trainer = Trainer(settings.threads)
        self.timings = Timings()
        self.ranking = LiveRanking()
        self.foresight = Foresight()
        self.credit = RehearsalCredit()
        self.batch = self.new_batch(0)
        self.slots_with_rows = graph.ids.used
        self.slots_admitted = graph.ids.used  # as above, less those that wait in the queue
        self.may_rehearse = settings.rehearsal.enabled and self.model.preset.revisits_graph
        self.is_frozen = False  # the graph moves on, the model does not
        self._share_schema()

    def learn(
        self, events: EventBatch, rivals: pa.Array | None = None, rows: Array | None = None
    ) -> tuple[Array, Array]:
        """Returns the rows refused for the limit on relations, and the scores for `rivals`.

        `rivals` holds K other targets for each event. The scores, [events, 1 + K, 2] with the true
        target first, are `Model.score_terms` just before each event was added; NaN if it was not.
        With `rows`, only those events count.
        """
        each = 0 if rivals is None else len(rivals) // max(len(events), 1)
        scores = np.full((len(events) if each else 0, 1 + each, 2), np.nan, np.float32)
        rows = np.arange(len(events)) if rows is None else rows
        removed, added = rows[events.is_removal[rows]], rows[~events.is_removal[rows]]
        relation, new_relations = self.graph.schema.plan(_taken(events, added))
        is_kept = relation != UNKNOWN
        refused, added, relation = added[~is_kept], added[is_kept], relation[is_kept]
        self.foresight.begin(added)
        if rivals is not None and len(added) < len(events):
            rivals = rivals.take((added[:, None] * each + np.arange(each)).ravel())
        removals = Removals(events, removed, np.searchsorted(added, removed) - 1)
        if leading := removals.following(-1, 0):
            self.graph.remove(leading[0])
        scored = self._learn_in_slices(
            _taken(events, added), relation, new_relations, removals, rivals, each
        )
        if scored:
            scores[added] = np.concatenate([future.result() for future in scored])
        return refused, scores

    def new_batch(self, events_before: int) -> OpenBatch:
        return OpenBatch(1 + self.settings.model.negatives, events_before, self.graph.reading)

    def close_batch(self) -> None:
        """Hand the open batch to the model, with the rehearsal that is due under load."""
        examples, count = self.batch.examples, self.batch.size
        if not count:
            return
        events = int(self.graph.stream["events"])
        is_hurried = self.batch.is_hurried
        self.batch = self.new_batch(events)
        self.graph.settle_scales()
        if self.is_frozen:
            return
        self._admit_new_nodes()
        self._submit("model", self._train, examples)
        if self.model.preset.revisits_graph:
            self._publish(np.stack([examples.source, examples.candidates[:, 0]]), events)
        if self.may_rehearse:
            self.credit.earn(count, self.nodes)
            self._rehearse(self.credit.due_under_load(self.nodes))
            if is_hurried:
                self._rehearse(self.credit.due_when_hurried(self.nodes))

    def rehearsal_steps_left(self) -> int:
        return self.credit.steps_left(self.nodes) if self.may_rehearse else 0

    def rehearse_once(self) -> None:
        if self.model.preset.revisits_graph:
            self._rehearse(self.credit.due_when_idle(self.nodes))

    def settle(self) -> None:
        """Wait until the model has taken every step due, and has a row for every node."""
        self._admit_new_nodes()
        self.trainer.drain()

    @property
    def nodes(self) -> int:
        return int(self.graph.stream["nodes"])

    def _learn_in_slices(
        self,
        events: EventBatch,
        relation: Array,
        new_relations: list[Relation],
        removals: Removals,
        rivals: pa.Array | None,
        each: int,
    ) -> list[Future[Array]]:
        """A slice ends with its batch, and before a new relation, which may bring new paths."""
        scored: list[Future[Array]] = []
        start, arriving = 0, iter(new_relations)
        while start < len(events):
            room = min(self.batch.room_for(events.time[start:]), CANDIDATES_PER_READ // (1 + each))
            if not room:
                self.close_batch()
                continue
            if relation[start] == len(self.graph.schema.relations):
                self.graph.add_relation(next(arriving))
                self._share_schema()
            is_new = relation[start : start + room] >= len(self.graph.schema.relations)
            stop = start + (int(is_new.argmax()) if is_new.any() else room)
            rows = self.batch.extend(events.time[start:stop])
            others = _NO_RIVALS if self.foresight.is_on else None
            if rivals is not None:
                others = rivals[start * each : stop * each]
            with self.timings.of("graph"):
                probes = self.graph.learn(
                    events[start:stop],
                    relation[start:stop],
                    rows,
                    others,
                    self.batch.features_one_in,
                    removals.following(start, stop),
                )
            if others is not None:
                self._admit_new_nodes()
                terms = self.trainer.submit(self.model.score_terms, probes)
                if rivals is not None:
                    scored.append(terms)
                if self.foresight.is_on:
                    self.foresight.add(probes, terms, self.graph.stream)
            start = stop
        return scored

    def _submit(self, stage: str, step: Callable[..., object], *arguments: object) -> None:
        self.trainer.submit(self.timings.of(stage)(step), *arguments)

    def _train(self, examples: Examples[Array]) -> None:
        if outcome := self.model.learn(examples):
            self.ranking.add(*outcome)

    def _share_schema(self) -> None:
        schema = self.graph.schema
        self.trainer.submit(self.model.follow_schema, len(schema.relations), len(schema.paths))

    def _admit_new_nodes(self) -> None:
        first, self.slots_with_rows = self.slots_with_rows, self.graph.ids.used
        if first < self.slots_with_rows:
            self._submit("model", self._admit, first, self.graph.numbers[first:].copy())

    def _admit(self, first: int, numbers: Array) -> None:
        self.model.admit(first, numbers)
        self.slots_admitted = first + len(numbers)

    def _publish(self, slots: Array, occasion: int) -> None:
        with self.timings.of("sampling"):
            sample = self.graph.neighbourhoods(slots, occasion)
        self._submit("encoder", self.model.publish, sample)

    def _rehearse(self, groups: int) -> None:
        if groups:
            self._admit_new_nodes()
            with self.timings.of("sampling"):
                walks = self.graph.walks(self.credit.walks, groups)
            self._submit("rehearsal", self.model.rehearse, walks)
            # Negative, so that no occasion of a batch is repeated.
            self._publish(walks.start, -1 - self.credit.walks)
            self.credit.spend(groups)
