"""`streamer erase`."""

from pathlib import Path

import click

from streamer.cli.options import state_option
from streamer.service.logs import printable


@click.command()
@state_option
@click.argument("node_type", metavar="TYPE")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def erase(state: Path, node_type: str, ids: tuple[str, ...]) -> None:
    """Erase nodes from a state, running or not, and their ids from its files.

    TYPE is `node` if the events have no types. The whole state is rewritten, so give many ids at
    once. If the state has an export folder, a snapshot without them is written there. If this is
    cut short, run it again.
    """
    from streamer.service.control import NobodyListensError, ask

    ids = tuple(dict.fromkeys(ids))
    try:
        found, snapshot = ask(state, "erase_and_export", type=node_type, ids=ids)
        types = ask(state, "status")["types"] if not all(found) else {}
    except NobodyListensError:
        found, snapshot, types = _erase_from_stopped(state, node_type, ids)
    for each, is_found in zip(ids, found, strict=True):
        node = printable(f"{node_type} {each!r}")
        click.echo(f"Erased {node}." if is_found else f"There is no {node}, or no longer.")
    if not any(found) and types and node_type not in types:
        known = ", ".join(map(repr, types))
        raise click.ClickException(
            printable(f"{state} has no node type {node_type!r}; its types are {known}")
        )
    click.echo("The state's rejects have been scrubbed, and its files rewritten.")
    if snapshot:
        click.echo(f"Export: {snapshot}. Older snapshots stay as they are.")


def _erase_from_stopped(
    state: Path, node_type: str, ids: tuple[str, ...]
) -> tuple[list[bool], str | None, dict[str, int]]:
    from streamer.engine.opening import open_state

    with open_state(state, {}, create=False, for_writing=True) as opened:
        if opened.header is None:  # A commit would fix the default settings for good.
            return [False] * len(ids), None, {}

        from streamer.engine.streamer import Streamer
        from streamer.snapshots.export import erase_and_export

        with Streamer(opened) as engine:
            return *erase_and_export(engine, node_type, ids), engine.status()["types"]
