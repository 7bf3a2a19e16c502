"""Events a second through `streamer run`, from process start to exit, beside PyG's TGN.

Run it as `python -m benchmarks.speed`. TMPDIR chooses the disk that the state is written to.
"""

import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks.machine import GB, Usage, describe_machine, measure, usable_cores
from benchmarks.speed_stream import SpeedStream, speed_stream
from streamer.generate import write_events

STREAMER = (sys.executable, "-m", "streamer")
WARM_UP_EVENTS = 5000


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), default=2_000_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--peer/--no-peer", default=True, help="Also time TGN, if PyG is installed.")
@click.option("--preset", default="hawkes", show_default=True, help="The value of model.preset.")
def main(events: int, seed: int, peer: bool, preset: str) -> None:
    stream = speed_stream(events, seed)
    show("machine", describe_machine())
    show("stream", f"{events:,} events, {stream.count_nodes():,} nodes, seed {seed}, from Parquet")

    learn(speed_stream(WARM_UP_EVENTS, seed), preset)  # compiles the kernels into their cache
    usage, state_bytes = learn(stream, preset)
    speed = events / usage.wall_seconds
    show("streamer", f"{speed:,.0f} events/s, start-up and commits included, no rehearsal")
    show("time", f"{usage.wall_seconds:.1f} s, {usage.cpu_seconds:.1f} s of CPU")
    show("peak memory", f"{usage.peak_bytes / GB:.2f} GB")
    show("state", f"{state_bytes / GB:.2f} GB")
    if peer:
        compare_with_tgn(stream, speed)


def learn(stream: SpeedStream, preset: str = "hawkes") -> tuple[Usage, int]:
    """What it takes to learn the stream into a new state, and that state's size in bytes."""
    with tempfile.TemporaryDirectory(prefix="streamer-benchmark-") as folder:
        file, state = Path(folder, "events.parquet"), Path(folder, "state")
        write_events(stream.batches(), file)
        options = "--no-rehearsal", "--set", f"model.preset={preset}"
        usage = measure([*STREAMER, "run", file, "--state", state, *options])
        state_bytes = sum(path.stat().st_size for path in state.rglob("*") if path.is_file())
        check_counts(state, stream)
    return usage, state_bytes


def check_counts(state: Path, stream: SpeedStream) -> None:
    status = json.loads(subprocess.check_output([*STREAMER, "status", "--state", state, "--json"]))
    for key, expected in {"events": len(stream.user), "nodes": stream.count_nodes()}.items():
        if status[key] != expected:
            raise click.ClickException(f"the state holds {status[key]} {key}, not {expected}")


def compare_with_tgn(stream: SpeedStream, streamer_speed: float) -> None:
    if find_spec("torch_geometric") is None:
        show("TGN", "skipped: install it with `pip install -c constraints.txt torch_geometric`")
        return
    # Loaded only now, because a child's peak memory starts from that of its parent.
    from benchmarks import tgn

    cores = usable_cores()
    thread_counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
    if len(stream.user) < (needed := tgn.events_needed(thread_counts)):
        show("TGN", f"skipped: it needs at least {needed:,} events")
        return
    speeds = tgn.events_per_second(stream, thread_counts)
    for threads, speed in speeds.items():
        show("TGN", f"{speed:,.0f} events/s with threads={threads}, on the CPU, nothing stored")
    show("ratio", f"{streamer_speed / max(speeds.values()):.1f} times TGN's best")


def show(name: str, figure: str) -> None:
    click.echo(f"{name:<12} {figure}")


if __name__ == "__main__":
    main()
