"""Mean microseconds of small calls to the `Streamer` class: `learn` of one row, `score` of 100.

Run it as `python -m benchmarks.calls`. Each line has a state of its own form, in memory, warmed on
the speed stream. The time of `learn` includes all the training steps that fall due.
"""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.machine import describe_machine
from benchmarks.speed_stream import RELATION_SHARES, SpeedStream, speed_stream
from streamer import Streamer

Rows = list[dict[str, Any]]

CANDIDATES = 100
UNTIMED_CALLS = 50
START = datetime(2024, 1, 1, tzinfo=UTC)
# How an id and a count of seconds are written.
FORMS: dict[str, tuple[Callable[[int], Any], Callable[[int], Any]]] = {
    "text, numbers": (str, int),
    "ints, datetimes": (int, lambda seconds: START + timedelta(seconds=seconds)),
    "text, ISO": (str, lambda seconds: (START + timedelta(seconds=seconds)).isoformat()),
}
HOLDERS: dict[str, Callable[[Rows], Any]] = {
    "dicts": list,
    "Arrow": pa.Table.from_pylist,
    "pandas": pd.DataFrame,
}


def rows_of(stream: SpeedStream, form: str) -> Rows:
    (as_id, as_time), relations = FORMS[form], list(RELATION_SHARES)
    return [
        {
            "timestamp": as_time(second),
            "src_type": "user",
            "src": as_id(user),
            "relation": relations[relation],
            "dst_type": "item",
            "dst": as_id(item),
        }
        for second, (user, item, relation) in enumerate(np.stack(stream, 1).tolist())
    ]


def candidates_from(rows: Rows, random: np.random.Generator, *, has_one_source: bool) -> Rows:
    """Nodes are drawn as often as they act, which is dearer than drawing them evenly."""
    sources, targets = random.integers(len(rows), size=(2, CANDIDATES)).tolist()
    return [
        {name: value for name, value in rows[source].items() if name != "timestamp"}
        | {"dst": rows[target]["dst"]}
        for source, target in zip(
            sources[:1] * CANDIDATES if has_one_source else sources, targets, strict=True
        )
    ]


def mean_microseconds(model: Streamer, call: Callable[[Any], Any], inputs: Sequence[Any]) -> float:
    for each in inputs[:UNTIMED_CALLS]:
        call(each)
    model.status()  # waits for the steps that are due
    started = time.perf_counter()
    for each in inputs[UNTIMED_CALLS:]:
        call(each)
    model.status()
    return 1e6 * (time.perf_counter() - started) / (len(inputs) - UNTIMED_CALLS)


def measure(events: int, form: str, calls: int, seed: int) -> list[float]:
    """By kind of call, then by holder."""
    each, random = UNTIMED_CALLS + calls, np.random.default_rng(seed)
    rows = rows_of(speed_stream(events + len(HOLDERS) * each, seed), form)
    with Streamer() as model:
        model.learn(rows[:events])
        means = []
        for rank, hold in enumerate(HOLDERS.values()):
            inputs = [hold([row]) for row in rows[events + rank * each :][:each]]
            means.append(mean_microseconds(model, model.learn, inputs))
        for has_one_source in True, False:
            lists = [
                candidates_from(rows, random, has_one_source=has_one_source)
                for _ in range(UNTIMED_CALLS + max(calls // 10, 1))
            ]
            for hold in HOLDERS.values():
                means.append(mean_microseconds(model, model.score, list(map(hold, lists))))
    return means


@click.command(help=__doc__)
@click.option(
    "--events",
    type=click.IntRange(min=1),
    multiple=True,
    default=(5_000, 300_000),
    show_default=True,
    help="Learned before the timing. May be repeated.",
)
@click.option(
    "--calls",
    type=click.IntRange(min=1),
    default=2_000,
    show_default=True,
    help="Of `learn`, for each figure. `score` gets a tenth.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(events: tuple[int, ...], calls: int, seed: int) -> None:
    kinds = "learn, one row", "score, one source", f"score, {CANDIDATES} sources"
    click.echo(describe_machine())
    click.echo(" " * 25 + "".join(f"{kind:>{8 * len(HOLDERS)}}" for kind in kinds))
    click.echo(f"{'events':>8} {'ids, times':16}" + "".join(f"{n:>8}" for n in [*HOLDERS] * 3))
    for count in events:
        for form in FORMS:
            means = measure(count, form, calls, seed)
            click.echo(f"{count:8,} {form:16}" + "".join(f"{mean:8.0f}" for mean in means))


if __name__ == "__main__":
    main()
