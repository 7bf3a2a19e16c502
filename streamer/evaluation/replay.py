"""A whole file in memory, and an engine to play it to."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamer.engine.live_rows import without_known_rows
from streamer.engine.repeats import Repeats
from streamer.engine.streamer import Streamer
from streamer.errors import InputError
from streamer.evaluation.arrays import Array
from streamer.events import Delivery, EventBatch
from streamer.sources.files import FileSource

EVENTS_PER_CHUNK = 4096

Progress = Callable[[int, int], None]  # what is done, and the total


def no_progress(done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class Replay:
    path: Path
    engine: Streamer
    events: EventBatch  # those that add an edge, in order of time
    _with_removals: EventBatch
    _bounds: Array  # in that, where each event starts, with the removals that follow it
    report_progress: Progress

    def play(self, rows: slice, rivals: pa.Array | None = None) -> Array:
        """Learn these events. With `rivals`, returns the scores from just before each one."""
        events = self._with_removals[self._bounds[rows.start] : self._bounds[rows.stop]]
        is_added = ~events.is_removal
        if rivals is not None and not is_added.all():
            each, owner = len(rivals) // is_added.sum(), (is_added.cumsum() - 1).clip(0)
            rivals = rivals.take((owner[:, None] * each + np.arange(each)).ravel())
        scores = self.engine.score_and_apply(Delivery(self.path.name, events), rivals)
        self.report_progress(rows.stop, len(self.events))
        return scores if rivals is None else scores[is_added]

    def learn_until(self, stop: int) -> None:
        for start in range(0, stop, EVENTS_PER_CHUNK):
            self.play(slice(start, min(start + EVENTS_PER_CHUNK, stop)))

    def rehearse(self) -> None:
        for done, left in enumerate(self.engine.rehearsing()):
            self.report_progress(done, done + left)


@contextmanager
def replay_of(
    path: Path, config: Mapping[str, Any], report_progress: Progress = no_progress
) -> Iterator[Replay]:
    with Streamer(config=config) as engine:
        with FileSource(path, engine.times, {}, engine.rulebook) as source:
            deliveries = list(source)
        if all(delivery.events.is_removal.all() for delivery in deliveries):
            raise InputError(f"{path}: nothing to test on, because the file holds no event")
        engine.limits().require(
            replace(each, nodes=each.nodes and each.nodes.without_labels()) for each in deliveries
        )
        for delivery in deliveries:
            engine.ledger.enter(0, delivery.rejects)
            if delivery.nodes:
                # A label may give away what is tested.
                engine.apply(replace(delivery, nodes=delivery.nodes.without_labels()))
        events = EventBatch.joined([delivery.events for delivery in deliveries])
        events = Repeats(engine.settings.repeats.window).without_repeats(events)
        events = without_known_rows(events)
        added = np.flatnonzero(~events.is_removal)
        bounds = np.concatenate([[0], added[1:], [len(events)]])
        additions = events if len(added) == len(events) else events[added]
        yield Replay(path, engine, additions, events, bounds, report_progress)
