"""The time and memory that snapshots of a million nodes take.

Run it as `python -m benchmarks.snapshots`. TMPDIR chooses the disk that they are written to.
"""

import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import psutil
import pyarrow as pa

from benchmarks.machine import describe_machine
from benchmarks.public_sets import config_of, print_markdown
from benchmarks.speed_stream import speed_stream
from streamer import Streamer
from streamer.snapshots.export import export

EVENTS_PER_SECOND, CALLS_PER_SECOND = 5000, 4
SPARE_EVENTS = 600 * EVENTS_PER_SECOND
CASES: dict[str, dict[str, Any]] = {
    "First": {},
    "Next, with changes": {},
    "With `npy`": {"formats": ["npy"]},
    "With `--relation`": {"relation": "view"},
    "With `word2vec`": {"formats": ["word2vec"]},
}


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), default=2_350_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(events: int, seed: int) -> None:
    stream = pa.Table.from_batches(speed_stream(events + SPARE_EVENTS, seed).batches())
    with tempfile.TemporaryDirectory() as folder, Streamer(config=config_of(seed)) as engine:
        for batch in stream[:events].to_batches():
            engine.learn(pa.table(batch))
        click.echo(f"{describe_machine()}\n{engine.status()['nodes']:,} nodes\n")
        calls = iter(stream[events:].to_batches(EVENTS_PER_SECOND // CALLS_PER_SECOND))
        print_markdown(
            ["Snapshot", "Seconds", "CPU seconds", "Learning waits, s", "More memory, MB", "MB"],
            ([name, *timed(engine, calls, Path(folder), CASES[name])] for name in CASES),
        )


def timed(
    engine: Streamer, calls: Iterator[pa.RecordBatch], folder: Path, choices: dict[str, Any]
) -> list[str]:
    """One thread exports while this one goes on learning, and watches the memory."""
    process, finished = psutil.Process(), threading.Event()
    paused, memory = engine.timings.seconds["snapshot"], [process.memory_info().rss]

    def write() -> tuple[Path, float, float]:
        started, used = time.perf_counter(), time.thread_time()
        snapshot = export(engine, folder, choices)
        return snapshot, time.perf_counter() - started, time.thread_time() - used

    with ThreadPoolExecutor(1) as pool:
        writing, due = pool.submit(write), time.monotonic()
        writing.add_done_callback(lambda _: finished.set())
        while not finished.wait(max(due - time.monotonic(), 0)):
            engine.learn(pa.table(next(calls)))
            memory.append(process.memory_info().rss)
            due += 1 / CALLS_PER_SECOND
    snapshot, *seconds = writing.result()
    seconds.append(engine.timings.seconds["snapshot"] - paused)
    sizes = max(memory) - memory[0], sum(path.stat().st_size for path in snapshot.iterdir())
    return [f"{each:.1f}" for each in seconds] + [f"{each / 1e6:.0f}" for each in sizes]


if __name__ == "__main__":
    main()
