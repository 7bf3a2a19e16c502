"""`streamer run`."""

import logging
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.display import progress_bar
from streamer.cli.options import FOLDER, settings_options, state_option
from streamer.errors import GapError, InputError, StreamerError
from streamer.service.lifecycle import Lifecycle
from streamer.service.loading import load_arrow, loading_for_good
from streamer.service.logs import printable
from streamer.sources.kafka.address import Topics, is_kafka, parse_topics

if TYPE_CHECKING:
    from streamer.service.runner import Plan, Summary

log = logging.getLogger(__name__)

# A supervisor should not restart the daemon after this: it needs a person's decision.
GAP_EXIT_CODE = 3


@click.command()
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@state_option
@click.option(
    "--nodes",
    metavar="FILE",
    multiple=True,
    help="First learn nodes' features or labels from here; may be repeated.",
)
@click.option("--export", type=FOLDER, help="Write snapshots here: at the end, or on a schedule.")
@click.option("--surprise", metavar="FILE|TOPIC", help="Send each event's surprise score here.")
@click.option("--start-at", metavar="TIME", help="Skip the events that are dated earlier.")
@click.option("--no-rehearsal", is_flag=True, help="Faster, but vectors are rougher.")
@click.option("--until-caught-up", is_flag=True, help="Stop at the topics' present end.")
@click.option("--accept-gap", is_flag=True, help="Go on past records that a topic has lost.")
@click.option("--listen", metavar="[HOST:]PORT", help="Serve queries, metrics and probes.")
@settings_options
def run(
    sources: tuple[str, ...],
    nodes: tuple[str, ...],
    no_rehearsal: bool,
    listen: str | None,
    surprise: str | None,
    **options: Any,
) -> None:
    """Learn the events in each SOURCE that the state has not learned yet.

    A SOURCE is a CSV, JSON Lines or Parquet file, plain or gzipped; or - for standard input; or,
    after any of those, kafka://HOST:PORT/TOPIC, which is followed until the run is stopped.
    """
    started = time.monotonic()
    if not sources and not nodes:
        raise click.UsageError("give a SOURCE, or --nodes FILE")
    files, urls = _split(sources)
    inputs = [*nodes, *files]
    _check_files(inputs)
    life = Lifecycle(is_service=bool(urls))
    with life.supervised():
        with life.preparing(), loading_for_good():
            load_arrow()
            from streamer.service.probes import parse_address
            from streamer.service.runner import Plan, Run

        topics = parse_topics(urls) if urls else None
        plan = Plan(
            files=files,
            nodes=nodes,
            topics=topics,
            surprise=_outlet(surprise, inputs, topics, options["state"]) if surprise else None,
            listen=parse_address(listen) if listen else None,
            rehearsal=not no_rehearsal,
            **options,
        )
        try:
            summary = Run(plan, life, progress_bar).execute()
        except Exception as error:
            if not urls:
                raise
            # A daemon's last words belong in its log, in the log's format.
            log.critical("%s", error, exc_info=not isinstance(error, StreamerError))
            sys.exit(GAP_EXIT_CODE if isinstance(error, GapError) else 1)
    if plan.is_endless:
        log.info("Stopped, with all %d events committed", summary.status["events"])
    else:
        _print_summary(plan, summary, time.monotonic() - started)
        if life.signal:
            click.echo("Stopped early, with everything so far committed. Run again to go on.")
    if summary.limit_fault:
        log.critical("This run rejected records for a limit, as at %s", summary.limit_fault)
        sys.exit(1)
    sys.exit(life.exit_code)


def _split(sources: tuple[str, ...]) -> tuple[list[str], list[str]]:
    files = [source for source in sources if not is_kafka(source)]
    if list(sources[: len(files)]) != files:
        raise click.UsageError("files are learned before topics, so name them first")
    return files, list(sources[len(files) :])


def _check_files(names: list[str]) -> None:
    for name in names:
        if is_kafka(name):
            raise click.UsageError("--nodes takes a file; give a topic of node records as a SOURCE")
        if name != "-" and not Path(name).exists():
            raise InputError(f"{printable(name)}: there is no such file")


def _outlet(name: str, files: list[str], sources: Topics | None, state: Path) -> Path | Topics:
    """Scores look like events, so a run that read its own would never end."""
    if is_kafka(name):
        topics = parse_topics([name])
        if len(topics.names) > 1 or (sources and topics.names[0] in sources.names):
            raise click.UsageError("--surprise takes one topic, which is not also a source")
        return topics
    path = Path(name).resolve()
    if name == "-" or path in [Path(file).resolve() for file in files]:
        raise click.UsageError("--surprise takes a file that is not also a source")
    if path.is_relative_to(state.resolve()):
        raise click.UsageError("--surprise takes a file outside the state folder")
    return Path(name).absolute()


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _print_odd_times(gained: dict[str, int], status: dict[str, Any]) -> None:
    if (count := gained["ahead_events"]) > 0:
        click.echo(f"Found {_counted(count, 'event')} dated far ahead of the stream's clock.")
    if (count := gained["late_events"]) > 0:
        click.echo(f"Found {_counted(count, 'event')} dated well before the stream's clock.")
    if count := gained["expired_nodes"]:
        click.echo(f"Forgot {_counted(count, 'node')} whose ttl had run out.")
    if count := status["waiting_node_records"]:
        click.echo(f"Kept {_counted(count, 'node record')} until the events reach their time.")


def _print_summary(plan: "Plan", summary: "Summary", seconds: float) -> None:
    status, gained = summary.status, summary.gained
    click.echo(f"Learned {_counted(gained['events'], 'event')} in {seconds:.1f} s.")
    if gained["node_records"]:
        click.echo(f"Learned {_counted(gained['node_records'], 'node record')}.")
    if gained["removals"]:
        click.echo(f"Applied {_counted(gained['removals'], 'removal')}.")
    if gained["erasures"]:
        missed = gained["missed_erasures"]
        note = f"; {missed:,} found no node, and `streamer status` shows where" if missed else ""
        click.echo(f"Applied {_counted(gained['erasures'], 'erasure')}{note}.")
    if gained["filtered"]:
        click.echo(f"Filtered {_counted(gained['filtered'], 'record')} that gave no edge to learn.")
    if gained["skipped_edges"]:
        click.echo(f"Left out {_counted(gained['skipped_edges'], 'edge')} for want of an id.")
    if gained["duplicates"]:
        click.echo(
            f"Left out {_counted(gained['duplicates'], 'record')} that had been learned before."
        )
    if summary.already_read:
        click.echo(f"Skipped {_counted(summary.already_read, 'record')} read before.")
    if gained["rejected"]:
        click.echo(
            f"Rejected {_counted(gained['rejected'], 'record')}; `streamer status` says why."
        )
    _print_odd_times(gained, status)
    held = f"{_counted(status['events'], 'event')}, {_counted(status['nodes'], 'node')}"
    click.echo(f"State: {plan.state} ({held})")
    if plan.surprise:
        click.echo(printable(f"Surprise scores: {plan.surprise}"))
    if plan.export and summary.exported:
        click.echo(f"Export: {plan.export / 'latest' / 'embeddings.parquet'}")
