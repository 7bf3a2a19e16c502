"""The `Streamer` class. The command line, the evaluator and Python programs all go through it."""

import logging
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import pyarrow as pa

from streamer.engine import checkpoint
from streamer.engine.admission import Admission
from streamer.engine.committer import Committer
from streamer.engine.device_choice import choose_device
from streamer.engine.dropping import drop_relations
from streamer.engine.gate import Gate
from streamer.engine.ingestion import Ingestion
from streamer.engine.learner import Learner
from streamer.engine.ledger import Ledger
from streamer.engine.limits import Limits
from streamer.engine.node_rows import NodeRows
from streamer.engine.opening import OpenState, log_settings, open_state, report, settings_for
from streamer.engine.purger import Purger
from streamer.engine.vitals import Vitals
from streamer.engine.walks import merged
from streamer.errors import SettingsError
from streamer.events import MAX_TICKS, Delivery, Reject
from streamer.graph.graph import Graph
from streamer.graph.schema import Relation, Renumbering
from streamer.queries.answers import Embedding, Explanation, Neighbour, Recommendations
from streamer.queries.arrays import Array
from streamer.queries.requests import DEFAULT_K
from streamer.queries.verbs import Queries
from streamer.sources.positions import PREFIX as FILE_PREFIX
from streamer.sources.rulebook import Rulebook
from streamer.sources.tables import deliver_table, read_erasures
from streamer.sources.times import TimeBase

log = logging.getLogger(__name__)

# Calls this small are all Python. Beside a step, the two threads would lose more in passing the GIL
# back and forth than they gain, so the next call lets the step finish first.
TRICKLE_EVENTS = 8
# A stream whose clock is this close to the machine's is taken to be of the present.
LIVE_SECONDS, CLOCK_SKEW_SECONDS = 86_400, 60


