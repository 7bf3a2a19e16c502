"""`streamer run`: learn sources, rehearse, commit, export."""

import logging
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.display import printable, progress_bar
from streamer.cli.options import FOLDER, settings_options, state_option
from streamer.errors import InputError

if TYPE_CHECKING:
    from streamer.engine.streamer import Streamer

log = logging.getLogger(__name__)

STDIN = "-"


@dataclass
class Stop:
    signal: int = 0


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@state_option
@click.option("--export", "export_folder", type=FOLDER, help="Write a snapshot here at the end.")
@click.option("--no-rehearsal", is_flag=True, help="Faster, but vectors are rougher.")
@settings_options
def run(
    sources: tuple[str, ...],
    state: Path,
    export_folder: Path | None,
    no_rehearsal: bool,
    config: dict[str, Any],
) -> None:
    """Learn the events in each SOURCE that the state has not learned yet.

    A SOURCE is a CSV, JSON Lines or Parquet file, plain or gzipped, or - for standard input.
    """
    started = time.monotonic()
    for source in sources:
        if source != STDIN and not Path(source).exists():
            raise InputError(f"{printable(source)}: there is no such file")

    from streamer.engine.opening import open_state
    from streamer.snapshots.folder import check_writable

    with open_state(state, config, create=True) as opened:
        if export_folder:
            check_writable(export_folder)
        from streamer.engine.streamer import Streamer
        from streamer.snapshots.export import export

        with Streamer(opened, config) as engine:
            if no_rehearsal:
                engine.suspend_rehearsal()
            events, rejected = engine.ledger.events, engine.ledger.rejected
            with _stop_on_signal() as stop:
                already_read = sum(learn_source(engine, source, stop) for source in sources)
                rehearse(engine, stop)
                engine.commit()
            snapshot = export(engine, export_folder) if export_folder and not stop.signal else None
            status = engine.status()
            _warn_of_unused_paths(engine.settings.graph.metapaths, status["metapaths"])
    seconds = time.monotonic() - started
    click.echo(f"Learned {status['events'] - events:,} events in {seconds:.1f} s.")
    if already_read:
        click.echo(f"Skipped {already_read:,} records that were read before.")
    if status["rejected"] > rejected:
        click.echo(
            f"Rejected {status['rejected'] - rejected:,} records; `streamer status` says why."
        )
    click.echo(f"State: {state} ({status['events']:,} events, {status['nodes']:,} nodes)")
    if snapshot:
        click.echo(f"Export: {snapshot.parent / 'latest' / 'embeddings.parquet'}")
    if stop.signal:
        click.echo("Stopped early, with everything so far committed. Run again to go on.", err=True)
        sys.exit(128 + stop.signal)


def learn_source(engine: "Streamer", name: str, stop: Stop) -> int:
    """Returns how many of its records had been read before."""
    from streamer.sources.files import FileSource
    from streamer.sources.stdin import StreamSource

    if stop.signal:
        return 0
    with progress_bar(f"Learning {name}") as bar:
        source: FileSource | StreamSource
        if name == STDIN:
            source = StreamSource(sys.stdin.buffer, engine.times)
        else:
            source = FileSource(Path(name), engine.times, engine.ledger.positions)
        before = engine.ledger.records
        with source:
            for delivery in source:
                engine.apply(delivery)
                bar.update(engine.ledger.records - before, source.unread)
                if stop.signal:
                    break
        return source.already_read


def rehearse(engine: "Streamer", stop: Stop) -> None:
    if stop.signal:
        return
    with progress_bar("Rehearsing") as bar:
        for done, left in enumerate(engine.rehearsing()):
            bar.update(done, done + left)
            if stop.signal:
                break


def _warn_of_unused_paths(declared: Iterable[tuple[str, ...]], in_use: list[list[str]]) -> None:
    for names in declared:
        if list(names) not in in_use:
            log.warning(
                "The meta-path %s is unused: a relation has not appeared, or types do not connect",
                printable(" > ".join(names)),
            )


@contextmanager
def _stop_on_signal() -> Iterator[Stop]:
    """The first signal asks for a stop at the next safe point; a second ends the process."""
    stop = Stop()

    def ask_to_stop(number: int, _: object) -> None:
        stop.signal = number
        signal.signal(number, signal.SIG_DFL)

    previous = {each: signal.signal(each, ask_to_stop) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
