"""`streamer generate`."""

from pathlib import Path

import click

from streamer.cli.options import FILE

COUNT = click.IntRange(min=1)


@click.command()
@click.option("--events", type=COUNT, default=100_000, show_default=True, help="How many.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--users", type=COUNT, help="At most this many; by default, grows with --events.")
@click.option("--items", type=COUNT, help="Likewise.")
@click.option(
    "--out", type=FILE, help="A .csv, .jsonl or .parquet file, or .gz; else CSV on standard output."
)
def generate(
    events: int, seed: int, users: int | None, items: int | None, out: Path | None
) -> None:
    """Write a seeded stream of a shop's events."""
    from streamer.generate import shop_events, write_events

    write_events(shop_events(events, seed, users, items), out)
