"""The GPU's tests, then `streamer run` on the speed stream beside PyG's TGN on the same card.

Run it as `python -m benchmarks.gpu`. With no GPU, the CPU runs what it can, on a shorter stream.
TMPDIR chooses the disk that the state is written to.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import click
import torch

from benchmarks.machine import GB, describe_machine, usable_cores
from benchmarks.speed import WARM_UP_EVENTS, show
from benchmarks.speed_stream import SpeedStream, speed_stream
from benchmarks.timed_run import timed_run

EVENTS = {"cuda": 2_000_000, "cpu": 300_000}
# Each holds about a gigabyte of the GPU's memory.
MOST_TEST_WORKERS = 8
TESTS = Path(__file__).parent.parent / "tests" / "gpu"


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), help="[default: 2000000 on a GPU]")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--tests/--no-tests", default=True, help="First run the tests.")
@click.option("--peer/--no-peer", default=True, help="Also time TGN, if PyG is installed.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="For `streamer run`.")
@click.option("--rehearsal", is_flag=True, help="Rehearse, under load and after the last event.")
def main(
    events: int | None, seed: int, tests: bool, peer: bool, settings: list[str], rehearsal: bool
) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if tests:
        workers = min(usable_cores(), MOST_TEST_WORKERS)
        if subprocess.call([sys.executable, "-m", "pytest", "-q", f"-n{workers}", TESTS]):
            raise click.ClickException("the tests failed")

    stream = speed_stream(events or EVENTS[device], seed)
    options = [f"--set={each}" for each in (f"device={device}", *settings)]
    options += [] if rehearsal else ["--no-rehearsal"]
    show("machine", describe_machine())
    show("GPU", torch.cuda.get_device_name() if device == "cuda" else "none, so this is the CPU")
    show("stream", f"{len(stream.user):,} events, {stream.count_nodes():,} nodes, seed {seed}")
    show("options", " ".join(options))
    timed_run(speed_stream(WARM_UP_EVENTS, seed), options)  # compiles the kernels into their cache
    run = timed_run(stream, options)
    whole, working = run.usage.wall_seconds, run.seconds_once_ready
    show("streamer", f"{run.events_per_second:,.0f} events/s from start to exit, in {whole:.1f} s")
    show("once ready", f"{len(stream.user) / working:,.0f} events/s, commits included")
    show(
        "stages", ", ".join(f"{name} {spent:.2f} s" for name, spent in run.stages.items() if spent)
    )
    show("GPU memory", f"{run.gpu_bytes / GB:.2f} GB held at the end")
    if peer:
        compare_with_tgn(stream, device, run.events_per_second)


def compare_with_tgn(stream: SpeedStream, device: str, streamer_speed: float) -> None:
    if find_spec("torch_geometric") is None:
        show("TGN", "skipped: install it with `pip install -c constraints.txt torch_geometric`")
        return
    from benchmarks import tgn

    if len(stream.user) < (needed := tgn.events_needed([1])):
        show("TGN", f"skipped: it needs at least {needed:,} events")
        return
    speed = tgn.events_per_second(stream, [1], device)[1]
    show("TGN", f"{speed:,.0f} events/s on the same device, with no start-up and nothing stored")
    show("ratio", f"{streamer_speed / speed:.1f} times TGN, from start to exit")


if __name__ == "__main__":
    main()
