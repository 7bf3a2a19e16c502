"""`streamer run`, timed from start to exit in a process that notes where its time went."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.machine import Usage, measure
from benchmarks.speed_stream import SpeedStream
from streamer.generate import write_events

STREAMER = (sys.executable, "-m", "streamer")


class Timed(NamedTuple):
    usage: Usage
    events_per_second: float  # from start to exit
    seconds_once_ready: float
    stages: dict[str, float]  # seconds; they overlap
    state_bytes: int
    gpu_bytes: int


def timed_run(
    stream: SpeedStream, options: Sequence[str], suffix: str = "parquet", finish: bool = True
) -> Timed:
    """Into a new state. Without `finish`, there is no rehearsal after the last event."""
    with tempfile.TemporaryDirectory(prefix="streamer-benchmark-") as folder:
        file, state, notes = (Path(folder, name) for name in (f"events.{suffix}", "state", "notes"))
        write_events(stream.batches(), file)
        os.sync()  # or the first commit would wait for that file too
        program = sys.executable, "-m", "benchmarks.watched", notes, str(finish)
        usage = measure([*program, "run", file, "--state", state, *options])
        ended_at, report = time.time(), json.loads(notes.read_text())
        state_bytes = sum(path.stat().st_size for path in state.rglob("*") if path.is_file())
        check_counts(state, stream)
    speed, working = len(stream.user) / usage.wall_seconds, ended_at - report["ready_at"]
    return Timed(usage, speed, working, report["stages"], state_bytes, report["gpu_bytes"])


def check_counts(state: Path, stream: SpeedStream) -> None:
    status = json.loads(subprocess.check_output([*STREAMER, "status", "--state", state, "--json"]))
    for key, expected in {"events": len(stream.user), "nodes": stream.count_nodes()}.items():
        if status[key] != expected:
            raise click.ClickException(f"the state holds {status[key]} {key}, not {expected}")
