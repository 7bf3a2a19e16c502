"""`streamer drop-relation`."""

from collections.abc import Sequence
from pathlib import Path

import click

from streamer.cli.options import state_option
from streamer.errors import InputError, StateError

Names = tuple[str, str, str]  # a relation's source type, name and target type


@click.command("drop-relation")
@state_option
@click.argument("dropped", nargs=-1, metavar="[RELATION]...")
@click.option("--keep", metavar="RELATION", multiple=True, help="Drop all others; may be repeated.")
@click.option("--all", "drops_all", is_flag=True, help="Drop every relation.")
@click.option("--record-types", is_flag=True, help="Also drop types that only node records name.")
@click.option("--reread", is_flag=True, help="Forget which files and event ids were read.")
def drop_relation(
    state: Path,
    dropped: tuple[str, ...],
    keep: tuple[str, ...],
    drops_all: bool,
    record_types: bool,
    reread: bool,
) -> None:
    """Take relations and their edges out of a stopped state, and free their places.

    A RELATION is a name, such as buy, or a name between its types, such as "user buy item". A type
    that only dropped relations have named goes too, with its nodes. This cannot be undone.
    """
    choices, has_other_work = bool(dropped) + bool(keep) + drops_all, record_types or reread
    if choices > 1 or not (choices or has_other_work):
        raise click.UsageError("give the relations to drop, or --keep, or --all")

    from streamer.engine.opening import open_state

    _require_stopped(state)
    with open_state(state, {}, create=False, for_writing=True) as opened:
        if opened.header is None:  # A commit would fix the default settings for good.
            raise StateError(f"{state}: the state has learned nothing yet, so it has no relation")
        known: list[Names] = [tuple(each) for each in opened.header.schema["relations"]]
        named = _named(state, known, dropped or keep)
        going = named if dropped or not choices else set(known) - named
        if not going and not has_other_work:
            click.echo(f"Nothing to drop: the state keeps all its {len(known):,} relations.")
            return
        # With no edge left, none can be learned twice.
        reread |= len(going) == len(known)

        from streamer.graph.schema import Relation
        from streamer.service.dropping import drop_from

        relations = {Relation(*each) for each in going}
        nodes = drop_from(opened, relations, record_types=record_types, reread=reread)
    click.echo(f"Dropped {len(going):,} of {len(known):,} relations.")
    if nodes:
        click.echo(f"Nodes that went with their types: {nodes:,}.")
    if reread:
        click.echo("Files and event ids that were read before now count as new.")
    else:
        click.echo(
            "A file or an event_id that was read before is still skipped. To learn it again, "
            "run `streamer drop-relation --reread`."
        )


def _require_stopped(state: Path) -> None:
    from streamer.service.control import NobodyListensError, ask

    try:
        ask(state, "status")
    except NobodyListensError:
        return
    raise StateError(f"{state}: a run is using the state; stop it, and then drop the relations")


def _named(state: Path, known: list[Names], selectors: Sequence[str]) -> set[Names]:
    """Each selector must find something, because a typo after --keep would drop what it meant."""
    named: set[Names] = set()
    for selector in selectors:
        if not (found := {each for each in known if selector in (each[1], " ".join(each))}):
            raise InputError(
                f"{state} has no relation {selector!r}, so nothing has been dropped; "
                "`streamer status` lists those that it has"
            )
        named |= found
    return named
