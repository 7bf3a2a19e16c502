"""Events a second through `streamer run`, from process start to exit, beside PyG's TGN.

Run it as `python -m benchmarks.speed`. TMPDIR chooses the disk that the state is written to.
"""

from importlib.util import find_spec

import click

from benchmarks.machine import GB, describe_machine, usable_cores
from benchmarks.speed_stream import SpeedStream, speed_stream
from benchmarks.timed_run import Timed, timed_run

WARM_UP_EVENTS = 100_000  # enough for batches that threads share


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), default=2_000_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--peer/--no-peer", default=True, help="Also time TGN, if PyG is installed.")
@click.option("--preset", default="hawkes", show_default=True, help="The value of model.preset.")
@click.option("--deep", is_flag=True, help="Also other formats, rehearsal, and each stage's floor.")
def main(events: int, seed: int, peer: bool, preset: str, deep: bool) -> None:
    stream, options = speed_stream(events, seed), ["--set", f"model.preset={preset}"]
    show("machine", describe_machine())
    show("stream", f"{events:,} events, {stream.count_nodes():,} nodes, seed {seed}, from Parquet")

    timed_run(speed_stream(WARM_UP_EVENTS, seed), options)  # compiles the kernels into their cache
    plain = timed_run(stream, [*options, "--no-rehearsal"])
    speed, usage = plain.events_per_second, plain.usage
    show("streamer", f"{speed:,.0f} events/s, start-up and commits included, no rehearsal")
    show("time", f"{usage.wall_seconds:.1f} s, {usage.cpu_seconds:.1f} s of CPU")
    show("peak memory", f"{usage.peak_bytes / GB:.2f} GB")
    show("state", f"{plain.state_bytes / GB:.2f} GB")

    def beside(name: str, other: Timed, note: str = "") -> None:
        share = other.events_per_second / speed
        show(name, f"{other.events_per_second:,.0f} events/s, {share:.0%} of that{note}")

    if deep:
        beside("CSV", timed_run(stream, [*options, "--no-rehearsal"], "csv"))
        beside("JSON Lines", timed_run(stream, [*options, "--no-rehearsal"], "jsonl"))
        beside("rehearsal", timed_run(stream, options, finish=False), ", under load only")
        beside("rehearsal", timed_run(stream, options), ", also after the last event")
        if preset == "hawkes":
            show_floors(stream, plain)
    if peer:
        compare_with_tgn(stream, speed)


def show_floors(stream: SpeedStream, run: Timed) -> None:
    from benchmarks import floors  # late, for the reason that TGN is

    memory, disk = floors.memory_bytes_per_second(), floors.disk_bytes_per_second()
    show("bandwidth", f"{memory / GB:.1f} GB/s of memory on one thread, {disk / GB:.2f} of disk")
    show("start-up", f"{run.usage.wall_seconds - run.seconds_once_ready:.1f} s")
    for stage, size in [*floors.bytes_moved(stream).items(), ("commit", run.state_bytes)]:
        floor = size / (disk if stage == "commit" else memory)
        show(stage, f"{run.stages[stage]:.1f} s; its {size / GB:.1f} GB allow {floor:.2f} s")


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
