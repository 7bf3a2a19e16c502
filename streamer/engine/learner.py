"""The training loop: events go through the graph at once, and to the model in batches."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from streamer.config import Settings
from streamer.engine.batching import OpenBatch
from streamer.engine.deferred import Deferred
from streamer.engine.event_weights import EventWeights
from streamer.engine.foresight import Foresight
from streamer.engine.housekeeping import Housekeeping
from streamer.engine.node_records import MOST_WAITING, NodeRecords
from streamer.engine.ranking import LiveRanking
from streamer.engine.rehearsal import ENCODED_WALKS, LESSON_SIZE, RehearsalCredit
from streamer.engine.removals import Removals, Within, bring_in, erased_nodes
from streamer.engine.residence import Residence
from streamer.engine.timings import Timings
from streamer.engine.trainer import Trainer
from streamer.events import NOT_DATED, EventBatch, NodeBatch
from streamer.events import NodeRecords as DeliveredNodes
from streamer.examples import BLANK, Examples, Lesson
from streamer.graph.graph import Graph
from streamer.graph.ids import texts_of
from streamer.graph.schema import UNKNOWN, Relation
from streamer.kernels import Array
from streamer.models.model import Model
from streamer.sources.times import TimeBase
from streamer.store import Store

# Bounds the memory of examples that are only scored.
CANDIDATES_PER_READ = 65536
_NO_RIVALS = pa.array([], pa.large_string())
_NO_ROWS, _NO_SCORES = np.zeros(0, np.int64), np.zeros((0, 1, 2), np.float32)


def _taken(events: EventBatch, rows: Array) -> EventBatch:
    return events if len(rows) == len(events) else events[rows]


class Outcome(NamedTuple):
    scores: Array
    erased: Array  # the rows of the erasures that found a node


class Learner:
    """Only the trainer's thread touches `model`, unless the trainer has been drained."""

    def __init__(
        self,
        settings: Settings,
        graph: Graph,
        device: torch.device,
        store: Store | None = None,
        times: TimeBase | None = None,
    ) -> None:
        self.settings = settings
        self.graph, self._times = graph, times or TimeBase()
        graph.watermark.ticks_per_second = self._times.ticks_per_second
        self.ranking = LiveRanking()
        self.model = Model(settings, device, self.ranking.add)
        self.trainer = Trainer(settings.threads, device)
        self.timings = Timings()
        self.foresight = Foresight()
        self.event_weights = EventWeights(settings)
        self.credit = RehearsalCredit()
        self.records, self.deferred = NodeRecords(), Deferred(store)
        # Deferred records that were refused when their time came, until they are booked.
        self.refused: list[tuple[DeliveredNodes, list[tuple[int, str]]]] = []
        self._is_releasing = False
        self.batch = self.new_batch(0)
        self.residence = Residence(graph, self.model, self.records.tables(), self.trainer, store)
        self.housekeeping = Housekeeping(
            settings, graph, self.model, self.residence, self.records, self._times
        )
        self.may_rehearse = settings.rehearsal.enabled and self.model.preset.revisits_graph
        self._erased: list[Array] = []
        self.is_frozen = False  # the graph moves on, the model does not
        self.share_schema()

    def learn(
        self, events: EventBatch, rivals: pa.Array | None = None, rows: Array | None = None
    ) -> Outcome:
        """Add, remove and erase, in the order of the rows.

        `rivals` holds K other targets for each event. The scores, [events, 1 + K, 2] with the true
        target first, are `Model.score_terms` just before each event was added; NaN if it was not.
        With `rows`, only those events count.
        """
        self.graph.watermark.ticks_per_second = self._times.ticks_per_second
        each = 0 if rivals is None else len(rivals) // max(len(events), 1)
        removed, added = _NO_ROWS, np.arange(len(events)) if rows is None else rows
        if np.count_nonzero(events.is_removal):
            removed, added = added[events.is_removal[added]], added[~events.is_removal[added]]
        relation, new_relations = self.graph.schema.plan(_taken(events, added))
        assert UNKNOWN not in relation, "records past the limit on relations are rejected earlier"
        self.foresight.begin(added)
        if rivals is not None and len(added) < len(events):
            rivals = rivals.take((added[:, None] * each + np.arange(each)).ravel())
        removals, self._erased = None, []
        if len(removed):
            removals = Removals(events, removed, added, int(self.graph.stream["removal_rows"]))
            self.graph.stream["removal_rows"] += len(removed)
            self._take_out(removals, -1)
        scored = self._learn_in_slices(
            _taken(events, added), relation, new_relations, removals, rivals, each
        )
        scores = _NO_SCORES
        if each:
            scores = np.full((len(events), 1 + each, 2), np.nan, np.float32)
            if scored:
                scores[added] = np.concatenate([future.result() for future in scored])
        return Outcome(scores, np.concatenate(self._erased) if self._erased else _NO_ROWS)

    def learn_nodes(self, nodes: DeliveredNodes) -> list[tuple[int, str]]:
        """Those dated after the clock wait. Returns the rows that were refused, with reasons."""
        if not self.model.encoding:
            reason = (
                f"the {self.settings.model.preset} preset takes no features or labels; "
                "use model.preset = 'hawkes'"
            )
            return [(row, reason) for row in range(len(nodes))]
        is_due = nodes.batch.dated <= self._records_due_until()
        if is_due.all():
            return self._apply_records(nodes.batch)
        self.deferred.add(nodes[np.flatnonzero(~is_due)])
        self.records.deferred_at = int(self.graph.stream["events"])
        due = np.flatnonzero(is_due)
        return [(int(due[row]), reason) for row, reason in self._apply_records(nodes.batch[due])]

    def release_records(self, until: int) -> bool:
        """Apply the deferred ones up to a time in microseconds. Returns whether there were any."""
        count = len(self.deferred)
        if count and not self._is_releasing:  # applying them may close the batch
            self._is_releasing = True
            while nodes := self.deferred.take(until, MOST_WAITING):
                self.records.latest_date = max(self.records.latest_date, int(nodes.batch.dated[-1]))
                if refused := self._apply_records(nodes.batch):
                    self.refused.append((nodes, refused))
            self._is_releasing = False
        return len(self.deferred) < count

    def _records_due_until(self) -> int:
        reading = self.graph.watermark.read()
        return self._times.microseconds(reading.trusted_clock) if reading else NOT_DATED

    def _apply_records(self, nodes: NodeBatch) -> list[tuple[int, str]]:
        """A record that is refused creates no node."""
        refused: dict[int, str] = {}
        start = 0
        while start < len(nodes):
            rows, reasons = self.records.admit(nodes, start)
            refused |= reasons
            start += len(rows) + len(reasons)
            if len(rows):
                self._add_records(nodes[rows])
            if len(self.records.waiting) < MOST_WAITING:
                continue
            if self.housekeeping.is_full():
                self.close_batch()
            else:
                self._refresh_waiting()
        return list(refused.items())

    def share_records(self) -> None:
        if encoding := self.model.encoding:
            self.trainer.submit(
                encoding.follow_records, *self.records.sizes(self.graph.schema.types)
            )

    def new_batch(self, events_before: int) -> OpenBatch:
        return OpenBatch(1 + self.settings.model.negatives, events_before, self.graph.reading)

    def close_batch(self) -> None:
        """Hand the open batch to the model, with the rehearsal that is due under load."""
        if not self.has_open_work:
            return
        if len(self.deferred):
            self.release_records(self._records_due_until())
        self.housekeeping.list_returning()
        self._refresh_waiting()
        if self.batch.size:
            self._step_on_batch()
        with self.timings.of("spill"):
            self.housekeeping.tidy()

    @property
    def has_open_work(self) -> bool:
        return bool(self.batch.size or len(self.records.waiting) or len(self.graph.returning))

    def rehearsal_steps_left(self) -> int:
        return self.credit.steps_left(self.graph.resident) if self.may_rehearse else 0

    def rehearse_once(self) -> None:
        if self.model.preset.revisits_graph:
            self._rehearse(self.credit.due_when_idle(self.graph.resident), is_idle=True)

    def settle(self) -> None:
        """Wait until the model has taken every step due, and has a row for every node."""
        self._admit_new_nodes()
        self.trainer.drain()
        if self.model.progress.is_behind:
            self.trainer.run(self.model.progress.catch_up)

    @property
    def nodes(self) -> int:
        return self.graph.resident + len(self.residence)

    def _step_on_batch(self) -> None:
        examples, count = self.batch.examples, self.batch.size
        events = int(self.graph.stream["events"])
        is_hurried = self.batch.is_hurried
        self.batch = self.new_batch(events)
        self.graph.settle_scales()
        if self.is_frozen:
            return
        self._admit_new_nodes()
        self._submit("model", self.model.learn, examples, self._lesson(count, events))
        if self.model.encoding and self.graph.reading.reach.walks:
            clock = self.graph.watermark.clock() or 0
            self._submit("encoder", self.model.encoding.note_time, clock)
        if self.model.preset.revisits_graph:
            self._publish(np.stack([examples.source, examples.candidates[:, 0]]), events)
        if self.may_rehearse:
            self.credit.earn(count, self.graph.resident)
            self._rehearse(self.credit.due_under_load(self.graph.resident))
            if is_hurried:
                self._rehearse(self.credit.due_when_hurried(self.graph.resident))

    def _learn_in_slices(
        self,
        events: EventBatch,
        relation: Array,
        new_relations: list[Relation],
        removals: Removals | None,
        rivals: pa.Array | None,
        each: int,
    ) -> list[Future[Array]]:
        """A slice ends with its batch, at an erasure, and before a new relation with its paths."""
        scored: list[Future[Array]] = []
        start, count, schema = 0, len(events), self.graph.schema
        arriving = new_relations[::-1]
        while start < count:
            room = min(self.batch.room_for(events.time[start:]), CANDIDATES_PER_READ // (1 + each))
            if not room:
                self.close_batch()
                continue
            stop = min(start + room, removals.next_break(start) if removals else count)
            if arriving and relation[start] == len(schema.relations):
                self.graph.add_relation(arriving.pop())
                self.share_schema()
            if arriving and (is_new := relation[start:stop] >= len(schema.relations)).any():
                stop = start + int(is_new.argmax())
            within = removals.within(start, stop) if removals else None
            if removals and within and len(self.residence):
                bring_in(self.graph, self.residence, removals.with_added(start, stop))
            some = events[start:stop], relation[start:stop], within
            if rivals is not None:
                scored.append(self._add_and_score(*some, rivals[start * each : stop * each]))
            elif self.foresight.is_on:
                self._add_and_score(*some, _NO_RIVALS)
            else:
                self._add(*some, None)
            if removals:
                self._take_out(removals, stop - 1)
            start = stop
        return scored

    def _add(
        self, events: EventBatch, relation: Array, within: Within | None, rivals: pa.Array | None
    ) -> Examples[Array]:
        rows, one_in = self.batch.extend(events.time), self.batch.features_one_in
        with self.timings.of("graph"):
            events = self.event_weights.relative(events)
            return self.graph.learn(events, relation, rows, rivals, one_in, within)

    def _add_and_score(
        self, events: EventBatch, relation: Array, within: Within | None, rivals: pa.Array
    ) -> Future[Array]:
        with self.residence.hosting():
            probes = self._add(events, relation, within, rivals)
            self._admit_new_nodes()
            terms = self.trainer.submit(self.model.score_terms, probes)
            if self.foresight.is_on:
                self.foresight.add(probes, terms, self.graph.stream)
        return terms

    def _take_out(self, removals: Removals, rank: int) -> None:
        """Apply what follows one added event."""
        for rows, is_checked in removals.after(rank):
            events = removals.events[rows]
            if events.is_erasure[0]:
                self._erased.append(rows[self._erase(events)])
            else:
                if len(self.residence):
                    bring_in(self.graph, self.residence, events)
                self.graph.remove(events)
            if is_checked and len(self.graph.returning) and self.housekeeping.is_full():
                self.close_batch()

    def _erase(self, events: EventBatch) -> Array:
        """Returns the rows that found a node; of those that name the same one, the first."""
        rows, types, ids = erased_nodes(self.graph, events)
        slots = self.graph.ids.look_up(texts_of(types, ids))
        is_found = (slots != BLANK) | self.residence.forget_spilled(types, ids)
        if len(self.deferred):
            is_found |= self.deferred.erase(events.src_type.take(rows), ids)
        self.forget(slots[slots != BLANK])
        found: Array = rows[is_found]
        return found

    def forget(self, slots: Array) -> None:
        """Delete these nodes of the memory, also from the open batch."""
        if len(slots):
            self.batch.mask(slots)
            self.records.waiting[np.isin(self.records.waiting, slots)] = BLANK
            self.residence.forget(slots)

    def _submit(self, stage: str, step: Callable[..., object], *arguments: object) -> None:
        self.trainer.submit(self.timings.of(stage)(step), *arguments)

    def _add_records(self, nodes: NodeBatch) -> None:
        assert self.model.encoding
        slots = self.graph.add_nodes(nodes.type, nodes.id)
        nodes = self.records.latest_only(slots, nodes)
        features = nodes.features
        self.records.add(slots, nodes.type, nodes.label)
        self._admit_new_nodes()
        self.share_records()
        type_ids = self.graph.ids.types[slots]
        has_features = features.is_valid().to_numpy(zero_copy_only=False)
        for node_type in np.unique(type_ids[has_features]).tolist():
            own = np.flatnonzero(has_features & (type_ids == node_type))
            values = features.take(own).flatten().to_numpy().reshape(len(own), -1)
            is_alone = self.graph.arrays.nodes["events"][slots[own]] == 0
            add = self.model.encoding.add_features
            self._submit("encoder", add, node_type, slots[own], values, is_alone)

    def _refresh_waiting(self) -> None:
        """Publish the nodes with new records. Those records earn rehearsal, as events do."""
        slots, labels = self.records.take_waiting()
        if len(slots) and not self.is_frozen:
            self._admit_new_nodes()  # their neighbours may be newer than any row
            self._publish(slots, int(self.graph.stream["events"]))
            if self.may_rehearse:
                self.credit.earn_for_records(len(slots), labels, self.graph.resident)

    def _lesson(self, most: int, occasion: int) -> Lesson | None:
        if not self.records.labelled.count:
            return None
        size, seed = min(most, LESSON_SIZE), self.settings.seed
        with self.timings.of("sampling"):
            slots, labels = self.records.draw_labelled(size, seed, occasion)
            return Lesson(self.graph.sample(slots, occasion), self.graph.ids.types[slots], labels)

    def share_schema(self) -> None:
        schema = self.graph.schema
        sizes = len(schema.relations), len(schema.paths)
        self.schema_shared = self.trainer.submit(self.model.follow_schema, *sizes)

    def _admit_new_nodes(self) -> None:
        if self.residence.has_arrivals:
            self._submit("model", self.residence.receive_arrivals)

    def _publish(self, slots: Array, occasion: int) -> None:
        with self.timings.of("sampling"):
            sample = self.graph.sample(slots, occasion)
        if len(sample.centre):  # or else all have been erased
            self._submit("encoder", self.model.publish, sample)

    def _rehearse(self, groups: int, is_idle: bool = False) -> None:
        if groups and self.graph.resident:
            self._admit_new_nodes()
            # Negative, so that no occasion of a batch is repeated.
            occasion, starts = -1 - self.credit.walks, None
            with self.timings.of("sampling"):
                walks = self.graph.walks(self.credit.walks, groups)
                if self.graph.reading.reach.near:
                    starts = self.graph.surroundings(walks.start[:ENCODED_WALKS], occasion)
            lesson = self._lesson(LESSON_SIZE, occasion)
            self._submit("rehearsal", self.model.rehearse, walks, starts, lesson)
            # `mean` reaches further with each refresh. The others need only the last one.
            if not starts or not is_idle or self.credit.is_in_last_round(self.graph.resident):
                self._publish(walks.start, occasion)
            self.credit.spend(groups)
