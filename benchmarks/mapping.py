"""Edges a second from nested JSON that is mapped to three edges a record, beside flat JSON.

Run it as `python -m benchmarks.mapping`. Both files hold the same edges. Rates are by CPU time.
"""

import gc
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec
import numpy as np

from benchmarks.machine import describe_machine
from benchmarks.speed import show
from streamer import Streamer
from streamer.config import resolve
from streamer.engine.warm_up import warm_up
from streamer.sources.files import FileSource
from streamer.sources.rulebook import Rulebook
from streamer.sources.times import TimeBase

TARGETS = [
    ("buy", "item", "order.items[].sku"),
    ("uses", "device", "context.device.id"),
]
MAPPING = {
    "timestamp": "at",
    "edges": [
        {
            "where": {"event": "purchase"},
            "src_type": "user",
            "src": ["user.id", "anonymous_id"],
            "relation": relation,
            "dst_type": dst_type,
            "dst": path,
        }
        for relation, dst_type, path in TARGETS
    ],
}
EDGES_PER_RECORD = 3

Config = dict[str, Any]


@click.command(help=__doc__)
@click.option("--records", type=click.IntRange(min=1), default=100_000, show_default=True)
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--learning/--no-learning", default=True, help="Also time reading with learning.")
def main(records: int, rounds: int, learning: bool) -> None:
    edges = records * EDGES_PER_RECORD
    show("machine", describe_machine())
    show("stream", f"{edges:,} edges in JSON Lines; the best of {rounds} rounds")
    stages: dict[str, Callable[[Path, Config], int]] = {"reading": read}
    if learning:
        warm_up(resolve({"device": "cpu"}))
        stages["learning"] = learn
    gc.freeze()  # as `streamer run` does, once it has loaded
    with tempfile.TemporaryDirectory(prefix="streamer-benchmark-") as folder:
        flat, nested = Path(folder, "flat.jsonl"), Path(folder, "nested.jsonl")
        write_files(records, flat, nested)
        inputs: dict[Path, Config] = {flat: {}, nested: {"mapping": MAPPING}}
        for name, stage in stages.items():
            rates = dict.fromkeys(inputs, 0.0)
            for path in list(inputs) * rounds:
                started = time.process_time()
                if (count := stage(path, inputs[path])) != edges:
                    raise click.ClickException(f"{path.name} gave {count} edges, not {edges}")
                rates[path] = max(rates[path], edges / (time.process_time() - started))
            share = rates[nested] / rates[flat]
            show(name, f"flat {rates[flat]:,.0f}/s, nested {rates[nested]:,.0f}/s: {share:.0%}")


def write_files(records: int, flat: Path, nested: Path) -> None:
    """Orders of two items, each from one device."""
    numbers = np.random.default_rng(0).integers(max(records // 10, 1), size=(records, 4))
    orders, edges = [], []
    for row, (user, first, second, device) in enumerate(numbers.tolist()):
        at, src, skus = 1_700_000_000_000 + 37 * row, f"u{user}", [f"i{first}", f"i{second}"]
        orders.append(
            {
                "event": "purchase",
                "at": at,
                "user": {"id": src, "country": "NL"},
                "context": {"device": {"id": f"d{device}", "os": "android"}, "app": "7.2.1"},
                "order": {"items": [{"sku": sku, "quantity": 1, "price": 9.5} for sku in skus]},
            }
        )
        common = {"timestamp": at, "src_type": "user", "src": src}
        for (relation, dst_type, _), ids in zip(TARGETS, [skus, [f"d{device}"]], strict=True):
            edges += [common | {"relation": relation, "dst_type": dst_type, "dst": i} for i in ids]
    flat.write_bytes(msgspec.json.Encoder().encode_lines(edges))
    nested.write_bytes(msgspec.json.Encoder().encode_lines(orders))


def read(path: Path, config: Config) -> int:
    with FileSource(path, TimeBase(), {}, Rulebook(resolve(config))) as source:
        return sum(len(delivery.events) for delivery in source)


def learn(path: Path, config: Config) -> int:
    with (
        Streamer(config=config | {"device": "cpu", "rehearsal.enabled": False}) as engine,
        FileSource(path, engine.times, {}, engine.rulebook) as source,
    ):
        for delivery in source:
            engine.apply(delivery)
        return int(engine.status()["events"])


if __name__ == "__main__":
    main()
