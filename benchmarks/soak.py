"""Memory, disk and speed over a long stream whose ids never stop coming.

Run it as `python -m benchmarks.soak`. TMPDIR chooses the disk that the state is written to.
"""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import click
import numpy as np
import psutil
import pyarrow as pa

from benchmarks.machine import GB, describe_machine
from benchmarks.speed import show
from benchmarks.speed_stream import SpeedStream, speed_stream
from streamer import Streamer

EVENTS_PER_CALL = 16384
EVENTS_PER_USER, EVENTS_PER_ITEM = 5, 33
# In units of the limit on nodes: how far back ids are drawn, and the time to live in events.
USER_REACH, ITEM_REACH, RETURN_REACH, LIFE = 0.4, 0.2, 2.0, 10
RETURNING_SHARE = 0.01
SAMPLE_SECONDS = 0.5
PARTS = 5


class Sample(NamedTuple):
    events: int
    memory_bytes: int
    disk_bytes: int


def drifting_batches(events: int, limit: int, seed: int) -> Iterator[pa.RecordBatch]:
    """Event i happens at second i, and mostly names ids that are new or recent."""
    random = np.random.default_rng(seed)
    for start in range(0, events, EVENTS_PER_CALL):
        times = np.arange(start, min(start + EVENTS_PER_CALL, events))
        lot, user, item = random.random((3, len(times)))
        user_age = limit * np.where(
            lot < RETURNING_SHARE, RETURN_REACH * user, USER_REACH * user**2
        )
        users = times // EVENTS_PER_USER - user_age.astype(np.int64)
        items = times // EVENTS_PER_ITEM - (limit * ITEM_REACH * item**3).astype(np.int64)
        relations = speed_stream(len(times), int(random.integers(2**62))).relation
        (batch,) = SpeedStream(users, items, relations).batches()
        yield batch.set_column(0, "timestamp", pa.array(times))


def disk_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a compaction has just replaced it
            total += path.stat().st_size
    return total


def watch(streamer: Streamer, state: Path, samples: list[Sample], done: threading.Event) -> None:
    process = psutil.Process(os.getpid())
    while not done.wait(SAMPLE_SECONDS):
        samples.append(Sample(streamer.ledger.events, process.memory_info().rss, disk_bytes(state)))


def mean_and_peak(values: list[int]) -> str:
    return f"{mean(values) / GB:.2f} GB, peak {max(values) / GB:.2f}"


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=500_000), default=100_000_000, show_default=True)
@click.option("--max-nodes", type=click.IntRange(min=1000), default=1_000_000, show_default=True)
@click.option("--ttl/--no-ttl", default=True, help="Forget nodes idle for 10 events per node held.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(events: int, max_nodes: int, ttl: bool, seed: int) -> None:
    show("machine", describe_machine())
    life = f"{LIFE * max_nodes}s" if ttl else "never"
    config = {"memory.max_nodes": max_nodes, "ttl": {"user": life, "item": life}, "time.unit": "s"}
    samples: list[Sample] = []
    done = threading.Event()
    with (
        tempfile.TemporaryDirectory(prefix="streamer-soak-") as folder,
        Streamer(folder, config) as streamer,
    ):
        watcher = threading.Thread(target=watch, args=(streamer, Path(folder), samples, done))
        watcher.start()
        try:
            part, first, started = 1, 0, time.perf_counter()
            for batch in drifting_batches(events, max_nodes, seed):
                streamer.learn(pa.Table.from_batches([batch]))
                if (learned := streamer.ledger.events) * PARTS >= part * events:
                    speed, status = (
                        (learned - first) / (time.perf_counter() - started),
                        streamer.status(),
                    )
                    own = [sample for sample in samples if sample.events > first]
                    show(
                        f"fifth {part}",
                        f"{speed:,.0f} events/s; "
                        f"memory {mean_and_peak([each.memory_bytes for each in own])}; "
                        f"disk {mean_and_peak([each.disk_bytes for each in own])}; "
                        f"{status['nodes']:,} nodes, {status['spilled_nodes']:,} spilled, "
                        f"{streamer.vitals.forgotten_nodes():,} forgotten",
                    )
                    part, first, started = part + 1, learned, time.perf_counter()
        finally:
            done.set()
            watcher.join()
        show(
            "stages", ", ".join(f"{k} {s:.0f} s" for k, s in streamer.timings.seconds.items() if s)
        )


if __name__ == "__main__":
    main()
