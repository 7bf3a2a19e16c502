"""`streamer backup`, `verify` and `restore`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.cli.options import FOLDER, state_option
from streamer.cli.state import open_or_ask

if TYPE_CHECKING:
    from streamer.store.backup import Manifest

backup_option = click.option(
    "--from", "--backup", "folder", type=FOLDER, required=True, help="The backup's folder."
)


@click.command()
@state_option
@click.option("--out", type=FOLDER, required=True, help="A new or empty folder for this backup.")
def backup(state: Path, out: Path) -> None:
    """Copy a state, running or not, and verify the copy."""
    from streamer.service.lending import lend
    from streamer.store.backup import Source, back_up

    def borrow() -> Source:
        loan = open_or_ask(state, lambda opened: lend(opened.store, opened.report()), "backup")
        return Source.of(loan.files, loan.facts)

    _print("Backup", out, back_up(state, out, borrow))


@click.command()
@backup_option
def verify(folder: Path) -> None:
    """Check a backup's files and rows, without restoring it."""
    from streamer.store.backup import verify

    _print("Intact", folder, verify(folder))


@click.command()
@backup_option
@click.option("--state", type=FOLDER, required=True, help="A new or empty folder for the state.")
def restore(folder: Path, state: Path) -> None:
    """Make a state from a backup, and verify it."""
    from streamer.store.backup import restore

    _print("State", state, restore(folder, state))
    click.echo(
        "Erasures made after this backup are undone. Those in a topic or a file apply again when "
        "it is read; repeat the others with `streamer erase`."
    )


def _print(label: str, folder: Path, manifest: "Manifest") -> None:
    summary, size = manifest.summary, sum(file["bytes"] for file in manifest.files.values())
    click.echo(
        f"{label}: {folder} ({summary['events']:,} events, {summary['nodes']:,} nodes, "
        f"as of {manifest.created:%Y-%m-%d %H:%M:%S} UTC)"
    )
    click.echo(
        f"Checked {len(manifest.files)} files, {size / 1e6:,.1f} MB, {manifest.rows:,} rows."
    )
