"""Cases of the command line. Each is timed from start to exit."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.embedders import read_events
from benchmarks.wide import orders
from benchmarks.wide.inputs import Inputs, written
from benchmarks.wide.measuring import Figure, SkippedError, command
from benchmarks.wide.shapes import EXTREMES, RELATION, SOURCE_TYPE
from streamer.generate import SCHEMA, START_SECONDS

ERASED = 10
DAYS = 10


def show_help(_: Inputs) -> Figure:
    return command("--help", saying="Usage")


def first_start(inputs: Inputs) -> Figure:
    return run(inputs, inputs.file(), NUMBA_CACHE_DIR=str(inputs.scratch / "kernels"))


def run(inputs: Inputs, *arguments: Any, events: int | None = None, **options: Any) -> Figure:
    """Into a new state, with commits and with no rehearsal."""
    saying = f"Learned {inputs.count if events is None else events:,} event"
    state = "--state", inputs.scratch / "state"
    return command("run", *arguments, *state, "--no-rehearsal", saying=saying, **options)


def run_file(inputs: Inputs, suffix: str = ".parquet", *options: str) -> Figure:
    return run(inputs, inputs.file(suffix), *options)


def run_stdin(inputs: Inputs) -> Figure:
    return run(inputs, "-", stdin=inputs.file(".jsonl"))


def run_orders(inputs: Inputs, form: Callable[[pa.Table], Iterator[orders.Record]]) -> Figure:
    config = inputs.scratch / "settings.toml"
    config.write_text(orders.MAPPING if form is orders.nested else "")
    edges = inputs.count - inputs.count % orders.EDGES_PER_ORDER
    return run(inputs, inputs.json_lines(form(inputs.events)), "--config", config, events=edges)


def run_nodes(inputs: Inputs) -> Figure:
    return run(inputs, inputs.file(), "--nodes", inputs.node_records())


def run_surprise(inputs: Inputs) -> Figure:
    return run(inputs, inputs.file(), "--surprise", inputs.scratch / "scores.jsonl")


def run_spilling(inputs: Inputs) -> Figure:
    return run_file(inputs, ".parquet", inputs.memory_limit)


def run_shape(inputs: Inputs, name: str) -> Figure:
    events = inputs.shape._replace(**EXTREMES[name]).events(inputs.count)
    return run(inputs, written(events, inputs.scratch / "events.parquet"))


def run_public_set(inputs: Inputs, name: str) -> Figure:
    """Its first events."""
    path = Path(os.environ.get("STREAMER_DATA", ""), name, "events.csv.gz")
    if not os.environ.get("STREAMER_DATA") or not path.is_file():
        raise SkippedError(f"STREAMER_DATA names no folder with {name}")
    events = read_events(path).select(SCHEMA.names).cast(SCHEMA)[: inputs.count]
    if len(events) < inputs.count:
        raise SkippedError(f"{name} has only {len(events):,} events")
    return run(inputs, written(events, inputs.scratch / "events.csv.gz"))


def check(inputs: Inputs) -> Figure:
    return command("check", inputs.file(".csv"), "--limit", inputs.count)


def generate(inputs: Inputs) -> Figure:
    size = "--events", inputs.count, "--seed", inputs.shape.seed
    return command("generate", *size, "--out", inputs.scratch / "events.jsonl")


def export(inputs: Inputs, *options: str) -> Figure:
    return command("export", "--state", inputs.state, "--out", inputs.scratch / "out", *options)


def export_spilled(inputs: Inputs) -> Figure:
    return command("export", "--state", inputs.spilled_state, "--out", inputs.scratch / "out")


def export_periods(inputs: Inputs) -> Figure:
    """A whole run, whose events are spread evenly over some days."""
    times = START_SECONDS + np.arange(inputs.count) * DAYS * 86_400 // inputs.count
    events = inputs.events.set_column(0, "timestamp", pa.array(times))
    file = written(events, inputs.scratch / "events.parquet")
    return run(inputs, file, "--export", inputs.scratch / "out", "--set=snapshot.period=day")


def export_changes(inputs: Inputs) -> Figure:
    """The second snapshot of a folder, after a tenth more events."""
    export(inputs)
    later = written(inputs.later_events(inputs.count // 10), inputs.scratch / "later.parquet")
    state = inputs.own_state()
    run(inputs, later, events=inputs.count // 10)
    return command("export", "--state", state, "--out", inputs.scratch / "out")


def query(inputs: Inputs, verb: str, state: Path | None = None) -> Figure:
    candidates = inputs.requests("score", 1)[0]["candidates"]
    src, targets = candidates[0]["src"], [each["dst"] for each in candidates]
    ends = {"score": targets, "explain": targets[:1]}.get(verb, [])
    name = f"--type={SOURCE_TYPE}" if verb in ("embedding", "similar") else f"--relation={RELATION}"
    return command(verb, src, *ends, name, "--state", state or inputs.state)


def status(inputs: Inputs) -> Figure:
    return command("status", "--state", inputs.state, saying=f"{inputs.count:,}")


def back_up(inputs: Inputs) -> Figure:
    return command("backup", "--state", inputs.state, "--out", inputs.scratch / "backup")


def verify(inputs: Inputs) -> Figure:
    return command("verify", "--from", inputs.backup)


def restore(inputs: Inputs) -> Figure:
    return command("restore", "--from", inputs.backup, "--state", inputs.scratch / "state")


def erase(inputs: Inputs) -> Figure:
    ids = inputs.events["src"][:ERASED].to_pylist()
    return command("erase", "--state", inputs.own_state(), SOURCE_TYPE, *ids, saying="Erased")


def evaluate(inputs: Inputs, *options: Any) -> Figure:
    return command("evaluate", inputs.file(), *options, saying="MRR")


def evaluate_with_report(inputs: Inputs) -> Figure:
    return evaluate(inputs, "--labels", inputs.labels(), "--html", inputs.scratch / "report.html")
