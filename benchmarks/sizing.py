"""Memory, disk, restart and export for states of several shapes: the sizing table.

Run it as `python -m benchmarks.sizing`. TMPDIR chooses the disk that states are written to.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.machine import GB, describe_machine, measure
from benchmarks.public_sets import only_option, print_markdown
from benchmarks.soak import disk_bytes
from benchmarks.speed import WARM_UP_EVENTS
from benchmarks.speed_stream import speed_stream
from benchmarks.timed_run import STREAMER, timed_run
from streamer.generate import write_events
from tests.service.daemon import Daemon


class Shape(NamedTuple):
    events: int
    thinning: int = 1  # this many ids of the speed stream become one
    settings: tuple[str, ...] = ()


SHAPES = {
    "small": Shape(200_000, 10),
    "dense": Shape(2_000_000, 100),
    "million": Shape(2_200_000),
    "wide": Shape(2_200_000, settings=("model.dim=128",)),
    "spilled": Shape(2_200_000, settings=("memory.max_nodes=100000",)),
}
HEADINGS = (
    "Nodes",
    "Events",
    "Settings",
    "Events/s",
    "Peak memory, GB",
    "After a restart, GB",
    "Disk, GB",
    "Ready in, s",
    "Export, s",
)


def row(shape: Shape, seed: int, folder: Path) -> list[str]:
    stream, file, state = speed_stream(shape.events, seed), folder / "in.parquet", folder / "state"
    stream = stream._replace(user=stream.user // shape.thinning, item=stream.item // shape.thinning)
    write_events(stream.batches(), file)
    options = [f"--set={each}" for each in shape.settings]
    usage = measure([*STREAMER, "run", file, "--state", state, "--no-rehearsal", *options])
    nodes = json.loads(subprocess.check_output([*STREAMER, "status", "--state", state, "--json"]))
    if nodes["nodes"] != stream.count_nodes():
        raise click.ClickException(f"{nodes['nodes']} nodes, not {stream.count_nodes()}")
    disk, started = disk_bytes(state), time.perf_counter()
    with Daemon(folder, "-", stdin=subprocess.PIPE) as daemon:
        daemon.wait_until_ready()
        ready, memory = (
            time.perf_counter() - started,
            daemon.metric("process_resident_memory_bytes"),
        )
        export = measure([*STREAMER, "export", "--state", state, "--out", folder / "out"])
    return [
        f"{nodes['nodes']:,}",
        f"{shape.events:,}",
        ", ".join(f"`{each}`" for each in shape.settings),
        f"{round(shape.events / usage.wall_seconds, -2):,.0f}",
        *(f"{size / GB:.1f}" for size in (usage.peak_bytes, memory, disk)),
        f"{ready:.1f}",
        f"{export.wall_seconds:.1f}",
    ]


@click.command(help=__doc__)
@only_option("shape", SHAPES)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(shapes: tuple[str, ...], seed: int) -> None:
    def measured(name: str) -> list[str]:
        with tempfile.TemporaryDirectory(prefix="streamer-sizing-") as folder:
            return row(SHAPES[name], seed, Path(folder))

    click.echo(describe_machine())
    timed_run(speed_stream(WARM_UP_EVENTS, seed), [])  # compiles the kernels into their cache
    print_markdown(HEADINGS, map(measured, shapes))


if __name__ == "__main__":
    main()
