"""`streamer produce`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli.display import progress_bar
from streamer.cli.options import FILE, settings_options
from streamer.config import resolve
from streamer.sources.kafka.address import parse_topics


@click.command()
@click.argument("file", type=FILE)
@click.argument("topic")
@click.option("--rate", type=click.FloatRange(min=0, min_open=True), help="Events a second.")
@settings_options
def produce(file: Path, topic: str, rate: float | None, config: dict[str, Any]) -> None:
    """Send FILE's events to TOPIC, given as kafka://HOST:PORT/TOPIC, in order of time."""
    from streamer.sources.kafka.produce import produce as send

    with progress_bar(f"Sending {file.name}") as show:
        sent, rejected = send(file, parse_topics([topic]), resolve(config), rate, show)
    click.echo(f"Sent {sent:,} events.")
    if rejected:
        click.echo(f"Left out {rejected:,} malformed records.")
