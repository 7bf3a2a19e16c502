"""A whole file in memory, and an engine to play it to."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamer.engine.streamer import Streamer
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

    def deliveries(
        self, start: int, stop: int, size: int = EVENTS_PER_CHUNK
    ) -> Iterator[tuple[slice, Delivery]]:
        for at in range(start, stop, size):
            rows = slice(at, min(at + size, stop))
            yield rows, Delivery(self.path.name, self.events[rows])
            self.report_progress(rows.stop, len(self.events))

    def learn_until(self, stop: int) -> None:
        for _, delivery in self.deliveries(0, stop):
            self.engine.apply(delivery)

    def rehearse(self) -> None:
        for done, left in enumerate(self.engine.rehearsing()):
            self.report_progress(done, done + left)


@contextmanager
def replay_of(path: Path, config: Mapping[str, Any], report_progress: Progress) -> Iterator[Replay]:
    with Streamer(config=config) as engine:
        with FileSource(path, engine.times, {}) as source:
            deliveries = list(source)
        for delivery in deliveries:
            engine.ledger.enter(0, delivery.rejects)
        events = EventBatch.joined([delivery.events for delivery in deliveries])
        yield Replay(path, engine, events, report_progress)
