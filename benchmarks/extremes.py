"""Time per event and peak memory of `streamer run` on a hub and on one huge timestamp.

Run it as `python -m benchmarks.extremes`. Each case is the speed stream with one column made
constant. TMPDIR chooses the disk that the state is written to.
"""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import numpy as np
import pyarrow as pa

from benchmarks.machine import GB, Usage, describe_machine, measure
from benchmarks.speed import WARM_UP_EVENTS
from benchmarks.speed_stream import EVENTS_PER_BATCH, speed_stream
from benchmarks.timed_run import STREAMER
from streamer.generate import write_events

Batch = pa.RecordBatch
# The events before the huge timestamp of `hub-tie`. They fill the hub's histories.
PAST_EVENTS = 10_000


def with_column(batch: Batch, name: str, values: pa.Array) -> Batch:
    return batch.set_column(batch.schema.get_field_index(name), batch.field(name), values)


def with_hub(batch: Batch, end: str) -> Batch:
    return with_column(batch, end, pa.repeat("hub", len(batch)))


def with_time_stopped(batch: Batch, at: int) -> Batch:
    return with_column(batch, "timestamp", pa.array(np.minimum(batch["timestamp"], at)))


CASES: dict[str, Callable[[Batch], Batch]] = {
    "usual": lambda batch: batch,
    "target-hub": lambda batch: with_hub(batch, "dst"),
    "source-hub": lambda batch: with_hub(batch, "src"),
    "one-timestamp": lambda batch: with_time_stopped(batch, 0),
    # The worst for hiding ties: the hub has a past, which must outlast them.
    "hub-tie": lambda batch: with_time_stopped(with_hub(batch, "dst"), PAST_EVENTS),
}


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), default=10_000_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--case", "cases", type=click.Choice(list(CASES)), multiple=True, help="Only these.")
@click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="A setting of each run."
)
def main(events: int, seed: int, cases: tuple[str, ...], settings: tuple[str, ...]) -> None:
    click.echo(f"{describe_machine()}\n{events:,} events from Parquet, no rehearsal")
    learn("usual", WARM_UP_EVENTS, seed, settings)  # compiles the kernels into their cache
    # Start-up is the same for all, and would hide a difference in a short run.
    start_up = learn("usual", 1, seed, settings).wall_seconds
    click.echo(f"Start-up takes {start_up:.1f} s, and is left out")
    click.echo("| Case | µs per event | Times the usual | Peak memory |\n|---|---|---|---|")
    seconds: dict[str, float] = {}
    for case in dict.fromkeys(["usual", *(cases or CASES)]):
        usage = learn(case, events, seed, settings)
        seconds[case] = usage.wall_seconds - start_up
        click.echo(
            f"| {case} | {1e6 * seconds[case] / events:.1f} | "
            f"{seconds[case] / seconds['usual']:.2f} | {usage.peak_bytes / GB:.2f} GB |"
        )


def batches(case: str, events: int, seed: int) -> Iterator[Batch]:
    """Drawn piece by piece, because a child's peak memory starts from that of its parent."""
    for start in range(0, events, EVENTS_PER_BATCH):
        count = min(events - start, EVENTS_PER_BATCH)
        (batch,) = speed_stream(count, seed * events + start).batches()
        yield CASES[case](with_column(batch, "timestamp", pa.array(start + np.arange(count))))


def learn(case: str, events: int, seed: int, settings: tuple[str, ...]) -> Usage:
    with tempfile.TemporaryDirectory(prefix="streamer-benchmark-") as folder:
        file, state = Path(folder, "events.parquet"), Path(folder, "state")
        write_events(batches(case, events, seed), file)
        options = [f"--set={setting}" for setting in settings]
        usage = measure([*STREAMER, "run", file, "--state", state, "--no-rehearsal", *options])
        status = json.loads(
            subprocess.check_output([*STREAMER, "status", "--state", state, "--json"])
        )
    if status["events"] != events or status["skipped_steps"]:
        raise click.ClickException(
            f"{case}: {status['events']} events learned, {status['skipped_steps']} steps skipped"
        )
    return usage


if __name__ == "__main__":
    main()
