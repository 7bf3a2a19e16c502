"""Hit rate at 10 on a generated shop, when its events come in order and when some come late.

Run it as `python -m benchmarks.late_events`. Each engine learns the same events and rehearses.
Then `recommend` ranks all items for each of the users' next events: first for all of them at once,
and then as the stream goes on, each just before the few events that it is among are learned.
"""

from functools import cache

import click
import numpy as np
import pyarrow as pa

from streamer import Streamer
from streamer.generate import shop_events

ASKED, EVENTS_PER_TURN = 2000, 10


def hits(engine: Streamer, events: pa.Table) -> list[bool]:
    @cache
    def top_ten(src: str, relation: str) -> set[str]:
        return {each["id"] for each in engine.recommend(src, relation, src_type="user")["targets"]}

    rows = [row for row in events.to_pylist() if row["src_type"] == "user"]
    return [row["dst"] in top_ten(row["src"], row["relation"]) for row in rows]


def hit_rates(parts: list[pa.Table], following: pa.Table, seed: int) -> tuple[float, float]:
    with Streamer(config={"seed": seed, "device": "cpu"}) as engine:
        for part in parts:
            engine.learn(part)
        engine.rehearse()
        at_once, going_on = hits(engine, following), []
        for start in range(0, len(following), EVENTS_PER_TURN):
            going_on += hits(engine, turn := following[start : start + EVENTS_PER_TURN])
            engine.learn(turn)
        return float(np.mean(at_once)), float(np.mean(going_on))


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=2000), default=28_000, show_default=True)
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True)
def main(events: int, seeds: int) -> None:
    rates: dict[str, list[tuple[float, float]]] = {}
    for seed in range(seeds):
        table = pa.Table.from_batches(shop_events(events + ASKED, seed)).combine_chunks()
        past, half = table[:events], events // 2
        orders = {
            "in order": [past],
            "the older half last": [past[half:], past[:half]],
            "the newer half and 500 older, in order": [past[:500], past[half:]],
            "the newer half, then 500 older": [past[half:], past[:500]],
        }
        for name, parts in orders.items():
            rates.setdefault(name, []).append(hit_rates(parts, table[events:], seed))
    click.echo(f"{'':<40}{'at once':>10}{'going on':>10}")
    for name, each in rates.items():
        click.echo(f"{name:<40}" + "".join(f"{rate:>10.3f}" for rate in np.mean(each, 0)))


if __name__ == "__main__":
    main()
