"""The way of records into the learner, with the accounts of what became of each."""

import numpy as np
import pyarrow as pa

from streamer.engine.admission import Admission
from streamer.engine.learner import Learner
from streamer.engine.ledger import Ledger
from streamer.engine.purger import Purger
from streamer.engine.removals import bring_in
from streamer.events import NOT_DATED, Delivery, EventBatch
from streamer.graph.layout import MAX_RELATIONS
from streamer.graph.schema import UNKNOWN
from streamer.kernels import Array
from streamer.record_rows import RecordRows
from streamer.sources.times import TimeBase

# For an erasure, a stream whose clock is this close to the machine's is of the present.
LIVE_SECONDS = 30 * 86_400

_PAST_THE_LIMIT = (
    f"the state has {MAX_RELATIONS} relations, which is the limit, so this record is left out; "
    "check that the type and relation columns do not hold ids"
)


class Ingestion:
    """Used while the gate is held."""

    def __init__(
        self,
        learner: Learner,
        admission: Admission,
        ledger: Ledger,
        purges: Purger,
        times: TimeBase,
    ) -> None:
        self._learner, self._admission, self._ledger = learner, admission, ledger
        self._purges, self._times = purges, times

    def take(self, turn: Delivery, rivals: pa.Array | None) -> Array:
        """One of `Delivery.turns`. Returns the scores of `Learner.learn`."""
        ledger, rejected = self._ledger, self._ledger.rejected
        may_name_erased = turn.input.may_be_old and self._admission.tombstones.has_erasures
        if retracted := turn.retracted:
            ledger.book_retraction(sum(map(self._retract, _each(retracted))))
        if turn.nodes:
            nodes = self._admission.admit_nodes(turn)
            ledger.enter(0, [], len(turn.nodes) - len(nodes))
            ledger.book_nodes(nodes, self._learner.learn_nodes(nodes))
        refused, rest = self._past_the_limit(turn.events)
        admitted = self._admission.admit(turn, rest)
        scores, erased = self._learner.learn(admitted.events, rivals, admitted.rows)
        ledger.book(turn, admitted, refused, _PAST_THE_LIMIT)
        if may_name_erased and ledger.rejected > rejected:
            ledger.drop_text(ledger.rejected - rejected)
        self.book_deferred()
        self._book_erasures(turn, admitted.rows, erased)
        return scores

    def erase(self, asked: Delivery) -> Array:
        """Erasures that have no time of their own. Returns the rows that found a node."""
        dated = asked.events.replaced(time=self._erasure_times(asked.events))
        self._admission.tombstones.admit(dated)
        self._admission.tombstones.note_asked(dated, self._times.now())
        erased = self._learner.learn(dated).erased
        self._book_erasures(asked, None, erased)
        return erased

    def book_deferred(self) -> None:
        while self._learner.refused:
            self._ledger.book_nodes(*self._learner.refused.pop(0), were_deferred=True)

    def _past_the_limit(self, events: EventBatch) -> tuple[Array, Array | None]:
        """The rows whose relation has no place, and those of the records with no such row."""
        schema, refused = self._learner.graph.schema, np.zeros(0, np.int64)
        if len(schema.relations) + len(events) > MAX_RELATIONS:
            added = np.flatnonzero(~events.is_removal)
            relation, _ = schema.plan(events if len(added) == len(events) else events[added])
            refused = added[relation == UNKNOWN]
        if not len(refused):
            return refused, None
        records = events.starts_record.cumsum()
        return refused, np.flatnonzero(~np.isin(records, records[refused]))

    def _book_erasures(self, turn: Delivery, fresh: Array | None, erased: Array) -> None:
        if np.count_nonzero(turn.events.is_erasure):
            self._ledger.book_erasures(turn, fresh, erased)
            self._purges.note_erasure()

    def _erasure_times(self, erasures: EventBatch) -> Array:
        """Now, unless the stream is a replay of the past, in which a node may go on to act."""
        graph, now = self._learner.graph, self._times.now()
        clock = graph.watermark.clock()
        time = NOT_DATED if clock is None else clock + 1
        if now - time < LIVE_SECONDS * self._times.ticks_per_second:
            time = max(time, now)
        with self._learner.residence.hosting():
            slots = graph.find(graph.names_of(erasures)[0], erasures.src)
            nodes = graph.arrays.nodes[slots]
        return np.where(nodes["events"] > 0, np.maximum(nodes["last_seen"] + 1, time), time)

    def _retract(self, event: EventBatch) -> bool:
        """Take back an event, and the nodes that only it made. Returns whether it was there."""
        learner, graph, yes = self._learner, self._learner.graph, np.ones(1, np.bool_)
        event = event.replaced(is_removal=yes, is_single=yes, row_key=np.zeros(1, np.int64))
        removals = int(graph.stream["removals"])
        bring_in(graph, learner.residence, event)
        graph.remove(event)
        if graph.stream["removals"] == removals:
            return False
        found = graph.look_up(event)
        slots = np.union1d(found.source, found.target)
        graph.arrays.nodes["events"][slots] -= 1
        learner.settle()
        is_kept = graph.arrays.nodes["events"][slots] > 0
        for table in learner.residence.tables().values():
            is_kept |= isinstance(table, RecordRows) and table.has_rows(slots)
        learner.forget(slots[~is_kept])
        return True


def _each(events: EventBatch) -> list[EventBatch]:
    return [events[row : row + 1] for row in range(len(events))]
