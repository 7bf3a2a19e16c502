"""Snapshots by event time: one at the end of each period of the stream that has events."""

import logging
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from streamer.engine.streamer import Streamer
from streamer.errors import ExportError
from streamer.events import Delivery, place_name
from streamer.snapshots.calendar import Calendar
from streamer.snapshots.capture import PeriodEnd, capture
from streamer.snapshots.folder import PERIOD_PREFIX, PERIODS, periods_in
from streamer.snapshots.manifest import read_manifest
from streamer.snapshots.writer import write_snapshot

log = logging.getLogger(__name__)

RIDER = "periods"


class _Progress(msgspec.Struct):
    series: str  # tells this state's snapshots from another's
    events: int = 0  # in the state when the calendar last saw one
    calendar: Calendar | None = None


class PeriodSnapshots:
    """Each is on disk before the events after it are committed, so a kill loses none.

    One that is met again after a kill is left as it is.
    """

    def __init__(self, engine: Streamer, export: Path) -> None:
        self._engine, self._folder = engine, export / PERIODS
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
        start, calendar = 0, self._calendar()
        for row, end in calendar.cuts(delivery.events.time):
            # The rejects go first, so that an erasure in any part reaches them.
            part = Delivery(delivery.origin, delivery.events, delivery.rejects)
            yield _rows_of(part, slice(start, row))
            delivery = replace(delivery, rejects=())
            following = place_name(delivery.origin, delivery.events.place, row)
            self._write(calendar.name_of(end), end, following)
            start = row
        yield _rows_of(delivery, slice(start, None))
        self._progress.events = self._engine.ledger.events

    def _calendar(self) -> Calendar:
        engine, progress = self._engine, self._progress
        period, tick = engine.settings.snapshot.period, engine.times.to_json()["tick"]
        calendar = progress.calendar
        is_current = progress.events == engine.ledger.events
        if not (calendar and is_current and (calendar.period, calendar.tick) == (period, tick)):
            progress.calendar = Calendar(period, tick)
            if calendar and calendar.tick == tick:
                progress.calendar.reached = calendar.reached
            calendar = progress.calendar
            calendar.resume_after(engine.rows.recent_times())
        return calendar

    def _write(self, until: str, end: int, following: str) -> None:
        engine = self._engine
        if (self._folder / f"{PERIOD_PREFIX}{until}").exists() or not engine.ledger.learned:
            return
        period = {
            "length": engine.settings.snapshot.period,
            "until": engine.times.show(end),
            "series": self._progress.series,
            "misdated_nodes": engine.rows.count_seen_since(end),
        }
        ending = PeriodEnd(end, {"period": period, "positions": {"before": following}})
        contents = capture(engine, self._folder, engine.settings.snapshot, ending)
        path = write_snapshot(self._folder, contents, until)
        if count := period["misdated_nodes"]:
            log.warning("In %s, %d nodes have an event dated far ahead of the stream", path, count)

    def _require_own_folder(self) -> None:
        for snapshot in periods_in(self._folder)[-1:]:
            series = read_manifest(snapshot).get("period", {}).get("series")
            if series != self._progress.series:
                raise ExportError(
                    f"{snapshot} was not written from this state; move {self._folder} away, "
                    "or export to another folder"
                )


def _rows_of(delivery: Delivery, rows: slice) -> Delivery:
    origin = delivery.origin if isinstance(delivery.origin, str) else delivery.origin[rows]
    return replace(delivery, origin=origin, events=delivery.events[rows])
