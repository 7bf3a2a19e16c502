"""A whole file in memory, and an engine to play it to."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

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
    events: EventBatch  # in order of time
    report_progress: Progress

    def play(self, rows: slice, rivals: pa.Array | None = None) -> Array:
        """Learn these events. With `rivals`, returns the scores from just before each one."""
        scores = self.engine.score_and_apply(Delivery(self.path.name, self.events[rows]), rivals)
        self.report_progress(rows.stop, len(self.events))
        return scores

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
        with FileSource(path, engine.times, {}) as source:
            deliveries = list(source)
        if not any(len(delivery.events) for delivery in deliveries):
            raise InputError(f"{path}: nothing to test on, because the file holds no event")
        for delivery in deliveries:
            engine.ledger.enter(0, delivery.rejects)
        events = EventBatch.joined([delivery.events for delivery in deliveries])
        yield Replay(path, engine, events, report_progress)
