"""What the quality benchmarks share: the public sets, the options, and Markdown tables."""

import os
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

seeds_option = click.option(
    "--seeds",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    help="Average over this many seeds, from 0.",
)


def only_option(name: str, choices: Iterable[str]) -> Callable[..., Any]:
    """A repeatable `--NAME`, which reaches the command as `NAMEs`. Without it, all choices run."""
    names = list(choices)
    return click.option(
        f"--{name}",
        f"{name}s",
        type=click.Choice(names),
        multiple=True,
        default=names,
        help=f"Run only this {name}; may be repeated.",
    )


def data_folder() -> Path:
    if not os.environ.get("STREAMER_DATA"):
        click.echo("Skipped: STREAMER_DATA does not name the folder of public data sets.")
        raise click.exceptions.Exit
    return Path(os.environ["STREAMER_DATA"])


def set_file(folder: Path, name: str, part: str = "events") -> Path:
    path = folder / name / f"{part}.csv.gz"
    if not path.is_file():
        raise click.ClickException(f"there is no {path}; docs/quality.md says where it comes from")
    return path


def has_peer(package: str) -> bool:
    if not (found := find_spec(package) is not None):
        click.echo(f"Skipped {package}: `pip install -c constraints.txt {package}`", err=True)
    return found


def config_of(seed: int, preset: str = "hawkes") -> dict[str, Any]:
    """Default settings, on the CPU, where a seed repeats."""
    return {"seed": seed, "device": "cpu", "model.preset": preset}


def print_markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints each row as soon as it is measured."""
    click.echo(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        click.echo(f"| {' | '.join(row)} |")
    click.echo()