class Streamer:
    """Learns node embeddings from timestamped, typed edges. Threads may share one.

    `state` is the folder that keeps what is learned; without one, it stays in memory.
    `config` holds settings, nested or by dotted key.
    """

    def __init__(
        self,
        state: str | PathLike[str] | OpenState | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(state, Mapping) or not isinstance(config, Mapping | None):
            raise SettingsError('give settings as a dict, as in Streamer(config={"seed": 1})')
        with ExitStack() as resources:
            if isinstance(state, str | PathLike):
                state = open_state(Path(state), config or {}, create=True)
            store = resources.enter_context(state).store if state else None
            header = state.header if state else None
            self.settings = settings_for(config or {}, header)
            self.rulebook = Rulebook(self.settings)
            self.ledger = header.ledger if header else Ledger()
            self.times = TimeBase(self.settings.time.unit, header.time_base if header else None)
            self._admission = Admission(self.settings.repeats, store, self.times)
            self.device = choose_device(self.settings)
            device = self.device.device
            if store and header:
                self._learner = checkpoint.restore(store, header, self.settings, device, self.times)
                event_ids = store.rows(checkpoint.REPEATS_TABLE)
                self._admission.repeats.restore(header.event_ids, event_ids)
            else:
                graph = Graph(self.settings)
                self._learner = Learner(self.settings, graph, device, store, self.times)
            resources.callback(self._learner.trainer.stop)
            self._gate = Gate(self._learner, self.times)
            self.queries = Queries(self._gate.read)
            resources.callback(self.queries.stop)
            resources.callback(self._gate.refuse, "it is closed")
            self.commits = Committer(
                store, self._learner, self.ledger, self.times, self._admission, self._gate
            )
            self.purges = Purger(store, self.ledger, self.settings.erasure)
            resources.callback(self.purges.stop)
            resources.callback(self.commits.stop)
            # One that is dropped, as by running a notebook's cell again, must let go of its state.
            self._release = weakref.finalize(self, resources.pop_all().close)
        self.timings, self.vitals = self._learner.timings, Vitals(self._learner, self.ledger)
        self.rows, self.foresight = (
            NodeRows(self._learner, self.times, self._gate),
            self._learner.foresight,
        )
        self._ingestion = Ingestion(
            self._learner, self._admission, self.ledger, self.purges, self.times
        )
        self.watermark = self._learner.graph.watermark
        self._lock, self._is_trickling = threading.RLock(), False
        self._has_new_settings = log_settings(config or {}, self.settings, state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._has_new_settings &= error is None  # they may be what failed
        self.close()

    def learn(self, events: Any) -> None:
        """Learn an Arrow table, a DataFrame or a list of dicts, in the order of its rows.

        Rows are node records or events, and go through the mapping if there is one. Malformed ones
        are logged, counted and kept in `rejects`. If most are malformed, or the rows would pass a
        limit of the state, this raises `InputError` and learns nothing.
        """
        with self._lock:
            self._gate.check()
            if self._is_trickling:
                self._learner.trainer.wait()
            rejected, misses = self.ledger.rejected, self.ledger.missed_erasures
            delivery = deliver_table(events, self.times, self.rulebook, self.limits().require)
            self._is_trickling = len(delivery.events) <= TRICKLE_EVENTS
            self.score_and_apply(delivery, None)
            if count := self.ledger.rejected - rejected:
                log.warning("rejected %d of the rows; %s", count, self.ledger.last_reject())
            if self.ledger.missed_erasures > misses:
                log.warning("%s", self.ledger.misses_since(misses))

    @overload
    def erase(self, type: str, ids: str | int) -> bool: ...  # type: ignore[overload-overlap]
    @overload
    def erase(self, type: str, ids: Iterable[str | int]) -> list[bool]: ...
    def erase(self, type: str, ids: Any) -> Any:
        """Erase one node, or many. Returns whether each was there.

        On return, their ids are in no file of the state, which has been rewritten for that.
        """
        is_one = isinstance(ids, str | bytes) or not isinstance(ids, Iterable)
        asked = Delivery("erase, id", read_erasures(type, [ids] if is_one else list(ids)))
        with self._changing():
            erased = self._ingestion.erase(asked)
            self.commits.has_changes |= bool(len(asked.events))
        self.purge()
        found = np.isin(np.arange(len(asked.events)), erased).tolist()
        return found[0] if is_one else found

    def score(self, candidates: Any) -> Array:
        """The log-intensity of each row, as if it were the next event. Changes nothing.

        Without a `timestamp`, a row is scored just after the stream's clock.
        """
        with self.paused():
            return self._gate.read_settled(lambda view: self.queries.score_table(view, candidates))

    @overload
    def embedding(self, ids: str | int, type: str | None = None) -> Embedding | None: ...  # type: ignore[overload-overlap]
    @overload
    def embedding(
        self, ids: Iterable[str | int], type: str | None = None
    ) -> list[Embedding | None]: ...
    def embedding(self, ids: Any, type: str | None = None) -> Any:
        """One node's vector and counts, or a list for many ids. None for an id never seen."""
        is_one = isinstance(ids, str | bytes) or not isinstance(ids, Iterable)
        found = self._ask("embedding", ids=[ids] if is_one else list(ids), type=type)["embeddings"]
        return found[0] if is_one else found

    def similar(
        self,
        id: str | int,
        type: str | None = None,
        *,
        k: int = DEFAULT_K,
        among: str | None = None,
    ) -> list[Neighbour]:
        """The nearest nodes by cosine, of the node's own type or of the type `among`."""
        nearest: list[Neighbour] = self._ask("similar", id=id, type=type, k=k, among=among)["nodes"]
        return nearest

    def recommend(
        self,
        src: str | int,
        relation: str | None = None,
        *,
        k: int = DEFAULT_K,
        only_new: bool = False,
        **context: Any,
    ) -> Recommendations:
        """The likeliest targets. `context` may give `src_type`, `dst_type` and `timestamp`."""
        answer: Recommendations = self._ask(
            "recommend", src=src, relation=relation, k=k, only_new=only_new, **context
        )
        return answer

    def explain(
        self, src: str | int, dst: str | int, relation: str | None = None, **context: Any
    ) -> Explanation:
        """A pair's score in parts, with the events behind each. `context` is as in `recommend`."""
        answer: Explanation = self._ask("explain", src=src, dst=dst, relation=relation, **context)
        return answer

    def rehearse(self) -> None:
        """Train on the events still waiting for a step, then spend all earned rehearsal."""
        with self.paused():
            if self._learner.records.deferred_at == self._learner.graph.stream["events"]:
                self.release_records()
        for _ in self.rehearsing():
            pass
        if count := len(self._learner.deferred):
            log.warning(
                "%d node records are dated after the stream's clock, and wait for it", count
            )

    def embeddings(self, node_type: str | None = None) -> pa.Table:
        """`type`, `id`, `vector`, `events` and `last_seen` of the nodes of one type, or of all."""
        with self.paused():
            if node_type is not None:
                self._gate.read_settled(lambda view: view.node_type(str(node_type)))
            batches = merged(*self.rows.embeddings(None if node_type is None else [str(node_type)]))
            return pa.Table.from_batches(batches).drop_columns("number")

    def status(self) -> dict[str, Any]:
        """Counts, the schema and the clock, as JSON values."""
        with self.paused():
            self._learner.settle()
            graph, model = self._learner.graph, self._learner.model
            with self._gate.held():
                by_type = self._learner.residence.counts()
            clock = graph.watermark.clock()
            return {
                **self.ledger.counts(),
                **self.ledger.erasure_status(),
                "nodes": self._learner.nodes,
                "spilled_nodes": len(self._learner.residence),
                "types": {
                    name: count
                    for name, count in zip(graph.schema.types, by_type, strict=True)
                    if name not in graph.schema.unused_types
                },
                "relations": [relation._asdict() for relation in graph.schema.relations],
                "metapaths": [list(names) for names in graph.schema.path_names()],
                "clock": None if clock is None else self.times.show(clock),
                **self.vitals.time_counts(),
                "device": self.device.description,
                "steps": model.steps,
                "skipped_steps": model.skipped_steps,
                "loss": model.loss,
            }

    def rejects(self) -> list[Reject]:
        """The latest records that were not learned, each with its place and reason."""
        return list(self.ledger.rejects)

    def commit(self) -> None:
        """Make everything learned so far durable. With no state folder, this does nothing."""
        with self.paused():
            self.commits.has_changes |= self.purges.conclude()
            self.commits.commit(self.status)
            if self.purges.is_due():
                self.purges.begin()

    def purge(self) -> None:
        """Commit, and wait until no file holds an erased node. Other threads learn meanwhile."""
        with self.paused():
            self.commit()
            purging = self.purges.begin()
        if purging:
            purging.result()
            self.commit()

    def close(self) -> None:
        """Commit, purge what has been erased, and release the state."""
        with self._lock:
            try:
                if self._gate.is_usable:
                    self._learner.housekeeping.log_expired()
                    self.commits.has_changes |= self._has_new_settings
                    self.commit()
                    if self.purges.holds_up_closing:
                        self.purge()
            finally:
                with self._gate.held():  # after the query that is running
                    self._gate.refuse("it is closed")
                self._release()

    # What follows serves sources, snapshots and the evaluator.

    def apply(self, delivery: Delivery, rivals: pa.Array | None = None) -> Array:
        """`score_and_apply`, with the log-intensities alone: [events, 1 + K]."""
        return self.score_and_apply(delivery, rivals)[:, :, 0]

    def score_and_apply(self, delivery: Delivery, rivals: pa.Array | None) -> Array:
        """Learn a delivery, and commit if that is due.

        See `Learner.learn` for the scores. Those of a repeated record's events are NaN.
        `rivals` are for a delivery with no node records.
        """
        with self._changing():
            scores = [self._ingestion.take(turn, rivals) for turn in delivery.turns()]
            self.commits.uncommitted_events += len(delivery.events) + len(delivery.nodes or ())
            self.commits.has_changes |= bool(
                len(delivery.events) or delivery.records or delivery.positions
            )
        self.commit_if_due()
        return scores[0] if len(scores) == 1 else np.concatenate(scores)

    def release_records(self, until: int = MAX_TICKS) -> None:
        """At the end of an input, node records up to this Unix microsecond stop waiting for it."""
        with self._changing():
            if self.watermark.clock() is not None:
                self.commits.has_changes |= self._learner.release_records(until)

    def has_erased(self, types: pa.Array, ids: pa.Array) -> bool:
        """Whether any of these nodes has ever been erased."""
        return any(time is not None for time in self._admission.tombstones.erased_at(types, ids))

    def latest_record_date(self) -> int:
        """Of the node records that have waited and taken effect, in Unix microseconds."""
        return self._learner.records.latest_date

    def trust_the_present(self) -> None:
        """For a live source with no backlog, where the machine's clock can vouch for the stream's.

        Neither expiry nor node records then wait for more events of a topic that has gone quiet.
        """
        clock, now, second = self.watermark.clock(), self.times.now(), self.times.ticks_per_second
        if clock is not None and -CLOCK_SKEW_SECONDS * second < now - clock < LIVE_SECONDS * second:
            with self._changing():
                self.watermark.end_trial()
            self.release_records(self.times.microseconds(now))

    def limits(self) -> Limits:
        """For checking one input against the state as it is now."""
        learner = self._learner
        return Limits(self.rulebook, learner.graph.schema.relations, learner.records.types)

    def drop_relations(self, relations: Collection[Relation], record_types: bool) -> Renumbering:
        """For an engine that is then closed: queries and metrics would go on with the old ids."""
        with self._changing():
            return drop_relations(self._learner, self.commits, relations, record_types)

    def forget_what_was_read(self) -> None:
        """Files and event ids count as new again. Topics keep their offsets."""
        with self._changing():
            self.commits.has_changes = True
            self.commits.replaced_tables.add(checkpoint.REPEATS_TABLE)
            self._admission.repeats.clear()
            self._admission.overlaps.clear()
            self._admission.live_rows.clear()
            self.watermark.doubt()  # or what is read again would be late
            for key in [key for key in self.ledger.positions if key.startswith(FILE_PREFIX)]:
                del self.ledger.positions[key]

    def rehearsing(self) -> Iterator[int]:
        """`rehearse`, yielding the steps left before each one. Stopping there loses nothing."""
        with self._changing():
            self.commits.has_changes |= self._learner.has_open_work
            self._learner.close_batch()
        while steps_left := self._learner.rehearsal_steps_left():
            yield steps_left
            with self._changing():
                self._learner.rehearse_once()
                self.commits.has_changes = True
            self.commit_if_due()

    def rehearse_one_step(self) -> bool:
        """For a source that is idle. Returns whether more steps are left."""
        with self.paused():
            # So that an event never queues behind more than one step.
            self._learner.settle()
            return len(list(islice(self.rehearsing(), 2))) == 2

    def hurry(self) -> None:
        """For a source with time to spare: close the batch soon, and rehearse a step after it."""
        with self.paused():
            self.trust_the_present()
            self._learner.batch.hurry()

    def suspend_rehearsal(self) -> None:
        """Like `rehearsal.enabled = false`, but the state does not remember it."""
        self._learner.may_rehearse = False

    def freeze(self) -> None:
        """From here on, events reach the graph but not the weights or the vectors."""
        with self._changing():
            self._learner.close_batch()
            self._learner.is_frozen = True

    def report(self) -> dict[str, Any]:
        with self.paused():
            return report(self.status(), self.ledger, self.settings)

    def commit_if_due(self) -> None:
        with self._lock:
            if self.commits.is_due(at_once=self.purges.is_due()):
                self.commit()

    def commit_in_background(self) -> None:
        """For a live source, whose events must not wait for the disk. It copies the changes."""
        with self.paused():
            self.commits.commit_in_background(self.status)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No other thread learns within this block."""
        with self._lock:
            self._gate.check()
            yield

    @contextmanager
    def indivisible(self) -> Iterator[None]:
        """A commit holds all that is applied within this block, or none of it."""
        with self.paused(), self._gate.unbroken, self.commits.held():
            yield
        self.commit_if_due()

    def _ask(self, verb: str, **arguments: Any) -> Any:
        """Unlike a server's, these queries wait for every step due, so that answers repeat."""
        with self.paused():
            self._learner.settle()
            return self.queries.ask(verb, arguments)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            self._gate.check()
            with self._gate.held(), self._gate.unbroken:
                yield
                self._ingestion.book_deferred()
