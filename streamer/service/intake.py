"""The way of a delivery into the engine, past the outputs that must see each event."""

from collections.abc import Iterator
from pathlib import Path

from streamer.engine.streamer import Streamer
from streamer.events import Delivery
from streamer.service.lifecycle import Lifecycle
from streamer.snapshots.periods import PeriodSnapshots
from streamer.sources.start import read_start
from streamer.surprise.outlets import Outlet
from streamer.surprise.scorer import Scorer


class Intake:
    """Neither output can be made up for later, so if one fails, nothing more is committed."""

    def __init__(
        self,
        engine: Streamer,
        life: Lifecycle,
        export: Path | None,
        outlet: Outlet | None,
        start_at: str | None = None,
    ) -> None:
        self._engine, self._life, self._start_at = engine, life, start_at
        has_periods = engine.settings.snapshot.period != "none"
        self._periods = PeriodSnapshots(engine, export) if export and has_periods else None
        self._scorer = Scorer(engine, outlet) if outlet else None

    def apply(self, delivery: Delivery) -> None:
        if self._periods and len(delivery.events):
            self._periods.prepare()
        with self._engine.indivisible():
            for part in self._parts(delivery):
                self._engine.apply(part)
                if self._scorer:
                    self._scorer.report(part)
                self._life.turn()

    def finish(self) -> None:
        """Node records stop waiting for events, unless later runs' outputs would see the future."""
        if self._periods:
            self._periods.finish()
        elif not self._scorer:
            self._engine.release_records()

    def _parts(self, delivery: Delivery) -> Iterator[Delivery]:
        """Cut at node records first, so that neither output need know of them."""
        for turn in delivery.turns():
            if self._start_at and len(turn.events):
                turn = turn.since(
                    read_start(self._start_at, self._engine.times, self._engine.rulebook)
                )
            yield from self._periods.parts(turn) if self._periods and len(turn.events) else [turn]
