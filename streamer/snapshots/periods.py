"""Snapshots by event time: one at the end of each period of the stream that has events."""

import logging
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.engine.streamer import Streamer
from streamer.errors import ExportError
from streamer.events import Delivery, place_name
from streamer.snapshots.baseline import EMBEDDINGS_FILE
from streamer.snapshots.calendar import Calendar
from streamer.snapshots.capture import PeriodEnd, capture
from streamer.snapshots.folder import PERIOD_PREFIX, PERIODS, periods_in, writing_in
from streamer.snapshots.manifest import read_manifest
from streamer.snapshots.writer import write_snapshot
from streamer.store import sync_to_disk

log = logging.getLogger(__name__)

RIDER = "periods"
PENDING_FOLDER, OUTDATED_FOLDER = ".streamer-pending", "outdated"


class _Progress(msgspec.Struct):
    series: str  # tells this state's snapshots from another's
    calendar: Calendar | None = None


class PeriodSnapshots:
    """Each is on disk before the events after it are committed, so a kill loses none.

    One that is met again after a kill is left as it is.
    """

    def __init__(self, engine: Streamer, export: Path) -> None:
        self._engine, self._folder = engine, export / PERIODS
        self._pending = export / PENDING_FOLDER
        stored = engine.commits.stored(RIDER)
        self._is_stored = stored is not None
        self._progress = (
            msgspec.json.decode(stored, type=_Progress) if stored else _Progress(uuid.uuid4().hex)
        )
        self._require_own_folder()
        engine.commits.riders[RIDER] = lambda: msgspec.json.encode(self._progress)

    def prepare(self) -> None:
        """Before `parts`. The series must outlast a kill, or its snapshots would seem another's."""
        if not self._is_stored:
            self._engine.commits.has_changes = self._is_stored = True
            self._engine.commit()

    def parts(self, delivery: Delivery) -> Iterator[Delivery]:
        """The delivery, cut where periods end. Apply each part before asking for the next.

        Only the last has the source's position, so no commit may come between them.
        """
        calendar, times, start = self._calendar(), delivery.events.time, 0
        if delivery.rejects or delivery.retracted:
            yield delivery.opening()
        while start < len(times):
            reading, end = self._engine.watermark.read(), None
            if reading:
                calendar.follow(reading)
                for false_end in calendar.give_up(int(times[start]), reading):
                    self._discard(calendar.name_of(false_end))
                self._publish_confirmed()
                if (end := calendar.end_before(int(times[start]), reading)) is not None:
                    self._write(end, place_name(delivery.origin, delivery.events.place, start))
                    self._publish_confirmed()
            stop = start + calendar.run_length(times[start:], reading, has_ended=end is not None)
            yield delivery.part(slice(start, stop)) if stop < len(times) else delivery.rest(start)
            start = stop
        self._publish_confirmed()

    def finish(self) -> None:
        """At the end of an input."""
        self._publish_confirmed(is_last=True)
        if count := len(self._calendar().pending):
            log.info("%d period snapshots wait until more events confirm a leap in time", count)

    def _calendar(self) -> Calendar:
        engine, progress = self._engine, self._progress
        period, tick = engine.settings.snapshot.period, engine.times.to_json()["tick"]
        if not progress.calendar or (progress.calendar.period, progress.calendar.tick) != (
            period,
            tick,
        ):
            progress.calendar = Calendar(period, tick)
        return progress.calendar

    def _write(self, end: int, following: str) -> None:
        """Into the folder of pending ones."""
        engine, until = self._engine, self._calendar().name_of(end)
        self._discard(until)  # it may be left from before a kill
        if (self._folder / f"{PERIOD_PREFIX}{until}").exists() and not self._is_outdated(end):
            return
        if engine.latest_record_date() >= engine.times.microseconds(end):
            log.warning("No snapshot until %s: node records dated later have taken effect", until)
            return
        period = {
            "length": engine.settings.snapshot.period,
            "until": engine.times.show(end),
            "series": self._progress.series,
            "returns": self._calendar().returns,
            "misdated_nodes": engine.rows.count_seen_since(end),
        }
        ending = PeriodEnd(end, {"period": period, "positions": {"before": following}})
        contents = capture(engine, self._pending, engine.settings.snapshot, ending)
        write_snapshot(self._pending, contents, until, earlier_in=self._folder)
        if count := period["misdated_nodes"]:
            log.warning(
                "Until %s, %d nodes have an event dated far ahead of the stream", until, count
            )

    def _publish_confirmed(self, *, is_last: bool = False) -> None:
        calendar = self._calendar()
        if calendar.pending and (reading := self._engine.watermark.read()):
            for end in calendar.confirm(reading, is_last=is_last):
                self._publish(end)
                self._engine.commits.has_changes = True

    def _publish(self, end: int) -> None:
        until = self._calendar().name_of(end)
        pending, path = (each / f"{PERIOD_PREFIX}{until}" for each in (self._pending, self._folder))
        if pending.exists() and self._holds_an_erased_node(pending):
            log.warning("No snapshot until %s: one of its nodes was erased while it waited", until)
        elif pending.exists() and (not path.exists() or self._is_outdated(end)):
            with writing_in(self._folder):
                outdated = self._pending / OUTDATED_FOLDER
                shutil.rmtree(outdated, ignore_errors=True)
                if path.exists():  # Moved out of sight first, so that no reader finds half of it.
                    path.rename(outdated)
                pending.rename(path)
                sync_to_disk(self._folder, self._folder.parent)
                shutil.rmtree(outdated, ignore_errors=True)
        self._discard(until)

    def _is_outdated(self, end: int) -> bool:
        calendar = self._calendar()
        path = self._folder / f"{PERIOD_PREFIX}{calendar.name_of(end)}"
        period = read_manifest(path).get("period", {})
        is_own = period.get("series") == self._progress.series
        return is_own and calendar.is_outdated(end, period.get("returns", 0))

    def _holds_an_erased_node(self, snapshot: Path) -> bool:
        if read_manifest(snapshot).get("erasures") == self._engine.ledger.erasures:
            return False
        with pq.ParquetFile(snapshot / EMBEDDINGS_FILE) as file:
            return any(
                self._engine.has_erased(*(each.cast(pa.large_string()) for each in batch.columns))
                for batch in file.iter_batches(columns=["type", "id"])
            )

    def _discard(self, until: str) -> None:
        if (path := self._pending / f"{PERIOD_PREFIX}{until}").exists():
            with writing_in(self._pending):
                shutil.rmtree(path)

    def _require_own_folder(self) -> None:
        for snapshot in periods_in(self._folder)[-1:]:
            series = read_manifest(snapshot).get("period", {}).get("series")
            if series != self._progress.series:
                raise ExportError(
                    f"{snapshot} was not written from this state; move {self._folder} away, "
                    "or export to another folder"
                )
