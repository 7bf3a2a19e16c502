"""Every encoder's quality and speed, with `evolution` less each of its parts.

Run it as `python -m benchmarks.encoders`.
"""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

import click
import pyarrow as pa

from benchmarks.machine import describe_machine
from benchmarks.node_labels import macro_f1
from benchmarks.public_sets import (
    config_of,
    data_folder,
    only_option,
    print_markdown,
    seeds_option,
    set_file,
)
from benchmarks.speed_stream import speed_stream
from streamer import Streamer
from streamer.engine.warm_up import warm_up
from streamer.evaluation.assessment import assess

Config = dict[str, Any]

ENCODERS: dict[str, Config] = {
    **{name: {"model.encoder": name} for name in ("mean", "ie-hgcn", "hetsann", "evolution")},
    **{
        f"evolution-no-{part}": {"model.encoder": "evolution", "model.without": [part]}
        for part in ("time", "metapaths", "evolution")
    },
}
HEADINGS = {
    "labels": ["acm-static, Macro-F1"],
    "links": ["uci, MRR", "by the vectors alone"],
    "speed": ["Events/s", "per CPU second"],
}


@click.command(help=__doc__)
@seeds_option
@only_option("encoder", ENCODERS)
@only_option("measure", HEADINGS)
@click.option("--events", type=click.IntRange(min=1), default=300_000, show_default=True)
def main(seeds: int, encoders: tuple[str, ...], measures: tuple[str, ...], events: int) -> None:
    folder = data_folder() if set(measures) != {"speed"} else Path()
    ways: dict[str, tuple[Callable[[Config], list[float]], str]] = {
        "labels": (lambda config: [macro_f1(folder, "acm-static", config)], ".1f"),
        "links": (lambda config: link_mrrs(set_file(folder, "uci"), config), ".3f"),
        "speed": (lambda config: speeds(events, config), ",.0f"),
    }

    def row(encoder: str) -> list[str]:
        cells = [f"`{encoder}`"]
        for measure, form in map(ways.get, measures):
            runs = [measure(config_of(seed) | ENCODERS[encoder]) for seed in range(seeds)]
            cells += [format(mean(figures), form) for figures in zip(*runs, strict=True)]
        return cells

    click.echo(f"{describe_machine()}\n")
    headings = [heading for measure in measures for heading in HEADINGS[measure]]
    print_markdown(["Encoder", *headings], map(row, encoders))


def link_mrrs(path: Path, config: Config) -> list[float]:
    scorers = assess(path, config).figures["scorers"]
    return [scorers[name]["mrr"] for name in ("intensity", "vectors")]


def speeds(count: int, config: Config) -> list[float]:
    """Of the speed stream, in memory and with no rehearsal: by the clock, and by CPU time."""
    events = pa.Table.from_batches(speed_stream(count, config["seed"]).batches())
    with Streamer(config=config | {"rehearsal.enabled": False}) as engine:
        warm_up(engine.settings)
        wall, cpu = time.perf_counter(), time.process_time()
        engine.learn(events)
        engine.rehearse()  # only the last batch
        engine.status()  # waits for its step
        return [count / (time.perf_counter() - wall), count / (time.process_time() - cpu)]


if __name__ == "__main__":
    main()
