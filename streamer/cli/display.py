"""What commands show: progress bars and tables. Users' text is never read as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

from streamer.service.logs import printable

if TYPE_CHECKING:
    from rich.console import Console


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.table import Column, Table

    columns = [Column(heading, overflow="fold") for heading in headings]
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    _console().print(table)


def print_tables(tables: Mapping[tuple[str, ...], Sequence[Sequence[object]]]) -> None:
    """Those that have rows, by their headings."""
    for headings, rows in tables.items():
        if rows:
            click.echo()
            print_table(headings, rows)


def print_counts(report: Mapping[str, Any], *others: str) -> None:
    """What became of the records and their edges."""
    from streamer.engine.ledger import COUNTS

    for name in *COUNTS, *others:
        click.echo(f"{name.replace('_', ' '):<15}{report[name]:,}")


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on standard error, if that is a terminal. Call it with what is done and the total."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return

    from rich import progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=_console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bars:
        bars.console.show_cursor()  # a signal can end the process with no chance to restore it
        task = bars.add_task(printable(label), total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


def _console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    # A pipe has no width, and folding a line there would only break a search for it.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)
