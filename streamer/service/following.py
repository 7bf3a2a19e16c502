"""The loop over Kafka topics: learn what arrives, and use the pauses."""

import logging
import time

from streamer.engine.streamer import Streamer
from streamer.service.idle_rehearsal import IdleRehearsal
from streamer.service.intake import Intake
from streamer.service.lifecycle import Lifecycle
from streamer.service.limit_guard import LimitWatch, stop_at_limit
from streamer.service.schedule import SnapshotSchedule
from streamer.sources.kafka.source import KafkaSource

log = logging.getLogger(__name__)

WAIT_SECONDS = 0.1
IDLE_AFTER_SECONDS = 1.0
# A score waits for a step, and for a commit's copy. So with no backlog, both are kept small.
LIVE_BATCH_SECONDS = 0.25
LIVE_COMMIT_EVENTS = 4096
REJECT_LOG_SECONDS = 10.0
PROGRESS_LOG_SECONDS = 60.0


class _Every:
    def __init__(self, seconds: float, *, due_at_first: bool = False) -> None:
        self._seconds = seconds
        self._next = time.monotonic() + (0 if due_at_first else seconds)

    def is_due(self) -> bool:
        if time.monotonic() < self._next:
            return False
        self._next = time.monotonic() + self._seconds
        return True


class Follower:
    def __init__(
        self, engine: Streamer, intake: Intake, source: KafkaSource, *, is_live: bool
    ) -> None:
        """Unless `is_live`, nothing that shapes the result may depend on the wall clock."""
        self._engine, self._source, self._is_live = engine, source, is_live
        self._intake, self.limit_watch = intake, LimitWatch(engine)
        self._received_at = time.monotonic()
        self._is_rehearsing = False
        self._hurry = _Every(LIVE_BATCH_SECONDS)
        self._rehearsal = IdleRehearsal(engine)
        self._reject_log = _Every(REJECT_LOG_SECONDS, due_at_first=True)
        self._progress_log = _Every(PROGRESS_LOG_SECONDS)
        self._rejects_logged = engine.ledger.rejected
        self._miss_log = _Every(REJECT_LOG_SECONDS, due_at_first=True)
        self._misses_logged = engine.ledger.missed_erasures

    def follow(self, life: Lifecycle, schedule: SnapshotSchedule | None) -> None:
        while life.turn() and not self._source.is_finished:
            self._turn()
            self._engine.commit_if_due()
            if schedule:
                schedule.begin_if_due()
            self._log()

    def _turn(self) -> None:
        engine = self._engine
        delivery = self._source.receive(0 if self._is_rehearsing else WAIT_SECONDS)
        is_caught_up = self._is_live and not self._source.has_backlog
        self._is_rehearsing = False
        self._rehearsal.note_commits()
        if delivery is not None:
            self._rehearsal.interrupt()
            if len(delivery.events) or delivery.nodes:
                self._received_at = time.monotonic()
            if self._is_live:
                self.limit_watch.note(delivery)
            else:
                stop_at_limit(engine, delivery)
            self._intake.apply(delivery)
            if is_caught_up and self._hurry.is_due():
                engine.hurry()
            if is_caught_up and engine.commits.uncommitted_events >= LIVE_COMMIT_EVENTS:
                if self._rehearsal.is_uncommitted:  # a copy could double the vectors' memory
                    engine.commit()
                else:
                    engine.commit_in_background()
        elif is_caught_up and time.monotonic() - self._received_at >= IDLE_AFTER_SECONDS:
            engine.trust_the_present()
            self._is_rehearsing = self._rehearsal.step()

    def _log(self) -> None:
        ledger = self._engine.ledger
        self.limit_watch.warn_if_filling()
        if ledger.rejected > self._rejects_logged and self._reject_log.is_due():
            count = ledger.rejected - self._rejects_logged
            log.warning("Rejected %d records; the last is %s", count, ledger.last_reject())
            self._rejects_logged = ledger.rejected
        if ledger.missed_erasures > self._misses_logged and self._miss_log.is_due():
            log.warning("%s", ledger.misses_since(self._misses_logged))
            self._misses_logged = ledger.missed_erasures
        if self._progress_log.is_due():
            nodes, lag = self._engine.vitals.nodes(), sum(self._source.lag.values())
            log.info("%d events, %d nodes; %d records behind", ledger.events, nodes, lag)
