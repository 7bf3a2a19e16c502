"""`streamer embedding`, `similar`, `recommend`, `score` and `explain`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.display import print_json, print_table, print_tables
from streamer.cli.options import Command, json_option, state_option
from streamer.cli.state import open_or_ask
from streamer.errors import StateError, UnknownNodeError

if TYPE_CHECKING:
    from streamer.engine.opening import OpenState

type_option = click.option("--type", help="The node's type, if the state has several.")
k_option = click.option("-k", type=int, help="How many; by default 10.")


def event_options(command: Command) -> Command:
    for option in (
        click.option("--timestamp", help="By default, just after the stream's clock."),
        click.option("--dst-type", help="If the relation's name is not enough."),
        click.option("--src-type", help="If the relation's name is not enough."),
        click.option("--relation", help="If the state has several."),
    ):
        command = option(command)
    return command


def query(command: Callable[..., None]) -> click.Command:
    return click.command()(state_option(json_option(command)))


@query
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@type_option
def embedding(state: Path, as_json: bool, ids: tuple[str, ...], type: str | None) -> None:
    """Show the vector of each ID."""
    answer = _ask(state, "embedding", ids=list(ids), type=type)
    rows = dict(zip(ids, answer["embeddings"], strict=True))
    if as_json:
        print_json(answer)
    elif known := [row for row in rows.values() if row]:
        print_table(
            ("Id", "Events", "Last seen", "Vector"),
            [
                (
                    row["id"],
                    row["events"],
                    row["last_seen"] if row["events"] else "never",
                    " ".join(map(_figure, row["vector"])),
                )
                for row in known
            ],
        )
    if unknown := [repr(name) for name, row in rows.items() if not row]:
        raise UnknownNodeError(f"no event has named {', '.join(unknown)}")


@query
@click.argument("id")
@type_option
@click.option("--among", metavar="TYPE", help="The type to search; by default the node's own.")
@k_option
def similar(state: Path, as_json: bool, **request: Any) -> None:
    """Show the nodes nearest to ID, by cosine."""
    answer = _ask(state, "similar", **request)
    if as_json:
        print_json(answer)
    else:
        _print_ranking(answer["nodes"], "similarity")


@query
@click.argument("src")
@event_options
@k_option
@click.option("--only-new", is_flag=True, help="Leave out the source's earlier targets.")
def recommend(state: Path, as_json: bool, **request: Any) -> None:
    """Show the likeliest targets of the source SRC."""
    answer = _ask(state, "recommend", **request)
    if as_json:
        print_json(answer)
        return
    if answer["ranked_by"] == "popularity":
        click.echo("The source is unknown, so these are the most popular targets.")
    _print_ranking(answer["targets"], "score")


@query
@click.argument("src")
@click.argument("targets", nargs=-1, required=True, metavar="DST...")
@event_options
def score(state: Path, as_json: bool, targets: tuple[str, ...], **event: Any) -> None:
    """Show the log-intensity of an event from SRC to each DST."""
    answer = _ask(state, "score", candidates=[event | {"dst": dst} for dst in targets])
    if as_json:
        print_json(answer)
    else:
        print_table(("Id", "Score"), zip(targets, map(_figure, answer["scores"]), strict=True))


@query
@click.argument("src")
@click.argument("dst")
@event_options
def explain(state: Path, as_json: bool, **request: Any) -> None:
    """Show the parts of the score from SRC to DST, and the events behind them."""
    answer = _ask(state, "explain", **request)
    if as_json:
        print_json(answer)
        return
    for end in answer["unknown"]:
        click.echo(f"No event has named this {end.upper()}.")
    groups = answer["contributions"]
    parts = [("baseline", answer["baseline"]), *((each["group"], each["value"]) for each in groups)]
    parts.append(("score", answer["score"]))
    print_table(("Part", "Value"), [(name, _figure(value)) for name, value in parts])
    for group in groups:
        rows = [(_spelled(event),) for event in group["events"]]
        rows += [("; ".join(map(_spelled, each["events"])),) for each in group["instances"]]
        print_tables({(f"Behind {group['group']}",): rows})
    for end in "src", "dst":
        weights = [(each["name"], _figure(each["weight"])) for each in answer[f"{end}_relations"]]
        print_tables({(f"In the vector of {end.upper()}", "Weight"): weights})


def _ask(state: Path, verb: str, **request: Any) -> Any:
    given = {name: value for name, value in request.items() if value is not None}

    def answer(opened: "OpenState") -> Any:
        from streamer.queries.requests import parse

        if opened.header is None:
            raise StateError(f"{state}: the state has learned nothing yet")
        parsed = parse(verb, given)  # before the state is loaded, which takes seconds

        from streamer.engine.streamer import Streamer

        with Streamer(opened, {"device": "cpu"}) as engine:
            return engine.queries.answer(verb, parsed)

    return open_or_ask(state, answer, "query", name=verb, request=given)


def _figure(value: float) -> str:
    return f"{value:.4f}"


def _print_ranking(nodes: list[dict[str, Any]], measure: str) -> None:
    rows = [(node["type"], node["id"], _figure(node[measure])) for node in nodes]
    print_table(("Type", "Id", measure.capitalize()), rows)


def _spelled(event: dict[str, Any]) -> str:
    when = "" if event["timestamp"] is None else f" at {event['timestamp']}"
    return "{src_type} {src} {relation} {dst_type} {dst}".format_map(event) + when
