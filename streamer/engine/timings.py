"""Where the time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

STAGES = "graph", "sampling", "model", "encoder", "rehearsal", "spill", "commit", "snapshot"


class Timings:
    """One thread at a time works on a stage, so the sums need no lock."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)

    @contextmanager
    def of(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - started
