"""`streamer status` and `streamer export`: what a state holds."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.display import print_counts, print_json, print_tables
from streamer.cli.options import FOLDER, json_option, state_option
from streamer.config import resolve
from streamer.errors import StateError
from streamer.service.logs import printable

if TYPE_CHECKING:
    from streamer.engine.opening import OpenState

REJECTS_SHOWN = 10


@click.command()
@state_option
@json_option
@click.option("--rejects", "all_rejects", is_flag=True, help="Show every reject that is kept.")
def status(state: Path, as_json: bool, all_rejects: bool) -> None:
    """Show a state's counts, schema and latest rejects."""
    report = open_or_ask(state, lambda opened: opened.report(), "status")
    if as_json:
        print_json(report)
    else:
        _print_report(report, len(report["rejects"]) if all_rejects else REJECTS_SHOWN)


@click.command()
@state_option
@click.option("--out", type=FOLDER, required=True, help="The folder of snapshots.")
@click.option(
    "--format",
    "formats",
    type=click.Choice(["parquet", "npy", "word2vec"]),
    multiple=True,
    help="Write this beside Parquet; may be repeated.",
)
@click.option("--type", "types", multiple=True, help="Only nodes of this type; may be repeated.")
@click.option("--min-events", type=int, help="Only nodes with at least this many events.")
@click.option("--relation", metavar="NAME", help="Add queries.parquet and targets.parquet.")
@click.option("--tolerance", type=float, help="The least move that changes.parquet reports.")
def export(state: Path, out: Path, **options: Any) -> None:
    """Write the next snapshot of a state's vectors.

    Options that are left out follow the state's snapshot.* settings.
    """
    choices = {name: value for name, value in options.items() if value not in (None, ())}
    resolve({"snapshot": choices})  # before the state is loaded

    def write(opened: "OpenState") -> None:
        from streamer.snapshots.folder import check_writable
        from streamer.snapshots.publisher import Publisher

        if opened.header is None:
            raise StateError(
                f"{state}: the state has learned nothing yet, so there is nothing to export"
            )
        check_writable(out, Publisher.of_stored(opened))

        from streamer.engine.streamer import Streamer
        from streamer.snapshots.export import export

        with Streamer(opened, {"device": "cpu"}) as engine:
            export(engine, out, choices)

    open_or_ask(state, write, "export", folder=str(out.absolute()), choices=choices)
    click.echo(f"Export: {out / 'latest' / 'embeddings.parquet'}")


def open_or_ask(
    state: Path, work: Callable[["OpenState"], Any], verb: str, **arguments: Any
) -> Any:
    """Do `work` on the state or, if a run holds it, have that run do `verb`."""
    from streamer.service.control import NobodyListensError, ask

    with suppress(NobodyListensError):
        return ask(state, verb, **arguments)

    from streamer.engine.opening import open_state

    with open_state(state, {}, create=False) as opened:
        return work(opened)


def _print_report(report: dict[str, Any], rejects_shown: int) -> None:
    print_counts(report, "nodes", "spilled_nodes", "expired_nodes", "ahead_events", "late_events")
    click.echo(f"{'clock':<15}{report['clock']}")
    if device := report.get("device"):
        click.echo(f"{'device':<15}{device}")
    if count := report["waiting_node_records"]:
        click.echo(f"{count:,} node records wait until the clock reaches their time.")
    if count := report["missed_erasures"]:
        last = printable(report["last_miss"])
        click.echo(f"{count:,} of the erasures found no node; the last is {last}.")
    if report["unpurged_since"]:
        click.echo(f"Erased nodes wait for a purge of the files, since {report['unpurged_since']}.")
    if report["skipped_steps"]:
        click.echo(f"{report['skipped_steps']:,} training steps were not finite, and were skipped.")
    tables: dict[tuple[str, ...], list[Any]] = {
        ("Type", "Nodes"): [(name, f"{count:,}") for name, count in report["types"].items()],
        ("Source", "Relation", "Target"): [list(each.values()) for each in report["relations"]],
        ("Meta-path",): [[" > ".join(names)] for names in report["metapaths"]],
    }
    print_tables(tables)
    if rejects := report["rejects"][-rejects_shown:]:
        click.echo(f"\nThe latest {len(rejects):,} of {report['rejected']:,} rejects:")
        for reject in rejects:
            click.echo(printable(f"{reject['place']}: {reject['reason']}"))
            click.echo(printable(f"    {reject['record']}"))
